"""The best k items by a sum of shares: exactly, yet reading few vectors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from duoscope.search.column import Column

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
        return max(float(np.linalg.norm(self.query)) * self.column.longest + self.offset, 0)

    def at(self, rows: np.ndarray, *, exact: bool = True) -> np.ndarray:
        return self.column.dots(self.query.astype(np.float32), self.offset, rows, exact=exact)

    def positive(self) -> np.ndarray:
        """(n,) whether the share is above 0."""
        mask = self.at(np.arange(len(self.column.blocks)), exact=False) > 0
        mask[mask] = self.at(np.flatnonzero(mask)) > 0
        return mask


#: Every item's share (n,) of its score, or the means to work it out.
Share = np.ndarray | Dot


@dataclass
class Ranking:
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
    """A fusion's view of one query."""

    #: They add up to 1.
    weights: dict[str, float]
    shares: dict[str, Share]
    #: (n,) the items that have anything in common with the query.
    matches: np.ndarray
    #: (m,) the classes that it favours, if any.
    classes: np.ndarray | None = None

    def rank(self, k: int, allowed: np.ndarray | None = None) -> Ranking:
        """The best `k` matches that are `allowed` (n,). Of equal scores, the earlier item comes first."""
        allowed, k = self.matches if allowed is None else self.matches & allowed, min(k, len(self.matches))
        if any(isinstance(share, Dot) for share in self.shares.values()):
            rows = self._shortlist(k, allowed)
        else:
            rows = np.flatnonzero(allowed)
        found = self._score(rows)
        if len(rows) > k:
            found = found.take(np.flatnonzero(found.scores >= np.partition(found.scores, -k)[-k]))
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
        highest possible score is below the floor: first by the shares that are known, then by the 8-bit codes.
        """
        from duoscope.search.scan import largest

        def floor(rows: np.ndarray) -> float:
            return float(self._score(np.sort(rows)).scores.min()) - _MARGIN

        dots = [share for share in self.shares.values() if isinstance(share, Dot)]
        highest = np.zeros(len(allowed), np.float32)
        for share in self.shares.values():
            if not isinstance(share, Dot):
                highest += share
        if not allowed.all():
            np.putmask(highest, ~allowed, -np.inf)
        if len(first := largest(highest, k)) < k:
            return np.sort(first)
        least = floor(first)
        rows = np.flatnonzero(highest >= least - sum(dot.ceiling for dot in dots))
        highest = highest[rows]
        for dot in dots:
            highest += dot.at(rows, exact=False)
        return rows[highest >= max(least, floor(rows[largest(highest, k)]))]


def normalised(weights: Mapping[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {name: float(weight / total) if total else 1 / len(weights) for name, weight in weights.items()}
