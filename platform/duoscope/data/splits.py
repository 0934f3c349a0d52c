"""Grouped, stratified splits and folds, and the record of who was in which."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import DIGEST, SPLITS, Collection, Problem
from duoscope.data.images.image_file import content_digest
from duoscope.data.privacy.pseudonyms import VARIABLE, key_changed, key_marks
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def identity_hashes(collection: Collection) -> list[list[str]]:
    """For each item, the hashes that tie it to others: its group's, and its image's (or text's, without one)."""
    return [
        [content_digest(f"group {group}".encode())] * bool(group) + [digest or content_digest(text.encode())]
        for group, digest, text in zip(collection["group"], collection[DIGEST], collection.texts, strict=True)
    ]


def leakage_groups(collection: Collection) -> np.ndarray:
    """(n,) a name shared by the items that must stay together: one group, and any copies of its images."""
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while parent.setdefault(key, key) != key:
            parent[key] = key = parent[parent[key]]
        return key

    hashes = identity_hashes(collection)
    for keys in hashes:
        parent[root(keys[-1])] = root(keys[0])
    return np.array([root(keys[0]) for keys in hashes])


def stratified_group_split(
    names: np.ndarray,
    targets: np.ndarray,
    shares: Sequence[float],
    seed: int,
    parts: np.ndarray | None = None,
) -> np.ndarray:
    """Deal whole units into parts, so that each part gets its share of each class.

    Args:
        names: (n,) each row's unit.
        targets: (n,) each row's class.
        shares: One a part. A class with a single unit goes to the largest.
        parts: (n,) the part of the rows already placed, and -1 for the rest.

    Returns:
        (n,) each row's part.
    """
    parts = np.full(len(names), -1) if parts is None else parts.copy()
    wanted = np.outer(shares, np.bincount(targets))
    held = np.zeros_like(wanted)
    np.add.at(held, (parts[parts >= 0], targets[parts >= 0]), 1)
    members = defaultdict(list)
    for row in np.flatnonzero(parts < 0):
        members[names[row]].append(row)
    open_parts = np.flatnonzero(np.asarray(shares) > 0)
    # A keyed hash is an order that neither the rows' order nor added rows can disturb.
    for name in sorted(members, key=lambda name: content_digest(f"{seed} {name}".encode())):
        counts = np.bincount(targets[members[name]], minlength=wanted.shape[1])
        # The part that would be least full of this unit's classes, half-way through taking it.
        fullness = ((held[open_parts] + counts / 2) / np.maximum(wanted[open_parts], 1e-9)) @ counts
        part = open_parts[np.lexsort((held[open_parts].sum(axis=1), fullness))[0]]
        held[part] += counts
        parts[members[name]] = part
    return parts


class SplitRecord:
    """The hashes of the images and groups in each of a model's splits, and marks of the patient keys behind them."""

    def __init__(self, splits: Mapping[str, str] | None = None, assigned: Mapping[str, str] | None = None) -> None:
        #: How the model was exposed to each: whatever it was fitted on is `train` here.
        self.splits = dict(splits or {})
        #: The split that each was given, by this version or an earlier one. The next version keeps to it.
        self.assigned = dict(assigned or {})

    @classmethod
    def of(cls, collection: Collection, earlier: "SplitRecord | None" = None) -> Self:
        """`earlier` is the record that `assign_splits` was given."""
        record = cls()
        for keys, split in zip(identity_hashes(collection), collection["split"], strict=True):
            if split:
                record.add(dict.fromkeys(keys, split))
        record.add(dict.fromkeys(key_marks(collection["group"]), "test"))
        record.assigned = (earlier.splits if earlier else {}) | record.splits
        return record

    def add(self, splits: Mapping[str, str]) -> None:
        """A hash in two splits counts as the more exposed: train before val before test."""
        for key, split in splits.items():
            self.splits[key] = min(split, self.splits.get(key, split), key=SPLITS.index)

    def lookup(self, collection: Collection) -> list[str | None]:
        """The most exposed split that each item's image or group was in."""
        if key_changed(self.splits, collection["group"]):
            notice(
                "The model was made with another patient key, so its patients cannot be recognised here: only "
                f"identical images can. If they may be the same people, set {VARIABLE} to the model's key."
            )
        return [
            min(filter(None, map(self.splits.get, keys)), key=SPLITS.index, default=None)
            for keys in identity_hashes(collection)
        ]

    def to_table(self) -> pa.Table:
        keys = sorted(self.splits | self.assigned)
        columns = {"hash": keys, "split": map(self.splits.get, keys), "assigned": map(self.assigned.get, keys)}
        return pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        keys = table["hash"].to_pylist()
        columns = (zip(keys, table[name].to_pylist(), strict=True) for name in ("split", "assigned"))
        return cls(*({key: split for key, split in column if split} for column in columns))


def find_leaks(collection: Collection, known_units: np.ndarray | None = None) -> list[Problem]:
    """The rows whose group or image is also in a more held-out split."""
    names, splits = (leakage_groups(collection) if known_units is None else known_units).tolist(), collection["split"]
    last: dict[str, str] = {}
    for name, split in zip(names, splits, strict=True):
        if split in SPLITS and last.setdefault(name, split) != split:
            last[name] = max(split, last[name], key=SPLITS.index)
    return [
        collection.problem("leak", position, f"it is in {split}, and its group or image is also in {last[name]}")
        for position, (name, split) in enumerate(zip(names, splits, strict=True))
        if split in SPLITS and split != last[name]
    ]


def resolve_leaks(collection: Collection, data: DataSettings) -> tuple[Collection, list[str]]:
    """Apply `data.leaks` to a supplied split. Also returns what the report must say of it."""
    leaks = find_leaks(collection)
    if not leaks:
        ungrouped = collection.has("label").any() and not collection.has("group").any()
        caution = "No groups were given. If a patient or article has several items, held-out figures are too high."
        return collection, [caution] if ungrouped else []
    fact = f"{len(leaks):,} of its rows share a group or an identical image with a held-out split"
    if data.leaks == "stop":
        raise DuoscopeError(
            f"{collection.source}: {fact}, such as {leaks[0].message}. Either drop them from training with "
            "--set data.leaks=drop, or keep the split, and have the report say so, with --set data.leaks=keep."
        )
    if data.leaks == "keep":
        note = f"The supplied split leaks: {fact}. They were kept, so held-out figures are too high."
    else:
        note = f"The supplied split leaked: {fact}. They were left out of every fit and choice."
        leaked = {leak.id for leak in leaks}
        kept = [item not in leaked for item in collection["id"]]
        for column in ("split", "label"):
            cells = [cell if keep else None for cell, keep in zip(collection[column], kept, strict=True)]
            collection = collection.with_column(column, cells)
    notice(note)
    return collection, [note]


def assign_splits(
    collection: Collection, data: DataSettings, earlier: SplitRecord, *, need_val: bool = False
) -> Collection:
    """Give every labelled row a split.

    A row keeps the split that it was given. One without takes its group's, from this collection or else
    from the `earlier` version of the model, so that adding data never moves a group. The rest are dealt out.
    With `need_val`, a supplied split that has no val rows gives up some of its train rows.
    """
    if key_changed(earlier.splits, collection["group"]):
        raise DuoscopeError(
            f"{collection.source}: the model that this one follows was made with another patient key, so its patients "
            f"could not be kept in their splits. Set {VARIABLE} to that key (patient.key in the workspace that made "
            "it), or if these are other people, say so with --set data.site=NAME."
        )
    given, labelled = collection["split"], collection.has("label")
    names, before = leakage_groups(collection), earlier.lookup(collection)
    carve = need_val and "train" in given and "val" not in given
    settled: dict[str, str] = {}
    for source in (before, given):
        found = SplitRecord()
        for name, split in zip(names, source, strict=True):
            found.add({name: split} if split else {})
        settled |= found.splits
    splits = np.array([split or settled.get(name) for split, name in zip(given, names, strict=True)], object)
    # Unlabelled rows stay outside the splits, except beside a held-out group, whose fate they share.
    splits[~labelled & (splits == "train") & ~collection.has("split")] = None

    def deal_among(rows: np.ndarray, shares: list[float], placed: np.ndarray) -> None:
        if rows.any():
            parts = np.array([SPLITS.index(split) if split else -1 for split in placed[rows]])
            targets = collection.targets(list(collection.label_counts))[rows]
            splits[rows] = np.array(SPLITS)[
                stratified_group_split(names[rows], targets, shares, data.split_seed, parts)
            ].tolist()

    # A manifest that marks only its held-out rows means the others for training.
    test = 0.0 if "test" in given and "train" not in given else data.test
    val = 0.0 if carve else data.val
    deal_among(labelled, [1 - val - test, val, test], splits.copy())
    if carve:
        placed = np.array([split if split != "test" else None for split in before], object)
        # The earlier version's val rows stay, if it had any; otherwise any of its train rows may become one.
        placed = placed if "val" in placed else np.full(len(placed), None)
        deal_among(labelled & (splits != "test"), [1 - data.val, data.val, 0], placed)
    held_out = {name: split for name, split in zip(names, splits, strict=True) if split in ("val", "test")}
    final = [split or held_out.get(name) for split, name in zip(splits, names, strict=True)]
    return collection.with_column("split", final)
