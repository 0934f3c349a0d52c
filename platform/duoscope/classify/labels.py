"""What is known of the training rows besides their vectors."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass
class Labels:
    """The training rows' classes and folds. Each array is (n,), for rows sorted by class."""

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
        for target, size in enumerate(np.bincount(self.targets)):
            rows = np.flatnonzero(self.targets == target)  # within a class, rows are in the order of their digests
            trusted_first = rows[np.argsort(~self.trusted[rows], kind="stable")]
            share = count * size // len(chosen)
            chosen[trusted_first[: max(share, least)]] = True
        return chosen
