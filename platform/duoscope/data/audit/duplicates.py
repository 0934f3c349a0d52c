"""What would make a collection's figures misleading: duplicates, and shortcuts to the class."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from duoscope.data.audit.appearance import Appearance, near_pairs
from duoscope.data.collection import COLUMNS, DIGEST, SPLITS, Collection, Problem

#: A trait is a shortcut if it gets this share of the way from chance to always right.
_SHORTCUT = 0.1
_FEWEST_ROWS, _FEW_SIZES = 40, 10


@dataclass(frozen=True)
class Duplicate:
    """The row `second` shows the same picture as `first`."""

    first: int
    second: int
    exact: bool
    #: Why it matters: `split`, `label`, or None.
    conflict: str | None


def _codes(cells: Sequence[Any]) -> np.ndarray:
    """(n,) a number for each distinct value, in order of appearance; -1 for None."""
    numbers: dict[Any, int] = {None: -1}
    return np.array([numbers.setdefault(cell, len(numbers) - 1) for cell in cells], dtype=int)


def find_duplicates(collection: Collection, appearances: Sequence[Appearance | None]) -> list[Duplicate]:
    """For each row, one earlier row that it repeats, for each kind of conflict."""
    digests, groups = _codes(collection[DIGEST]), _codes(collection["group"])
    splits = _codes([split if split in SPLITS else None for split in collection["split"]])
    columns = {"split": splits, "label": _codes(collection["label"])}
    partners = {conflict: np.full(len(collection), -1) for conflict in (*columns, None)}

    def note(first: np.ndarray, second: np.ndarray) -> None:
        first, second = np.minimum(first, second), np.maximum(first, second)
        # One patient's scans, and a volume's frames, are alike by nature.
        remarkable = (digests[first] == digests[second]) | (groups[first] != groups[second]) | (groups[first] < 0)
        for conflict, partner in partners.items():
            codes = columns.get(conflict or "")
            differ = remarkable if codes is None else _differ(codes[first], codes[second])
            new = differ & (partner[second] < 0)
            partner[second[new]] = first[new]

    rows = np.flatnonzero(digests >= 0)
    for codes in columns.values():  # sorted like this, copies that differ are neighbours
        order = rows[np.lexsort((codes[rows], digests[rows]))]
        same = digests[order[1:]] == digests[order[:-1]]
        note(order[:-1][same], order[1:][same])
    # One of each set of copies that agree is enough to look for near ones.
    keys = (digests[rows] * (splits.max() + 2) + splits[rows]) * (columns["label"].max() + 2) + columns["label"][rows]
    rows = np.sort(rows[np.unique(keys, return_index=True)[1]])
    first, second = near_pairs([appearance for appearance in map(appearances.__getitem__, rows.tolist()) if appearance])
    note(rows[first], rows[second])

    partners[None][(partners["split"] >= 0) | (partners["label"] >= 0)] = -1
    return [
        Duplicate(int(partner[row]), int(row), bool(digests[row] == digests[partner[row]]), conflict)
        for conflict, partner in partners.items()
        for row in np.flatnonzero(partner >= 0)
    ]


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first != second) & (first >= 0) & (second >= 0)


def duplicate_problems(collection: Collection, duplicates: Sequence[Duplicate]) -> list[Problem]:
    """Exact copies across splits are left to `find_leaks`, since they stop a job."""
    columns = {name: collection[name] for name in ("id", "label", "split")} if duplicates else {}
    problems = []
    for each in duplicates:
        if each.conflict == "label" or (each.conflict and not each.exact):
            own, other = (columns[each.conflict][row] for row in (each.second, each.first))
            copy = f"{'a copy' if each.exact else 'a near duplicate'}, {columns['id'][each.first]},"
            state = "labelled '{}'" if each.conflict == "label" else "in {}"
            reason = f"it is {state.format(own)}, and {copy} is {state.format(other)}"
            problems.append(collection.problem("note", each.second, reason))
    return problems


@dataclass(frozen=True)
class Shortcut:
    """How well a trait that is not the picture's content predicts the class of other groups' items."""

    trait: str
    #: Balanced accuracy, and what guessing gives.
    accuracy: float
    chance: float
    #: Whether it is too far above chance to ignore.
    strong: bool
    example: str


def find_shortcuts(
    collection: Collection, appearances: Sequence[Appearance | None], leakage_groups: np.ndarray
) -> list[Shortcut]:
    """Every trait that varies among the labelled rows, the most telling first."""
    rows = np.flatnonzero(collection.has("label"))
    classes = list(collection.label_counts)
    if len(rows) < _FEWEST_ROWS or not 2 <= len(classes) <= min(len(rows) // 4, 1000):
        return []
    labelled, seen = collection.take(rows), [appearances[row] for row in rows.tolist()]
    sizes = [appearance and appearance[:2] for appearance in seen]
    distinct = list(filter(None, set(sizes)))
    traits: dict[str, list[Any]] = {
        "file format and colour mode": [appearance and appearance.stored_as for appearance in seen]
    }
    for name, describe in (
        ("image size", lambda width, height: f"{width} x {height}"),
        ("image area", lambda width, height: f"about {2 ** round(np.log2(width * height)):,} pixels"),
        ("aspect ratio", lambda width, height: f"about {2 ** (round(4 * np.log2(width / height)) / 4):.2f} to 1"),
    ):
        described = {size: describe(*size) for size in distinct}
        traits[name] = [size and described[size] for size in sizes]
        if len(distinct) <= _FEW_SIZES:  # the coarser traits would only say the same again
            break
    for name in labelled.table.column_names:
        if name not in COLUMNS and not name.startswith("_"):
            traits[f"column {name}"] = labelled[name]
    targets = labelled.targets(classes)
    halves = np.array([zlib.crc32(name.encode()) & 1 for name in leakage_groups[rows].tolist()])
    found = (_judge(name, values, targets, halves, classes) for name, values in traits.items())
    return sorted(filter(None, found), key=lambda shortcut: -shortcut.accuracy)


def _judge(
    trait: str, values: list[Any], targets: np.ndarray, halves: np.ndarray, classes: list[str]
) -> Shortcut | None:
    """Each half of the groups learns the likeliest class of each value, and is tested on the other half."""
    common = [value for value, count in Counter(values).most_common(1000) if count > 1 and value is not None]
    if len(set(values) - {None}) < 2 or not common:
        return None
    numbers = {value: number for number, value in enumerate(common)}
    codes = np.array([numbers.get(value, len(common)) for value in values])
    counts = np.zeros((2, len(common) + 1, len(classes)))
    np.add.at(counts, (halves, codes, targets), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    guesses = shares == shares.max(axis=2, keepdims=True)  # a tie, as for an unseen value, is a random guess
    right = (counts[::-1] * guesses / guesses.sum(axis=2, keepdims=True)).sum(axis=(0, 1))
    sizes, chance = np.bincount(targets), 1 / len(classes)
    accuracy = float((right / sizes).mean())
    noise = np.sqrt(chance * (1 - chance) * (1 / sizes).sum()) * chance
    total = counts.sum(axis=0)[:-1]
    excess = total - total.sum(axis=1, keepdims=True) * sizes / sizes.sum()
    value, target = np.unravel_index(excess.argmax(), excess.shape)
    example = f"{common[value]}: {total[value, target]:,.0f} of {total[value].sum():,.0f} are {classes[target]}"
    return Shortcut(
        trait, accuracy, chance, bool(accuracy - chance > max(_SHORTCUT * (1 - chance), 4 * noise)), example
    )
