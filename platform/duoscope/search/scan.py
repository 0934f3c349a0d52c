"""The compiled loops of a search. Each row is summed in the same order, so equal items get equal scores."""

from typing import Any

import numpy as np
from numba import njit

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})


@_compiled
def dots(vectors: Any, present: Any, rows: Any, query: Any, offset: float, out: Any) -> None:
    for place, row in enumerate(rows):
        vector, total = vectors[row], np.float32(0)
        for axis in range(len(query)):
            total += vector[axis] * query[axis]
        out[place] = total + offset if present[row] else 0


@_compiled
def bounds(codes: Any, steps: Any, errors: Any, present: Any, rows: Any, query: Any, offset: float, out: Any) -> None:
    """What `dots` can be at most, from the 8-bit codes. Cauchy-Schwarz bounds what the roundings lost."""
    length = np.sqrt((query * query).sum())
    # 12 bits leave room to add up 8,000 products in 32.
    unit = max(np.abs(query).max(), 1e-20) / 2047 * max(1, len(query) / 8000)
    whole = np.rint(query / unit).astype(np.int16)
    lost = 127 * np.abs(query - whole * unit).sum()
    for place, row in enumerate(rows):
        code, total = codes[row], np.int32(0)
        for axis in range(len(whole)):
            total = np.int32(total + np.int32(code[axis]) * np.int32(whole[axis]))
        out[place] = steps[row] * (total * unit + lost) + errors[row] * length + offset if present[row] else 0


@_compiled
def largest(values: Any, count: int) -> Any:
    """The places of the `count` largest values. One pass, which seldom has to touch the heap."""
    heap, places = np.full(count, -np.inf, np.float32), np.full(count, -1, np.int64)
    least = heap[0]
    for place in range(len(values)):
        value = values[place]
        if value > least:
            node, child = 0, 1
            while child < count:
                if child + 1 < count and heap[child + 1] < heap[child]:
                    child += 1
                if heap[child] >= value:
                    break
                heap[node], places[node] = heap[child], places[child]
                node, child = child, 2 * child + 1
            heap[node], places[node] = value, place
            least = heap[0]
    return places[places >= 0]
