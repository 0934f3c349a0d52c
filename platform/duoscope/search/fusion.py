"""Weighted sums of similarities (Eq. 6), and the ranking that they give."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from duoscope.data.vectors import Matrix
from duoscope.search.index import Column


def similarity(column: Column, queries: Matrix) -> np.ndarray:
    """(n,) each item's mean similarity to the `queries`, scaled so that the best is 1.

    The features' own scales differ, and the paper names no normalisation. Text keeps its zero, which means no
    word in common. An image feature's zero is put at the least alike item. An item that lacks the part gets 0.
    """
    scores = column.scorer(queries).mean(axis=0, dtype=np.float32)
    lowest = scores[column.present].min() if column.feature.part == "image" else 0
    return rescale(scores, lowest, column.present)


def rescale(scores: np.ndarray, lowest: float, present: np.ndarray) -> np.ndarray:
    spread = scores[present].max() - lowest
    return np.where(present, (scores - lowest) / spread, 0) if spread > 0 else np.zeros_like(scores)


@dataclass
class Ranking:
    #: (k,) rows of the index, best first.
    rows: np.ndarray
    #: Each feature's share (k,) of the hits' scores.
    contributions: dict[str, np.ndarray]

    @property
    def scores(self) -> np.ndarray:
        return np.sum(list(self.contributions.values()), axis=0) if self.contributions else np.zeros(0)


def normalised(weights: Mapping[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {name: float(weight / total) if total else 1 / len(weights) for name, weight in weights.items()}


def rank(
    similarities: Mapping[str, np.ndarray], weights: Mapping[str, float], k: int, allowed: np.ndarray
) -> Ranking:
    """The best `k` of the `allowed` (n,) items. Of equal scores, the earlier item comes first."""
    scores = np.sum([weight * similarities[name] for name, weight in weights.items()], axis=0)
    rows = np.flatnonzero(allowed)
    if len(rows) > k:
        rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k]]
    rows = rows[np.argsort(-scores[rows], kind="stable")[:k]]
    return Ranking(
        rows, {name: weight * similarities[name][rows].astype(float) for name, weight in weights.items()}
    )
