"""Weighted sums of similarities (Eq. 6), and the ranking that they give."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from duoscope.data.vectors import Matrix
from duoscope.search.index import Column


def similarity(column: Column, queries: Matrix) -> np.ndarray:
    """(n,) each item's mean similarity to the `queries`, normalised. An item that lacks the part gets 0."""
    scores = column.scorer(queries).mean(axis=0, dtype=np.float32)
    return rescale(scores, column.present, 0 if column.feature.part == "text" else None)


def rescale(scores: np.ndarray, present: np.ndarray, zero: float | None = None) -> np.ndarray:
    """Put the best score at 1, and the upper quartile at 0, unless the feature has a `zero` of its own.

    The features' scales differ, and the paper names no normalisation. The quartile, unlike the minimum, does
    not hang on one outlier. Text keeps its zero, which means no word in common.
    """
    known = scores[present]
    floors = (np.quantile(known, 0.75), known.min()) if zero is None else (zero,)
    floor = next((floor for floor in floors if floor < known.max()), None)
    return np.zeros_like(scores) if floor is None else np.where(present, (scores - floor) / (known.max() - floor), 0)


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


def rank(similarities: Mapping[str, np.ndarray], weights: Mapping[str, float], k: int, allowed: np.ndarray) -> Ranking:
    """The best `k` of the `allowed` (n,) items. Of equal scores, the earlier item comes first."""
    scores = np.sum([weight * similarities[name] for name, weight in weights.items()], axis=0)
    rows = np.flatnonzero(allowed)
    if len(rows) > k:
        rows = rows[scores[rows] >= np.partition(scores[rows], -k)[-k]]
    rows = rows[np.argsort(-scores[rows], kind="stable")[:k]]
    return Ranking(rows, {name: weight * similarities[name][rows].astype(float) for name, weight in weights.items()})
