"""Giving each labelled row of a collection its split."""

from collections.abc import Sequence

import numpy as np

from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import SPLITS, Collection
from duoscope.data.privacy.pseudonyms import VARIABLE, key_changed
from duoscope.data.privacy.split_record import SplitRecord
from duoscope.data.splits.leakage import leakage_groups
from duoscope.data.splits.stratification import UNPLACED, stratified_group_split
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice

#: What users call each split.
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

#: For each row, `train`, `val`, `test` or None.
Splits = list[str | None]

_NO_TEST_ROWS = (
    "No rows are held out for testing, since rows keep the split that they had in the model that this one follows. "
    "To split them afresh, give this model a new name."
)


def assign_splits(
    collection: Collection, data: DataSettings, earlier: SplitRecord, *, need_val: bool = False
) -> Collection:
    """Give every labelled row a split.

    A row keeps the split that it was given. One without takes its group's, from this collection or else from the
    `earlier` version of the model, so that adding data never moves a group. The other groups are shared out by class.
    With `need_val`, a supplied split that has no val rows gives up some of its train rows.
    """
    _require_same_key(collection, earlier)
    groups = leakage_groups(collection)
    supplied = collection["split"]
    recorded = earlier.lookup(collection)
    val_from_train = need_val and "train" in supplied and "val" not in supplied

    splits = _inherit_from_groups(groups, supplied, recorded, collection.has("label"))
    splits = _share_out(collection, groups, splits, _shares(data, supplied, val_from_train), data.split_seed)
    if val_from_train:
        splits = _take_val_from_train(collection, groups, splits, recorded, data)
    splits = _hold_out_whole_groups(groups, splits)
    if data.test and any(recorded) and not any(supplied) and "test" not in splits:
        notice(_NO_TEST_ROWS)
    return collection.with_column("split", splits)


def _require_same_key(collection: Collection, earlier: SplitRecord) -> None:
    if key_changed(earlier.splits, collection["group"]):
        raise DuoscopeError(
            f"{collection.source}: the model that this one follows was made with another patient key, so its patients "
            f"could not be kept in their splits. Set {VARIABLE} to that key (patient.key in the workspace that made "
            "it), or if these are other people, say so with --set data.site=NAME."
        )


def _inherit_from_groups(groups: np.ndarray, supplied: Splits, recorded: Splits, labelled: np.ndarray) -> Splits:
    """Each row's own split, or else its group's supplied one, or else its group's recorded one."""
    of_group = _most_exposed(groups, recorded) | _most_exposed(groups, supplied)
    splits: Splits = []
    for group, own, has_label in zip(groups, supplied, labelled, strict=True):
        inherited = of_group.get(group)
        if inherited == "train" and not has_label:  # an unlabelled row has a split only to be held out
            inherited = None
        splits.append(own or inherited)
    return splits


def _most_exposed(groups: np.ndarray, splits: Splits) -> dict[str, str]:
    """The split of each group that has one: train before val before test."""
    found: dict[str, str] = {}
    for group, split in zip(groups, splits, strict=True):
        if split:
            found[group] = min(split, found.get(group, split), key=SPLITS.index)
    return found


def _shares(data: DataSettings, supplied: Splits, val_from_train: bool) -> list[float]:
    """Of train, val and test."""
    # A manifest that marks only its held-out rows means the others for training.
    test = 0.0 if "test" in supplied and "train" not in supplied else data.test
    val = 0.0 if val_from_train else data.val
    return [1 - val - test, val, test]


def _share_out(
    collection: Collection, groups: np.ndarray, splits: Splits, shares: Sequence[float], seed: int
) -> Splits:
    """Fill in the split of each labelled row that has none."""
    rows = np.flatnonzero(collection.has("label"))
    if not len(rows):
        return splits
    classes = list(collection.label_counts)
    targets = collection.finding_targets(classes) if collection.task == "multilabel" else collection.targets(classes)
    numbers = np.array([SPLITS.index(split) if split else UNPLACED for split in splits])
    numbers[rows] = stratified_group_split(groups[rows], targets[rows], shares, seed, numbers[rows])
    return [None if number == UNPLACED else SPLITS[number] for number in numbers.tolist()]


def _take_val_from_train(
    collection: Collection, groups: np.ndarray, splits: Splits, recorded: Splits, data: DataSettings
) -> Splits:
    """Share out the labelled rows that are not test rows again, between train and val."""
    rows = np.flatnonzero(collection.has("label") & np.array([split != "test" for split in splits]))
    # The earlier version's train and val rows stay, if it had val rows; otherwise any train row may become one.
    staying: Splits = [None] * len(splits)
    if "val" in recorded:
        staying = [None if split == "test" else split for split in recorded]
    shares = [1 - data.val, data.val, 0]
    shared = _share_out(collection.take(rows), groups[rows], [staying[row] for row in rows], shares, data.split_seed)
    moved = dict(zip(rows.tolist(), shared, strict=True))
    return [moved.get(row, split) for row, split in enumerate(splits)]


def _hold_out_whole_groups(groups: np.ndarray, splits: Splits) -> Splits:
    """The unlabelled rows of a held-out group are held out with it."""
    held_out = {group: split for group, split in zip(groups, splits, strict=True) if split in ("val", "test")}
    return [split or held_out.get(group) for group, split in zip(groups, splits, strict=True)]
