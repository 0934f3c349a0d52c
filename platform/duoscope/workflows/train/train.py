"""`train`: a network on Ray Train, calibrated, measured and registered (the OCT paper's Fig. 3)."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from duoscope.classify.calibration import fit_temperature
from duoscope.classify.ood import NoveltyScorer
from duoscope.cluster.executors.extract import extract_all
from duoscope.cluster.executors.local_training import train_here
from duoscope.cluster.placement import place_workers
from duoscope.cluster.runtime import runtime
from duoscope.config.jobs.train import TrainJob
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.perturbation import Perturbed
from duoscope.evaluation.report.common_sections import data_section, job_section
from duoscope.evaluation.report.document import Report, Section
from duoscope.evaluation.report.network_sections import curves_section, reconstruction_section
from duoscope.features.encoders.network import NetworkFeature
from duoscope.host.progress import notice, step
from duoscope.models.network import Network
from duoscope.networks.training.checkpoint import Checkpoint, Epoch, best_validation
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.apply.held_out import assess_network, unseen_rows
from duoscope.workflows.recording import record_results
from duoscope.workflows.registry.register import headline_tags, register_model
from duoscope.workflows.resuming import resumable_run
from duoscope.workflows.train.prepare import PreparedTraining, TrainingData


def train(job: TrainJob) -> dict[str, Any]:
    study = TrainingData(job)
    prepared = study.prepare(job)
    with room_for([prepared]), training_run(study, prepared) as (run, folder):
        trained = fit(prepared, run, folder)
        return publish(study, prepared, trained, run)


@contextmanager
def room_for(trainings: Iterable[PreparedTraining]) -> Iterator[None]:
    """Ray, if any of them needs it. One that it could never fit is refused."""
    loops = [prepared.job.train for prepared in trainings if prepared.on_ray]
    with runtime() if loops else nullcontext():
        for loop in loops:
            place_workers(loop.workers, loop.batch or 0)
        yield


@contextmanager
def training_run(
    study: TrainingData, prepared: PreparedTraining, parent: Run | None = None
) -> Iterator[tuple[Run, Folder]]:
    job = prepared.job
    key = fingerprint(job.name, prepared.plan.fingerprint(), study.collection.fingerprint())
    with resumable_run(key, job.model_dump(mode="json"), study.collection, parent) as resumed:
        yield resumed


def fit(prepared: PreparedTraining, run: Run, folder: Folder) -> Checkpoint:
    logged = run.steps("epoch")

    def log(number: int, epoch: Epoch) -> None:
        if number not in logged:  # an epoch that a restart repeats is in the run already
            logged.add(number)
            figures = {key: epoch[key] for key in ("train", "val")}
            run.log(
                metrics={"epoch": epoch["epoch"], "workers": epoch["workers"], epoch["stage"]: figures}, step=number
            )

    def on_epoch(number: int, epoch: Epoch) -> None:
        log(number, epoch)
        if epoch["stage"] == "autoencoder" or not prepared.plan.architecture.has_autoencoder:
            val = epoch["val"]
            notice(
                f"{epoch['stage']} epoch {epoch['epoch']}/{prepared.job.train.epochs}: "
                f"loss {epoch['train']['loss']:.4g}, validation loss {val['loss']:.4g}, accuracy {val['accuracy']:.3f}"
                + (f", on {epoch['workers']} workers" if epoch["workers"] > 1 else "")
            )

    prepared.fill_cache()
    with step(f"Training {prepared.job.model}"):
        if prepared.on_ray:
            from duoscope.cluster.executors.train import train_on_ray

            trained = train_on_ray(prepared.plan, folder, on_epoch)
        else:
            trained = train_here(prepared.plan, folder, on_epoch)
    for number, epoch in enumerate(trained.position.history, 1):  # a kill can come between a checkpoint and its log
        log(number, epoch)
    return trained


def calibrate(study: TrainingData, prepared: PreparedTraining, trained: Checkpoint) -> Network:
    """Give the weights their temperature and their sense of what is familiar, from train and val rows."""
    weights = {key: value.numpy() for key, value in trained.network.items()}
    aids = {key: weights.pop(key) for key in list(weights) if key.startswith("aids.")}
    feature = NetworkFeature("network/trained", vars(prepared.plan.architecture), weights)

    def extract(rows: Collection, most: int, draw: int | None = None) -> tuple[Collection, np.ndarray]:
        rows = rows.take(np.argsort(rows[DIGEST])[:most])
        preprocessing = study.preprocessing if draw is None else Perturbed(**vars(study.preprocessing), draw=draw)
        return rows, extract_all(feature, rows, preprocessing)

    def signatures(rows: Collection, most: int, draws: range | None = None) -> np.ndarray:
        return np.concatenate([feature.signature(extract(rows, most, draw)[1]) for draw in draws or [None]])

    def draws_for(rows: Collection, copies: int) -> range:
        return range(min(-(-copies // len(rows)), 4))

    with step("Calibrating", quiet=True):
        val, extracted = extract(study.val, 5000)
        temperature = fit_temperature(feature.logits(extracted), val.targets(study.classes))
        measure = NoveltyScorer.fit(
            signatures(study.train, 400), signatures(study.train, 300, draws_for(study.train, 300))
        )
        perturbed = signatures(study.val, 200, draws_for(study.val, 150))
        familiarity = measure.calibrated(measure.novelty(feature.signature(extracted)), measure.novelty(perturbed))
    job = prepared.job.model_dump(mode="json")
    return Network(
        job, study.preprocessing, study.classes, feature, temperature, familiarity, lambda: study.splits, lambda: aids
    )


def measure(
    study: TrainingData, prepared: PreparedTraining, trained: Checkpoint, run: Run
) -> tuple[Network, dict[str, Any], Report]:
    """The finished model, and its metrics and report on the test rows, which nothing has read until now."""
    model, job = calibrate(study, prepared, trained), prepared.job
    with step("Evaluating", quiet=True):
        encoder = f" with {job.network.encoder}" if job.network.encoder else ""
        report = Report(job.name, f"The {job.model} model{encoder}, trained on {job.data.path.name}. Run {run.id}.")
        report.notes += study.notes
        unseen, described, left_out = unseen_rows(model, study.collection, kept=job.data.leaks == "keep")
        if left_out and described == "test rows":
            report.notes.append(f"{left_out:,} test rows were left out: {job.start_from} was fitted on their group.")
        if not unseen.any():
            unseen, described = study.collection.in_split("val"), "val rows"
            report.notes.append("There are no test rows. These figures are on the val rows, which guided training.")
        rows = study.collection.where(unseen)
        metrics = assess_network(model, report, rows, described)
        report.sections.append(curves_section(trained.position.history))
        if prepared.plan.architecture.has_autoencoder:
            report.sections.append(reconstruction_section(model, rows, prepared.plan.attributes))
        if prepared.plan.attributes and not job.attributes:
            report.notes.append(
                "Of the shipped attributes, six and `healthy` are the paper's. The other twenty were written by a "
                "language model, and no clinician has reviewed them."
            )
        report.sections += [data_section(study.collection), job_section(model.job)]
    return model, metrics | {"validation": best_validation(trained.position.history)}, report


def publish(
    study: TrainingData, prepared: PreparedTraining, trained: Checkpoint, run: Run, preface: Sequence[Section] = ()
) -> dict[str, Any]:
    model, metrics, report = measure(study, prepared, trained, run)
    report.sections[:0] = preface
    place = record_results(run, metrics, report)
    return {
        **register_model(run, prepared.job.name, model.save, headline_tags("network", metrics)),
        "report": place,
        **metrics,
    }
