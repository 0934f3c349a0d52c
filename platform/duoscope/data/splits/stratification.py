"""Dividing whole groups into parts, such as splits or folds, so that each part gets its share of each class."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from duoscope.data.images.image_file import content_digest

UNPLACED = -1


def stratified_group_split(
    groups: np.ndarray,
    targets: np.ndarray,
    shares: Sequence[float],
    seed: int,
    parts: np.ndarray | None = None,
) -> np.ndarray:
    """Place each group, one at a time, in the part that most lacks its classes.

    Args:
        groups: (n,) the name of each row's group.
        targets: (n,) each row's class.
        shares: One a part. A class with a single group goes to the largest.
        seed: Sets the order in which the groups are placed.
        parts: (n,) the part of the rows already placed, and `UNPLACED` for the rest.

    Returns:
        (n,) each row's part.
    """
    parts = np.full(len(groups), UNPLACED) if parts is None else parts.copy()
    placed = parts != UNPLACED
    # Both are (parts, classes), in rows.
    wanted = np.outer(shares, np.bincount(targets))
    held = np.zeros_like(wanted)
    np.add.at(held, (parts[placed], targets[placed]), 1)

    open_parts = np.flatnonzero(np.asarray(shares) > 0)
    for rows in _shuffled_groups(groups, np.flatnonzero(~placed), seed):
        counts = np.bincount(targets[rows], minlength=wanted.shape[1])
        part = open_parts[_emptiest(held[open_parts], wanted[open_parts], counts)]
        held[part] += counts
        parts[rows] = part
    return parts


def _shuffled_groups(groups: np.ndarray, rows: np.ndarray, seed: int) -> list[list[int]]:
    """The rows of each group. A seeded hash is an order that neither the rows' order nor added rows can disturb."""
    members = defaultdict(list)
    for row in rows:
        members[groups[row]].append(row)
    order = sorted(members, key=lambda group: content_digest(f"{seed} {group}".encode()))
    return [members[group] for group in order]


def _emptiest(held: np.ndarray, wanted: np.ndarray, counts: np.ndarray) -> int:
    """The part that would be least full of a group's classes, half-way through taking it; of equals, the smallest."""
    fullness = ((held + counts / 2) / np.maximum(wanted, 1e-9)) @ counts
    return int(np.lexsort((held.sum(axis=1), fullness))[0])
