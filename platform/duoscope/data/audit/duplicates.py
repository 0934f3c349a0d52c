"""Finding the images that repeat others, exactly or nearly, and whether that matters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from duoscope.data.audit.appearance import Appearance, near_pairs
from duoscope.data.collection import DIGEST, SPLITS, Collection, Problem
from duoscope.data.tables.grid import codes_of, mapped, value_counts

#: What two copies differ in.
Conflict = Literal["split", "label"]


@dataclass(frozen=True)
class Duplicate:
    """The row `second` shows the same picture as `first`."""

    first: int
    second: int
    exact: bool
    conflict: Conflict | None


class _Partners:
    """For each row and each kind of conflict, one earlier row that it repeats, or -1."""

    def __init__(self, collection: Collection) -> None:
        table = collection.table
        unknown_splits = dict.fromkeys(value_counts(table["split"]).keys() - set(SPLITS))
        self.digests = codes_of(table[DIGEST])
        self.groups = codes_of(table["group"])
        self.codes: dict[Conflict, np.ndarray] = {
            "split": codes_of(mapped(table["split"], unknown_splits)),
            "label": codes_of(table["label"]),
        }
        self.rows: dict[Conflict | None, np.ndarray] = {
            conflict: np.full(len(collection), -1) for conflict in (*self.codes, None)
        }

    def add(self, one: np.ndarray, other: np.ndarray) -> None:
        """Record pairs of rows, (m,) and (m,), that show one picture."""
        first = np.minimum(one, other)
        second = np.maximum(one, other)
        # One patient's scans, and a volume's frames, are alike by nature.
        in_one_group = (self.groups[first] == self.groups[second]) & (self.groups[first] >= 0)
        remarkable = (self.digests[first] == self.digests[second]) | ~in_one_group
        for conflict, partners in self.rows.items():
            counts = _differ(self.codes[conflict][first], self.codes[conflict][second]) if conflict else remarkable
            new = counts & (partners[second] < 0)
            partners[second[new]] = first[new]


def find_duplicates(collection: Collection, appearances: Sequence[Appearance | None]) -> list[Duplicate]:
    """For each row, one earlier row that it repeats, for each kind of conflict. Those with a conflict come first."""
    partners = _Partners(collection)
    digests = partners.digests
    rows = np.flatnonzero(digests >= 0)
    for codes in partners.codes.values():
        order = rows[np.lexsort((codes[rows], digests[rows]))]  # copies that differ are then neighbours
        same = digests[order[1:]] == digests[order[:-1]]
        partners.add(order[:-1][same], order[1:][same])

    # One of each set of copies that agree is enough to look for near ones.
    keys = digests[rows]
    for codes in partners.codes.values():
        keys = keys * (codes.max() + 2) + codes[rows]
    distinct = np.sort(rows[np.unique(keys, return_index=True)[1]])
    first, second = near_pairs(list(filter(None, (appearances[row] for row in distinct.tolist()))))
    partners.add(distinct[first], distinct[second])

    has_conflict = (partners.rows["split"] >= 0) | (partners.rows["label"] >= 0)
    partners.rows[None][has_conflict] = -1
    return [
        Duplicate(int(earlier[row]), int(row), bool(digests[row] == digests[earlier[row]]), conflict)
        for conflict, earlier in partners.rows.items()
        for row in np.flatnonzero(earlier >= 0)
    ]


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first != second) & (first >= 0) & (second >= 0)


def duplicate_problems(collection: Collection, duplicates: Sequence[Duplicate]) -> list[Problem]:
    """The duplicates with a conflict. Exact copies across splits are left to `find_leaks`, since they stop a job."""
    table = collection.table
    problems = []
    for duplicate in duplicates:
        if duplicate.conflict is None or (duplicate.conflict == "split" and duplicate.exact):
            continue
        state = "labelled '{}'" if duplicate.conflict == "label" else "in {}"
        own = state.format(table[duplicate.conflict][duplicate.second].as_py())
        other = state.format(table[duplicate.conflict][duplicate.first].as_py())
        copy = "a copy" if duplicate.exact else "a near duplicate"
        reason = f"it is {own}, and {copy}, {table['id'][duplicate.first].as_py()}, is {other}"
        problems.append(collection.problem("note", duplicate.second, reason))
    return problems
