"""Dividing whole groups into parts, such as splits or folds, so that each part gets its share of each class."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from duoscope.data.images.image_file import content_digest

UNPLACED = -1

#: Summing over this many classes takes no longer than picking a group's own out of them.
_FEW_CLASSES = 1000


def stratified_group_split(
    groups: np.ndarray,
    targets: np.ndarray,
    shares: Sequence[float],
    seed: int,
    parts: np.ndarray | None = None,
) -> np.ndarray:
    """Place each group, one at a time, in the part that most lacks its classes.

    A group costs as much as the classes that it has, however many others there are. Where rows have several findings,
    the groups with the rarest go first and those findings count the most, as in iterative stratification (Sechidis,
    Tsoumakas and Vlahavas, 2011).

    Args:
        groups: (n,) the name of each row's group.
        targets: (n,) each row's class; or (n, m) with 1 for each of its findings.
        shares: One a part. A class with a single group goes to the largest.
        seed: Sets the order in which the groups are placed.
        parts: (n,) the part of the rows already placed, and `UNPLACED` for the rest.

    Returns:
        (n,) each row's part.
    """
    parts = np.full(len(groups), UNPLACED) if parts is None else parts.copy()
    has_findings = targets.ndim == 2
    rows, classes = _findings(targets) if has_findings else (np.arange(len(targets)), targets)
    class_sizes = np.bincount(classes)
    importance = 1 / np.maximum(class_sizes, 1) if has_findings else np.ones(len(class_sizes))
    placed = parts[rows] != UNPLACED
    tally = _Tally(shares, class_sizes, importance)
    tally.add_placed(parts[rows[placed]], classes[placed])

    counts = _class_counts(groups[rows[~placed]], classes[~placed])
    # A seeded hash is an order that neither the rows' order nor added rows can disturb.
    order = sorted(counts, key=lambda group: content_digest(f"{seed} {group}".encode()))
    if has_findings:
        order.sort(key=lambda group: class_sizes[list(counts[group])].min())
    chosen = {group: tally.place(counts[group]) for group in order}

    unplaced = np.flatnonzero(parts == UNPLACED)
    parts[unplaced] = [chosen[group] for group in groups[unplaced].tolist()]
    return parts


def _findings(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the class of each finding. Having none is one more class."""
    present = targets == 1
    return np.nonzero(np.column_stack([present, ~present.any(axis=1)]))  # type: ignore[return-value]


def _class_counts(groups: np.ndarray, classes: np.ndarray) -> dict[str, dict[int, int]]:
    """How many rows each group has of each of its classes."""
    counts: dict[str, dict[int, int]] = defaultdict(dict)
    for (group, target), count in Counter(zip(groups.tolist(), classes.tolist(), strict=True)).items():
        counts[group][target] = count
    return counts


class _Tally:
    """How many rows of each class each part holds, and is to hold."""

    def __init__(self, shares: Sequence[float], class_sizes: np.ndarray, importance: np.ndarray) -> None:
        self._importance = importance
        self._open = np.flatnonzero(np.asarray(shares) > 0)
        # Both are (parts, classes).
        self._wanted = np.maximum(np.outer(shares, class_sizes), 1e-9)
        self._held = np.zeros_like(self._wanted)
        self._sizes = np.zeros(len(shares))

    def add_placed(self, parts: np.ndarray, classes: np.ndarray) -> None:
        np.add.at(self._held, (parts, classes), 1)
        np.add.at(self._sizes, parts, 1)

    def place(self, group: dict[int, int]) -> int:
        """Put a group in the part that is least full of its classes half-way through taking it, or else is smallest."""
        classes = sorted(group)
        counts = np.array([group[target] for target in classes])
        if len(classes) > 1 and len(self._importance) <= _FEW_CLASSES:
            # Rounding settles near ties, and depends on where the terms stand: a seed must go on giving its split.
            fullness = self._fullness(slice(None), np.bincount(classes, counts, len(self._importance)))
        else:
            fullness = self._fullness(classes, counts)
        part = int(self._open[np.lexsort((self._sizes[self._open], fullness))[0]])
        self._held[part, classes] += counts
        self._sizes[part] += counts.sum()
        return part

    def _fullness(self, classes: list[int] | slice, counts: np.ndarray) -> np.ndarray:
        """One for each open part."""
        held = self._held[:, classes][self._open]
        wanted = self._wanted[:, classes][self._open]
        return ((held + counts / 2) / wanted) @ (counts * self._importance[classes])
