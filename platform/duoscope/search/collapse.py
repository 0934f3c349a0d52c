"""Keeping only the best hit of each group, or of each set of near-duplicates."""

from collections.abc import Callable, Collection

import numpy as np

from duoscope.data.audit.appearance import ALIKE, DIMENSIONS, direction, measure_appearance
from duoscope.data.images.decode import open_frame
from duoscope.errors import DuoscopeError
from duoscope.search.index.index import Index
from duoscope.search.ranking.top_k import Ranking

#: Each hit is compared with every better one that was kept.
MOST_HITS = 1000
#: Where so few of the best items are different, the rest are not looked through.
_MOST_GROUPED = 100_000
_MOST_COMPARED = 4000


class _DistinctHits:
    """Is offered the hits from the best down, and takes those that repeat none that it has taken."""

    def __init__(self, index: Index, wanted: int, by: Collection[str]) -> None:
        self._index = index
        self._wanted = wanted
        self._by = by
        #: The places in the ranking of the hits taken.
        self.places: list[int] = []
        self._groups: set[str] = set()
        self._contents: set[str | bytes] = set()
        self._appearances = np.zeros((wanted, DIMENSIONS), np.float32)
        self._compared = 0

    @property
    def finished(self) -> bool:
        return len(self.places) == self._wanted or self._compared > _MOST_COMPARED

    def offer(self, place: int, row: int, group: str | None) -> None:
        if group in self._groups:
            return
        if "duplicates" in self._by and not self._take_if_new(row):
            return
        if group and "group" in self._by:
            self._groups.add(group)
        self.places.append(place)

    def _take_if_new(self, row: int) -> bool:
        """Note the item's content and appearance, unless it is a copy of a hit that was taken, or looks like one."""
        self._compared += 1
        if self._compared > _MOST_COMPARED:
            return False
        jpeg = self._index.thumbnail(row)
        content = jpeg or self._index.items.take(np.array([row])).texts[0]
        if content in self._contents:
            return False
        if jpeg:
            taken = len(self.places)
            appearance = direction(measure_appearance(open_frame(jpeg))).astype(np.float32)
            if (self._appearances[:taken] @ appearance > ALIKE).any():
                return False
            self._appearances[taken] = appearance
        self._contents.add(content)
        return True


def collapsed(rank: Callable[[int], Ranking], index: Index, k: int, by: Collection[str]) -> Ranking:
    """Return the first `k` hits that repeat no better one.

    Args:
        rank: Gives the best so many hits. It is asked for more until there are enough.
        by: `group`, `duplicates`, or both.
    """
    if k > MOST_HITS + 1:
        raise DuoscopeError(f"A collapsed search reaches {MOST_HITS:,} hits at most. Lower k or the offset.")
    hits = _DistinctHits(index, k, by)
    start = 0
    depth = 2 * k
    while True:
        ranking = rank(depth)
        rows = ranking.rows[start:]
        groups = index.items.table["group"].take(rows).to_pylist()
        for place, (row, group) in enumerate(zip(rows.tolist(), groups, strict=True), start):
            hits.offer(place, row, group)
            if hits.finished:
                break
        no_more = len(ranking.rows) < depth or depth >= _MOST_GROUPED
        if hits.finished or no_more:
            return ranking.take(np.array(hits.places, int))
        start = depth
        depth = min(4 * depth, _MOST_GROUPED)
