"""The best k items by a sum of shares: exactly, yet reading few vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from duoscope.search.index import kernels
from duoscope.search.index.column import Column

#: More than float32's rounding can move a score.
_MARGIN = 1e-4


@dataclass
class Dot:
    """The share `vector . query + offset`, which is worked out only for the items that could be hits."""

    column: Column
    query: np.ndarray
    offset: float

    @property
    def ceiling(self) -> float:
        """No item's share is higher than this."""
        return max(float(np.linalg.norm(self.query)) * self.column.longest + self.offset, 0)

    def __post_init__(self) -> None:
        self.query = self.query.astype(np.float32)
        assert self.query.shape == self.column.anchors.shape[1:]

    def at(self, rows: np.ndarray) -> np.ndarray:
        """(r,) the exact shares of ascending `rows`."""
        return kernels.dots(*self.column.scanned, rows, self.query, self.offset)

    def estimate(self, rows: np.ndarray, *, heads: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """(r,) estimates of `at`, by the 8-bit codes or their `heads`; and (r,) how much higher the truth can be."""
        return kernels.estimates(*self.column.scanned, rows, self.query, self.offset, heads)[:2]

    def positive(self) -> np.ndarray:
        """(n,) whether the share is above 0."""
        estimates, errors = self.estimate(np.arange(len(self.column.blocks)))
        mask = estimates + errors > 0
        mask[mask] = self.at(np.flatnonzero(mask)) > 0
        return mask


#: Every item's share (n,) of its score, or the means to work it out.
Share = np.ndarray | Dot


@dataclass
class Ranking:
    """Some items of an index, with their scores."""

    #: (k,) rows of the index, best first.
    rows: np.ndarray
    scores: np.ndarray
    #: Each share (k,) of the scores.
    contributions: dict[str, np.ndarray]

    def take(self, places: np.ndarray | slice) -> "Ranking":
        shares = {name: values[places] for name, values in self.contributions.items()}
        return Ranking(self.rows[places], self.scores[places], shares)


@dataclass
class Fused:
    """One query's score for every item, as a sum of shares: one for each feature, and perhaps one for the class."""

    #: The weight that each share was given. They add up to 1.
    weights: dict[str, float]
    shares: dict[str, Share]
    #: (n,) the items that have anything in common with the query.
    matches: np.ndarray
    #: (m,) the classes that it favours, if any.
    classes: np.ndarray | None = None

    def rank(self, k: int, allowed: np.ndarray | None = None) -> Ranking:
        """The best `k` matches that are `allowed` (n,). Of equal scores, the earlier item comes first."""
        allowed = self.matches if allowed is None else self.matches & allowed
        k = min(k, len(self.matches))
        if any(isinstance(share, Dot) for share in self.shares.values()):
            rows = self._shortlist(k, allowed)
        else:
            rows = np.flatnonzero(allowed)
        found = self._score(rows)
        if len(rows) > k:
            kth_best = np.partition(found.scores, -k)[-k]
            found = found.take(np.flatnonzero(found.scores >= kth_best))
        return found.take(np.argsort(-found.scores, kind="stable")[:k])

    def _score(self, rows: np.ndarray) -> Ranking:
        shares = {
            name: (share.at(rows) if isinstance(share, Dot) else share[rows]).astype(float)
            for name, share in self.shares.items()
        }
        return Ranking(rows, sum(shares.values(), np.zeros(len(rows))), shares)

    def _shortlist(self, k: int, allowed: np.ndarray) -> np.ndarray:
        """Ascending rows, among which are all of the best `k`.

        The exact scores of any k items give a floor that every hit reaches. An item is dropped once even its
        highest possible score is below the floor: by the shares that are known, then by the first axes of the
        8-bit codes, which for principal components hold the most, and then by all of them.
        """
        dots = [share for share in self.shares.values() if isinstance(share, Dot)]
        known = self._known_scores(allowed)
        best_known = np.sort(kernels.largest(known, k))
        if len(best_known) < k:
            return best_known

        def lowest_score(rows: np.ndarray) -> float:
            scores = sum((dot.at(rows) for dot in dots), known[rows])
            return float(scores.min()) - _MARGIN

        floor = lowest_score(best_known)
        rows = np.flatnonzero(known >= floor - sum(dot.ceiling for dot in dots))
        for heads in (True, False):
            if len(rows) > 3 * k:
                estimates, errors = _estimate_scores(dots, known, rows, heads=heads)
                best_estimated = rows[np.sort(kernels.largest(estimates, k))]
                floor = max(floor, lowest_score(best_estimated))
                rows = rows[np.flatnonzero(estimates + errors >= floor)]
        return rows

    def _known_scores(self, allowed: np.ndarray) -> np.ndarray:
        """(n,) the sum of the shares that are already worked out, and minus infinity where not `allowed`."""
        arrays = [share for share in self.shares.values() if not isinstance(share, Dot)]
        known = reduce(np.add, arrays) if arrays else np.zeros(len(allowed), np.float32)
        if allowed.all():
            return known.astype(np.float32, copy=False)
        return np.where(allowed, known, np.float32(-np.inf))


def _estimate_scores(
    dots: list[Dot], known: np.ndarray, rows: np.ndarray, *, heads: bool
) -> tuple[np.ndarray, np.ndarray]:
    """(r,) the estimated scores of `rows`, and (r,) how much higher the true ones can be."""
    shares, errors = zip(*(dot.estimate(rows, heads=heads) for dot in dots), strict=True)
    return sum(shares, known[rows]), reduce(np.add, errors)


def normalised(weights: Mapping[str, float]) -> dict[str, float]:
    """The weights, scaled to add up to 1. If all are 0, they become equal."""
    total = sum(weights.values())
    return {name: float(weight / total) if total else 1 / len(weights) for name, weight in weights.items()}
