"""Comparing two versions on rows that neither was fitted on."""

from dataclasses import dataclass

import numpy as np

from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.choice import choose_executor
from duoscope.cluster.executors.extract import fill_cache
from duoscope.cluster.executors.workload import Workload
from duoscope.config.jobs.base import DataSettings
from duoscope.config.jobs.evaluate import LabelMatching
from duoscope.data.bags import sample_volumes
from duoscope.data.collection import Collection
from duoscope.data.load import load_collection
from duoscope.data.privacy.catalogue import record_catalogue, with_sources
from duoscope.data.privacy.paths import restore_paths
from duoscope.data.splits import leakage_groups
from duoscope.errors import DuoscopeError
from duoscope.evaluation.labels import map_labels, require_matched_labels, require_same_kind
from duoscope.evaluation.significance import paired_p
from duoscope.models.base import Model
from duoscope.results.registry import Comparison
from duoscope.tasks.base import UNKNOWN, Task
from duoscope.tasks.multiclass import Multiclass
from duoscope.workflows.apply.by_volume import by_volume, first_frames

_SIGNIFICANT = 0.05
_MOST_ROWS = 5000
#: Keys of a manifest that say nothing of its classifier. An older model gains the second whenever it is saved again.
_NOT_COMPARED = ("job", "structure_floor")


class NothingToCompare(DuoscopeError):
    """There is no comparison to make, which is not the same as one that failed."""


@dataclass(frozen=True)
class GivenRows:
    """The rows that a user gave to compare on, and how their labels match the models' classes."""

    data: DataSettings
    matching: LabelMatching


def compare(candidate: Model, champion: Model, given: GivenRows | None) -> Comparison:
    """Score both on the given rows, or without any, on the candidate's own val rows."""
    for model in (candidate, champion):
        if not model.classes:
            raise NothingToCompare(f"{model.name} was built without labels.")
    if candidate.task.exclusive != champion.task.exclusive:
        raise NothingToCompare("Their tasks have different metrics.")
    rows = _fair_rows(candidate, champion, given)
    record_catalogue(candidate.family, rows)  # their features are about to be cached, where `purge` must find them
    with choose_executor(Workload(uncached_inputs=len(rows))) as executor:
        new = _row_scores(candidate, champion, rows, executor)
        old = _row_scores(champion, candidate, rows, executor)
    p = paired_p(new - old, leakage_groups(first_frames(rows)))
    worse = bool(new.mean() < old.mean() and p < _SIGNIFICANT)
    return Comparison(rows=len(new), candidate=float(new.mean()), champion=float(old.mean()), p=p, worse=worse)


def compared_task(model: Model, rival: Model) -> Task:
    """The task by which `model` is scored against `rival`. Grades beside plain classes go by accuracy."""
    return model.task if model.task.name == rival.task.name else Multiclass(model.classes)


def classifies_alike(first: Model, second: Model) -> bool:
    """Whether they differ only in what a change of index touches."""

    def classifier_of(model: Model) -> tuple[dict[str, str], dict[str, object]]:
        manifest = model.files.manifest
        files = {name: digest for name, digest in manifest.files.items() if not name.startswith(("index/", "splits."))}
        settings = {key: value for key, value in manifest.model.items() if key not in _NOT_COMPARED}
        return files, settings

    return classifier_of(first) == classifier_of(second)


def _fair_rows(candidate: Model, champion: Model, given: GivenRows | None) -> Collection:
    """The labelled rows that neither was fitted or tested on. Test rows are never used: a promotion is a choice."""
    no_rows = NothingToCompare(
        "There are no labelled validation rows that neither was fitted on. Give some with --data."
    )
    if given is None and "val" not in candidate.splits.splits.values():
        raise no_rows
    classes = list(dict.fromkeys([*candidate.classes, *champion.classes]))
    if given:
        rows = map_labels(load_collection(candidate.task.reading(given.data)), classes, given.matching)
        require_same_kind(rows, candidate.task)
    else:
        rows = _own_rows(candidate)
    usable = rows.has("label") & ~rows.in_split("test")
    for model in (candidate, champion):
        usable &= ~np.isin(_splits(model, rows), ["train", "test"])
    if given is None:
        usable &= _splits(candidate, rows) == "val"
    if not usable.any():
        raise no_rows
    rows = rows.where(usable)
    if given:  # both would get a class under another name wrong, which could hide that the candidate is worse
        require_matched_labels(rows, classes, given.matching.unknown)
    return sample_volumes(rows, _MOST_ROWS)


def _splits(model: Model, rows: Collection) -> np.ndarray:
    """(n,) the split that each row had for the model, or None."""
    return np.array(model.splits.lookup(rows), object)


def _own_rows(model: Model) -> Collection:
    """The collection that it was made from. An index serves as well, and needs no file that the cache has read."""
    if model.indexed_items is not None:
        items = with_sources(model.indexed_items)
        if "val" in model.splits.lookup(items):
            return items
    return load_collection(DataSettings.parse(restore_paths(model.job["data"])))


def _row_scores(model: Model, rival: Model, rows: Collection, executor: Executor) -> np.ndarray:
    """(n,) each image's or whole volume's part in the task's `paired_metric`. An unfamiliar one counts against it."""
    extraction = model.extraction(rows)
    fill_cache(extraction, executor=executor)
    rows, found = by_volume(model, rows, model.predict_extraction(extraction))
    task = compared_task(model, rival)
    targets = task.targets(rows).copy()
    if not task.exclusive:  # a mean over other findings would be another metric
        targets[:, ~np.isin(task.classes, rival.classes)] = UNKNOWN
    return task.row_scores(targets, found.probabilities, found.unfamiliar)
