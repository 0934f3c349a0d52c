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
#: Where so few of the best are different, the rest are not looked through.
_MOST_GROUPED, _MOST_COMPARED = 100_000, 4000


def collapsed(rank: Callable[[int], Ranking], index: Index, k: int, by: Collection[str]) -> Ranking:
    """The first `k` hits that repeat no better one. `rank` gives the best so many."""
    if k > MOST_HITS + 1:
        raise DuoscopeError(f"A collapsed search reaches {MOST_HITS:,} hits at most. Lower k or the offset.")
    kept: list[int] = []
    seen: set[tuple[str, str | bytes]] = set()
    appearances = np.zeros((k, DIMENSIONS), np.float32)
    start, depth, compared = 0, 2 * k, 0
    while True:
        ranking = rank(depth)
        for place, group in enumerate(index.items.table["group"].take(ranking.rows[start:]).to_pylist(), start):
            keys: set[tuple[str, str | bytes]] = {("group", group)} if "group" in by and group else set()
            if not seen.isdisjoint(keys):
                continue
            if "duplicates" in by:
                if (compared := compared + 1) > _MOST_COMPARED:
                    break
                jpeg = index.thumbnail(int(ranking.rows[place]))
                keys.add(("content", jpeg or index.items.take(ranking.rows[place : place + 1]).texts[0]))
                appearances[len(kept)] = direction(measure_appearance(open_frame(jpeg))) if jpeg else 0
                if not seen.isdisjoint(keys) or (appearances[: len(kept)] @ appearances[len(kept)] > ALIKE).any():
                    continue
            seen |= keys
            kept.append(place)
            if len(kept) == k:
                break
        if len(kept) == k or len(ranking.rows) < depth or depth >= _MOST_GROUPED or compared > _MOST_COMPARED:
            return ranking.take(np.array(kept, int))
        start, depth = depth, min(4 * depth, _MOST_GROUPED)
