"""What a campaign can tune by running whole jobs: a network's training, or a pipeline's build."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from duoscope.classify.ensemble import Ensemble
from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.campaign import Result, TrialWork
from duoscope.cluster.executors.extract import fill_cache
from duoscope.cluster.executors.local import LocalExecutor
from duoscope.cluster.placement import Placement, TrialDemand
from duoscope.config.jobs.build import BuildJob, SvmSettings
from duoscope.config.jobs.train import TrainJob
from duoscope.config.jobs.tune import TuneJob
from duoscope.data.collection import Collection
from duoscope.data.load import load_collection
from duoscope.data.splits import leakage_groups, stratified_group_split
from duoscope.errors import DuoscopeError
from duoscope.evaluation.report.document import Section
from duoscope.results.trial import Trial
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import fingerprint
from duoscope.tasks import Task
from duoscope.tracking.runs import Run
from duoscope.workflows.build.build import build
from duoscope.workflows.build.fit_svms import fit_ensemble, prepare_ensemble, search_settings
from duoscope.workflows.build.prepare import prepare_build
from duoscope.workflows.build.training_rows import TrainingRows
from duoscope.workflows.tune.campaign import TrialRun

TrialJob = TypeVar("TrialJob", BuildJob, TrainJob)

_MEMORY_A_TRIAL = 3 * 2**30
#: While the trials hold every CPU, tasks would wait for ever. So a trial's own features are extracted here.
_WHILE_TRIALS_RUN = LocalExecutor()


@dataclass(frozen=True)
class Published:
    """The winner, registered."""

    result: Mapping[str, Any]
    #: With every setting chosen.
    job: BuildJob | TrainJob


class JobObjective(ABC):
    """A job's validation score as a function of its settings. Its data is read and split once, for all trials."""

    collection: Collection
    #: The baseline's job with every setting chosen.
    baseline: BuildJob | TrainJob
    #: Changes with the inputs that no setting names, such as pretrained weights.
    key: str
    #: The name of the score.
    metric: str

    def __init__(self, job: TuneJob) -> None:
        self.job = job
        self._baseline_values = job.search_space().baseline

    @abstractmethod
    def demand(self, trials: int) -> TrialDemand:
        """What this many trials need."""

    @abstractmethod
    def fill_cache(self, executor: Executor) -> None:
        """Extract what the baseline reads, before the trials take the cluster."""

    @abstractmethod
    def work(self, run: TrialRun, placement: Placement) -> TrialWork:
        """The work that scores one run of a trial."""

    @abstractmethod
    def publish(
        self, winner: Trial, weights: Folder, run: Run, preface: Sequence[Section], executor: Executor
    ) -> Published:
        """Test and register the winner. `weights` holds what its trial kept."""

    def _job_of(self, kind: type[TrialJob], trial: Trial, seed: int | None = None) -> TrialJob:
        # The baseline's record shows what its defaults came to. Setting those could change others that follow them.
        values = self._baseline_values if trial.is_baseline else trial.values
        job = self.job.trial(values, seed)
        assert isinstance(job, kind)
        return job


def _choose_metric(job: TuneJob, task: Task) -> str:
    metrics = list(dict.fromkeys([task.metric, "macro_f1", "accuracy"]))
    if job.metric and job.metric not in metrics:
        raise DuoscopeError(f"metric: a {task.name} task is tuned by {' or '.join(metrics)}, and not by {job.metric}.")
    return job.metric or task.metric


