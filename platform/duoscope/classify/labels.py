"""What is known of the training rows besides their vectors."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass
class Labels:
    """The training rows' classes and folds. Each array has an entry for each of n rows."""

    #: (n,) classes, by which the rows are sorted; or for several findings, (n, m) of 1, 0, and -1 for unknown.
    targets: np.ndarray
    #: The fold in which the row is held out.
    folds: np.ndarray
    #: Whether a held-out answer for the row is a fair one. It is not if a feature's own network was trained on it.
    trusted: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.targets[rows], self.folds[rows], self.trusted[rows])

    def sample(self, count: int, least: int = 20) -> np.ndarray:
        """(n,) a mask of about `count` rows: each class's share, or `least` of it, with trusted rows first."""
        chosen = np.zeros(len(self.targets), bool)
        classes = strata(self.targets)
        for target, size in enumerate(np.bincount(classes)):
            rows = np.flatnonzero(classes == target)  # within a class, rows are in the order of their digests
            trusted_first = rows[np.argsort(~self.trusted[rows], kind="stable")]
            share = count * size // len(chosen)
            chosen[trusted_first[: max(share, least)]] = True
        return chosen


def strata(targets: np.ndarray) -> np.ndarray:
    """(n,) a class for each row, to sort and sample by. Of m findings it is the row's rarest, or m if it has none."""
    if targets.ndim == 1:
        return targets
    present = targets == 1
    counts = np.where(present, present.sum(axis=0), len(targets) + 1)
    return np.where(present.any(axis=1), counts.argmin(axis=1), targets.shape[1])


def are_separable(targets: np.ndarray) -> bool:
    """Whether the rows have two classes, or some finding both present and absent."""
    if targets.ndim == 1:
        return len(np.unique(targets)) > 1
    return bool(((targets == 1).any(axis=0) & (targets == 0).any(axis=0)).any())
