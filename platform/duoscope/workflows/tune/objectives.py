"""What a campaign can tune: a network's training, or a pipeline's build."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from duoscope.cluster.executors.campaign import Update, Work
from duoscope.cluster.executors.extract import fill_cache
from duoscope.cluster.nodes import possible_nodes
from duoscope.cluster.placement import Placement, place_trials
from duoscope.config.jobs.build import BuildJob
from duoscope.config.jobs.train import TrainJob
from duoscope.config.jobs.tune import TuneJob
from duoscope.data.collection import Collection
from duoscope.data.load import load_collection
from duoscope.data.splits import leakage_groups, stratified_group_split
from duoscope.errors import DuoscopeError
from duoscope.evaluation.report.document import Section
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.build.build import Build, build
from duoscope.workflows.build.fit_svms import SvmTraining


class Networks:
    def __init__(self, job: TuneJob, baseline: TrainJob) -> None:
        from duoscope.workflows.train.prepare import TrainingData

        self.job, self.study = job, TrainingData(baseline)
        self.collection, self._baseline = self.study.collection, self.study.prepare(baseline)
        self.resolved = self._baseline.job
        self.key = self._baseline.plan.fingerprint()
        self._folds = _folds(self.collection, self.study.classes, job) if job.folds else [(None, None)]

    def place(self, trials: int) -> Placement:
        self._baseline.fill_cache()  # on Ray, while the trials do not hold it yet
        gpus = self.job.gpus or (1 if self.resolved.network.encoder else 0.25)
        return place_trials(possible_nodes(), trials, self.resolved.train.workers or 1, gpus, 3 * 2**30)

    def work(self, job: Any, placement: Placement, keep: Folder | None, scratch: Folder) -> Work:
        from duoscope.cluster.executors.trials import NetworkTrial

        plans = []
        for train, val in self._folds:
            (prepared := self.study.prepare(job, train, val)).fill_cache(local=True)
            plans.append(prepared.plan)
        if not placement.worker:  # nothing would resume from its checkpoints
            plans = [replace(plan, loop=plan.loop.model_copy(update={"checkpoint_seconds": np.inf})) for plan in plans]
        return NetworkTrial(plans, self.job.metric, None if self.job.folds else keep, placement.worker, scratch)

    def finish(self, job: Any, kept: Folder, run: Run, preface: Sequence[Section]) -> tuple[dict[str, Any], Any]:
        """Register the winner. Returns the result, and the job with every setting chosen."""
        from duoscope.networks.training.checkpoint import Checkpoint
        from duoscope.workflows.train.train import fit, publish

        prepared = self.study.prepare(job)
        trained = fit(prepared, run, kept) if self.job.folds else Checkpoint.load(kept)
        return publish(self.study, prepared, trained, run, preface), prepared.job


def _folds(collection: Collection, classes: list[str], job: TuneJob) -> list[tuple[Any, Any]]:
    assert job.folds
    rows = collection.where(~collection.in_split("test"))
    folds = stratified_group_split(
        leakage_groups(rows), rows.targets(classes), [1 / job.folds] * job.folds, job.data.split_seed
    )
    parts = [(rows.where(folds != fold), rows.where(folds == fold)) for fold in range(job.folds)]
    if not all(len(val) and list(train.label_counts) == classes for train, val in parts):
        raise DuoscopeError(f"{collection.source} has too few groups of some class for {job.folds} folds. Use fewer.")
    return parts


class Pipelines:
    """A trial's score is the combiner's, cross-validated on the training rows."""

    def __init__(self, job: TuneJob, baseline: BuildJob) -> None:
        self.job, self._checked = job, load_collection(job.data)
        self._baseline = Build(baseline, self._checked)
        if self._baseline.training is None:
            raise DuoscopeError(f"{self._checked.source} has no labels to tune for.")
        self.collection, self.resolved = self._baseline.collection, self._baseline.job
        self.key = fingerprint([feature.extraction_key() for feature in self._baseline.features])

    def place(self, trials: int) -> Placement:
        fill_cache(self._baseline.extraction)
        return place_trials(possible_nodes(), trials, 1, 0, 3 * 2**30)

    def work(self, job: Any, placement: Placement, keep: Folder | None, scratch: Folder) -> Work:
        fill_cache((one := Build(job, self._checked)).extraction, local=True)
        assert one.training
        fitted = one.fit_features()
        one.training.prepare(fitted, one.extraction.vectors(fitted.values()))
        return _BuildTrial(one.training, self.job.metric)

    def finish(self, job: Any, kept: Folder, run: Run, preface: Sequence[Section]) -> tuple[dict[str, Any], Any]:
        return build(job, run, preface), Build(job, self._checked).job


@dataclass
class _BuildTrial:
    training: SvmTraining
    metric: str

    def run(self) -> Iterator[Update]:
        self.training.search_unlogged()
        self.training.fit()
        yield Update(None, self.training.scores[self.metric])