class NetworkObjective(JobObjective):
    """The trained classifier's score on the val rows, or its mean over folds."""

    baseline: TrainJob

    def __init__(self, job: TuneJob, baseline: TrainJob) -> None:
        from duoscope.workflows.train.prepare import TrainingData  # it imports torch

        super().__init__(job)
        self._data = TrainingData(baseline)
        self._prepared = self._data.prepare(baseline)
        self.collection = self._data.collection
        self.baseline = self._prepared.job
        self.key = self._prepared.plan.fingerprint()
        self.metric = _choose_metric(job, self._data.task)
        self._folds = _folds(self.collection, self._data.task, job) if job.folds else [(None, None)]

    def demand(self, trials: int) -> TrialDemand:
        gpus = self.job.gpus or (1 if self.baseline.network.encoder else 0.25)
        return TrialDemand(trials=trials, memory=_MEMORY_A_TRIAL, workers=self.baseline.train.workers or 1, gpus=gpus)

    def fill_cache(self, executor: Executor) -> None:
        self._prepared.fill_cache(executor)

    def work(self, run: TrialRun, placement: Placement) -> TrialWork:
        from duoscope.workflows.tune.network_trial import NetworkTrial

        job = self._job_of(TrainJob, run.trial, run.fresh_seed)
        plans = []
        for train, val in self._folds:
            prepared = self._data.prepare(job, train, val)
            prepared.fill_cache(_WHILE_TRIALS_RUN)
            plan = prepared.plan
            if not placement.worker:  # nothing would resume from its checkpoints
                plan = replace(plan, loop=plan.loop.model_copy(update={"checkpoint_seconds": np.inf}))
            plans.append(plan)
        weights = None if self.job.folds else run.weights
        return NetworkTrial(plans, self.metric, weights, placement.worker, run.scratch)

    def publish(
        self, winner: Trial, weights: Folder, run: Run, preface: Sequence[Section], executor: Executor
    ) -> Published:
        from duoscope.networks.training.checkpoint import Checkpoint
        from duoscope.workflows.train.train import fit, publish

        prepared = self._data.prepare(self._job_of(TrainJob, winner))
        # No fold's network has seen all the train rows, so after folds the winner is trained anew.
        trained = fit(prepared, run, weights, executor) if self.job.folds else Checkpoint.load(weights)
        return Published(publish(self._data, prepared, trained, run, preface), prepared.job)


def _folds(collection: Collection, task: Task, job: TuneJob) -> list[tuple[Any, Any]]:
    """Each fold's train and val rows, from all the rows that are not test rows."""
    assert job.folds
    rows = collection.where(~collection.in_split("test"))
    shares = [1 / job.folds] * job.folds
    folds = stratified_group_split(leakage_groups(rows), task.targets(rows), shares, job.data.split_seed)
    parts = [(rows.where(folds != fold), rows.where(folds == fold)) for fold in range(job.folds)]
    if not all(len(val) and train.label_counts.keys() == rows.label_counts.keys() for train, val in parts):
        raise DuoscopeError(f"{collection.source} has too few groups of some class for {job.folds} folds. Use fewer.")
    return parts


class PipelineObjective(JobObjective):
    """The combiner's score, cross-validated on the training rows."""

    def __init__(self, job: TuneJob, baseline: BuildJob) -> None:
        super().__init__(job)
        self._loaded = load_collection(job.data, for_models=[job.name])
        self._inputs = prepare_build(baseline, self._loaded)
        if self._inputs.training is None:
            raise DuoscopeError(f"{self._loaded.source} has no labels to tune for.")
        self.metric = _choose_metric(job, self._inputs.training.task)
        self.collection = self._inputs.collection
        self.baseline = self._inputs.job
        self.key = fingerprint([feature.extraction_key() for feature in self._inputs.features])

    def demand(self, trials: int) -> TrialDemand:
        return TrialDemand(trials=trials, memory=_MEMORY_A_TRIAL)

    def fill_cache(self, executor: Executor) -> None:
        fill_cache(self._inputs.extraction, executor=executor)

    def work(self, run: TrialRun, placement: Placement) -> TrialWork:
        inputs = prepare_build(self._job_of(BuildJob, run.trial, run.fresh_seed), self._loaded)
        fill_cache(inputs.extraction, executor=_WHILE_TRIALS_RUN)
        features = inputs.fit_features()
        vectors = inputs.extraction.vectors(features.values())
        inputs = inputs.learning_from_witnesses(vectors)
        assert inputs.training
        ensemble = prepare_ensemble(inputs.training, inputs.job, features, vectors)
        return _PipelineTrial(ensemble, inputs.training, inputs.job.svm, self.metric)

    def publish(
        self, winner: Trial, weights: Folder, run: Run, preface: Sequence[Section], executor: Executor
    ) -> Published:
        job = self._job_of(BuildJob, winner)
        return Published(build(job, run, preface), prepare_build(job, self._loaded).job)


@dataclass
class _PipelineTrial:
    ensemble: Ensemble
    training: TrainingRows
    svm: SvmSettings
    metric: str

    def run(self, shared: None) -> Iterator[Result]:
        searched = search_settings(self.ensemble, self.training, self.svm, LocalExecutor())
        cross_validated = fit_ensemble(self.ensemble, self.training, self.svm, searched)
        yield Result(cross_validated.scores[self.metric])
