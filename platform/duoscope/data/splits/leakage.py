"""Which items must stay on one side of a split, and what to do when a supplied split parts them."""

import numpy as np

from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import SPLITS, Collection, Problem
from duoscope.data.disjoint_sets import DisjointSets
from duoscope.data.images.image_file import content_digest
from duoscope.data.placeholders import content_digests, has_placeholder
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice

_NO_GROUPS = "No groups were given. If a patient or article has several items, held-out figures are too high."


def identity_hashes(collection: Collection) -> list[list[str]]:
    """For each item, the hashes that tie it to others: its group's if it has one, and then its content's."""
    pairs = zip(_group_hashes(collection), _content_hashes(collection), strict=True)
    return [[group, content] if group else [content] for group, content in pairs]


def _group_hashes(collection: Collection) -> list[str | None]:
    """They are not keyed, since a split must not depend on the key; so they are never stored."""
    groups = collection["group"]
    hashes = {group: content_digest(f"group {group}".encode()) for group in set(groups) if group}
    return [hashes.get(group) for group in groups]


def _content_hashes(collection: Collection) -> list[str]:
    """Of each item's image, or without one its text. A placeholder is no copy of another, so each has its own."""
    hashes = content_digests(collection)
    placeholders = np.flatnonzero(has_placeholder(collection))
    for row, item in zip(placeholders, collection.table["id"].take(placeholders).to_pylist(), strict=True):
        hashes[row] = content_digest(f"placeholder {item}".encode())
    return hashes


def leakage_groups(collection: Collection) -> np.ndarray:
    """(n,) a name shared by the items that must stay together: one group, and any copies of its images."""
    contents = _content_hashes(collection)
    together = DisjointSets[str]()
    for group, content in zip(_group_hashes(collection), contents, strict=True):
        if group:
            together.join(group, content)
    return np.array([together.root(content) for content in contents])


def find_leaks(collection: Collection, groups: np.ndarray | None = None) -> list[Problem]:
    """The rows whose group or image is also in a more held-out split. `groups` are the `leakage_groups`, if known."""
    if groups is None:
        groups = leakage_groups(collection)
    rows = list(zip(groups.tolist(), collection["split"], strict=True))
    most_held_out: dict[str, str] = {}
    for group, split in rows:
        if split in SPLITS and most_held_out.setdefault(group, split) != split:
            most_held_out[group] = max(split, most_held_out[group], key=SPLITS.index)
    return [
        collection.problem("leak", row, f"it is in {split}, and its group or image is also in {most_held_out[group]}")
        for row, (group, split) in enumerate(rows)
        if split in SPLITS and split != most_held_out[group]
    ]


def resolve_leaks(collection: Collection, data: DataSettings) -> tuple[Collection, list[str]]:
    """Apply `data.leaks` to a supplied split. Also returns what the report must say of it."""
    leaks = find_leaks(collection)
    if not leaks:
        ungrouped = collection.has("label").any() and not collection.has("group").any()
        return collection, [_NO_GROUPS] if ungrouped else []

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
        collection = _without_label_and_split(collection, {leak.id for leak in leaks})
    notice(note)
    return collection, [note]


def _without_label_and_split(collection: Collection, ids: set[str | None]) -> Collection:
    """Such rows can still be searched, but reach no fit and no score."""
    for column in ("split", "label"):
        rows = zip(collection["id"], collection[column], strict=True)
        collection = collection.with_column(column, [None if item in ids else cell for item, cell in rows])
    return collection
