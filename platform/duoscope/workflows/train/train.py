"""`train`: fit a network, calibrate it, measure it and register it (the OCT paper's Fig. 3)."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.choice import choose_executor
from duoscope.cluster.executors.workload import Workload
from duoscope.config.jobs.train import TrainJob
from duoscope.data.privacy.screening import privacy_summary
from duoscope.evaluation.report.document import Report, Section
from duoscope.host.progress import notice, step
from duoscope.models.network import Network
from duoscope.networks.training.checkpoint import Checkpoint, Epoch
from duoscope.results.jobs import TrainResult
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.recording import record_results
from duoscope.workflows.registry.register import headline_tags, register_model
from duoscope.workflows.resuming import resumable_run
from duoscope.workflows.train.calibrate import calibrate
from duoscope.workflows.train.measure import TrainingMetrics, measure
from duoscope.workflows.train.prepare import PreparedTraining, TrainingData


class FinishedNetwork(NamedTuple):
    model: Network
    metrics: TrainingMetrics
    report: Report


def train(job: TrainJob) -> TrainResult:
    """Train the job's network, and register it as the next version of its name."""
    data = TrainingData(job)
    prepared = data.prepare(job)
    with (
        choose_executor(Workload(trainings=[prepared.plan])) as executor,
        training_run(data, prepared) as (run, folder),
    ):
        trained = fit(prepared, run, folder, executor)
        return publish(data, prepared, trained, run)


def training_run(
    data: TrainingData, prepared: PreparedTraining, parent: Run | None = None
) -> AbstractContextManager[tuple[Run, Folder]]:
    """The training's run, and a folder for its checkpoints. The same training gets both back after a kill."""
    job = prepared.job
    key = fingerprint(job.name, prepared.plan.fingerprint(), data.collection.fingerprint())
    return resumable_run(key, job.model_dump(mode="json"), data.collection, parent)


def fit(prepared: PreparedTraining, run: Run, folder: Folder, executor: Executor) -> Checkpoint:
    """Train the weights, going on from the last checkpoint in `folder`, and log each epoch to `run`."""
    prepared.fill_cache(executor)
    epochs = _EpochLog(prepared, run)
    with step(f"Training {prepared.job.model}"):
        trained = executor.for_step(Workload(trainings=[prepared.plan])).train(prepared.plan, folder, epochs.report)
    # A kill can come between a checkpoint and the logging of its epoch.
    for number, epoch in enumerate(trained.position.history, 1):
        epochs.log(number, epoch)
    return trained


def finish(data: TrainingData, prepared: PreparedTraining, trained: Checkpoint, run: Run) -> FinishedNetwork:
    """Make a model of the trained weights, and measure it."""
    with step("Calibrating", quiet=True):
        model = calibrate(data, prepared, trained)
    with step("Evaluating", quiet=True):
        metrics, report = measure(model, data, prepared, trained.position.history, run.id)
    return FinishedNetwork(model, metrics, report)


def publish(
    data: TrainingData, prepared: PreparedTraining, trained: Checkpoint, run: Run, preface: Sequence[Section] = ()
) -> TrainResult:
    """Finish the network, record its results with `preface` at the top of the report, and register it."""
    model, metrics, report = finish(data, prepared, trained, run)
    report.sections = [*preface, *report.sections]
    report_location = record_results(run, metrics, report)
    registered = register_model(run, prepared.job.name, model.save, headline_tags("network", metrics))
    return {**registered, "report": report_location, **metrics, **privacy_summary(data.collection)}


class _EpochLog:
    """Passes each epoch's figures to the run and to the user. An epoch's `number` counts through all the stages."""

    def __init__(self, prepared: PreparedTraining, run: Run) -> None:
        self._run = run
        self._logged = run.steps("epoch")
        self._shown = dict.fromkeys(["accuracy", prepared.plan.task.metric])
        self._epochs = prepared.job.train.epochs
        # The classifier that follows an autoencoder takes a moment, so its epochs are not announced.
        self._announced_stage = "autoencoder" if prepared.plan.has_autoencoder else "classifier"

    def report(self, number: int, epoch: Epoch) -> None:
        self.log(number, epoch)
        if epoch["stage"] == self._announced_stage:
            val = epoch["val"]
            scores = ", ".join(f"{name.replace('_', ' ')} {val[name]:.3f}" for name in self._shown)
            workers = f", on {epoch['workers']} workers" if epoch["workers"] > 1 else ""
            notice(
                f"{epoch['stage']} epoch {epoch['epoch']}/{self._epochs}: loss {epoch['train']['loss']:.4g}, "
                f"validation loss {val['loss']:.4g}, {scores}{workers}"
            )

    def log(self, number: int, epoch: Epoch) -> None:
        if number in self._logged:  # a restart repeats the epochs since the last checkpoint
            return
        self._logged.add(number)
        figures = {"train": epoch["train"], "val": epoch["val"]}
        metrics = {"epoch": epoch["epoch"], "workers": epoch["workers"], epoch["stage"]: figures}
        self._run.log(metrics=metrics, step=number)
