"""The labelled rows that a build's classifiers are fitted on, in their cross-validation folds."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from duoscope.classify.labels import Labels
from duoscope.config.jobs.build import BuildJob
from duoscope.data.collection import Collection
from duoscope.data.splits import SplitRecord, identity_hashes, leakage_groups, stratified_group_split
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.tasks import Task, task_of

MOST_CLASSES = 200
_MOST_ROWS_TO_COMBINE = 20_000


@dataclass(frozen=True)
class TrainingRows:
    """The n labelled rows to fit on, sorted by class. No test row is among them."""

    task: Task
    #: For each of the collection's items, whether it is one of these.
    mask: np.ndarray
    #: (n,) each row's place in the collection.
    rows: np.ndarray
    labels: Labels
    fold_count: int
    #: Whether they are too many for exact SVMs.
    approximate: bool
    #: For the report.
    notes: list[str]

    def __len__(self) -> int:
        return len(self.rows)


def select_training_rows(collection: Collection, job: BuildJob, seen: SplitRecord) -> TrainingRows:
    """The labelled train rows in grouped folds. Classes that cannot be cross-validated are refused.

    `seen` holds the splits of the networks among the features. A network knows its own training rows by heart, so
    held-out answers for them flatter it. The val rows then join in, and only rows that no network was trained on
    choose C and gamma, and fit the sigmoids and the combiner.
    """
    known_to_a_network = np.array(seen.lookup(collection), object) == "train"
    mask = collection.in_split("train") & collection.has("label")
    if (known_to_a_network & mask).any():
        mask |= collection.in_split("val") & collection.has("label")
    train = collection.where(mask)
    task = task_of(train)
    _check_class_count(collection.source, task)

    targets = task.targets(train)
    order = _order_by_class(train, task.strata(targets))
    rows = np.flatnonzero(mask)[order]
    targets = targets[order]
    groups = leakage_groups(train)[order]
    trusted = ~known_to_a_network[rows]

    _check_each_class(collection.source, task, targets, groups, trusted)
    fold_count = _count_folds(job.svm.folds, task.strata(targets), groups)
    folds = stratified_group_split(groups, targets, [1 / fold_count] * fold_count, job.seed)
    to_combine = Labels(targets, folds, trusted).sample(_MOST_ROWS_TO_COMBINE, 500)

    approximate = len(rows) > job.svm.exact_rows
    notes = [_announce_approximation(len(rows), job.svm.landmarks)] if approximate else []
    return TrainingRows(task, mask, rows, Labels(targets, folds, trusted & to_combine), fold_count, approximate, notes)


def _order_by_class(train: Collection, strata: np.ndarray) -> np.ndarray:
    """Sorting by content as well makes the fit the same whatever the order of the manifest."""
    contents = np.array([hashes[-1] for hashes in identity_hashes(train)])
    return np.lexsort((np.array(train["id"]), contents, strata))


def _count_folds(wanted: int, strata: np.ndarray, groups: np.ndarray) -> int:
    groups_by_class = Counter(stratum for stratum, _ in set(zip(strata.tolist(), groups, strict=True)))
    count = min(wanted, max(*groups_by_class.values(), 2))
    if count < wanted:
        notice(f"Using {count} folds: no class has more groups than that to train on.")
    return count


def _announce_approximation(rows: int, landmarks: int) -> str:
    note = (
        f"{rows:,} training rows are more than svm.exact_rows, so each SVM is a Nystroem approximation "
        f"on about {landmarks:,} of them, with C and gamma searched on a sample."
    )
    notice(note)
    return note


def _check_class_count(source: str, task: Task) -> None:
    count = len(task.classes)
    if count < (2 if task.exclusive else 1):  # one finding is two classes: there, or not
        raise DuoscopeError(
            f"{source} has {count} class among its training rows, and a classifier needs two. "
            "Add labelled rows, or remove the labels to build search alone."
        )
    if count > MOST_CLASSES:
        raise DuoscopeError(
            f"{source} has {count:,} classes; the limit is {MOST_CLASSES}. Is `label` the right column?"
        )


def _check_each_class(source: str, task: Task, targets: np.ndarray, groups: np.ndarray, trusted: np.ndarray) -> None:
    members = dict(zip(task.classes, task.indicators(targets).T == 1, strict=True))
    lone = sorted(name for name, rows in members.items() if len(set(groups[rows])) < 2)
    if lone:
        raise DuoscopeError(
            f"{source}: the training rows of {', '.join(map(repr, lone[:10]))} come from a single group, and "
            "cross-validation needs two for each class. Add items, merge the class with another, or empty its labels."
        )
    untrusted = [name for name, rows in members.items() if not trusted[rows].any()]
    if untrusted:
        raise DuoscopeError(
            f"{source}: the network was trained on every train and val row of '{min(untrusted)}', and the combiner "
            "needs some that it never saw. Add rows of that class, or train the network with more val rows."
        )
