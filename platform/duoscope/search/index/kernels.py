"""The compiled loops of a search. Each row is summed in the same order, so equal items get equal scores.

One call covers all of a column's blocks. They are passed as `addresses` (blocks, fields), where their arrays are in
memory, and `starts` (blocks + 1,), the first row of each. Unsigned indices spare Numba its test for negative ones.
"""

import numpy as np
from numba import carray, njit

from duoscope.search.index.intrinsics import LANES, as_pointer, integer_dot, prefetch

#: The arrays of a block, in the order of their addresses.
FIELDS = ("vector", "present", "code", "step", "error", "head", "tail")
_VECTOR, _PRESENT, _CODE, _STEP, _ERROR, _HEAD, _TAIL = range(len(FIELDS))
#: The first axes of a code, which are also stored apart for the roughest estimate.
HEAD = LANES
#: Rows are fetched this many ahead, since the processor cannot guess which come next.
_AHEAD = 12

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


@_compiled
def dots(addresses: np.ndarray, starts: np.ndarray, rows: np.ndarray, query: np.ndarray, offset: float) -> np.ndarray:
    """Return (r,) vector . `query` + `offset` for ascending `rows`, or 0 for a row without a vector."""
    scores = np.zeros(len(rows), np.float32)
    edges = np.searchsorted(rows, starts)
    for block in range(len(addresses)):
        first = starts[block]
        count = starts[block + 1] - first
        vectors = carray(as_pointer(addresses[block, _VECTOR]), (count, len(query)), np.float32)
        present = carray(as_pointer(addresses[block, _PRESENT]), count, np.uint8)
        for place in range(edges[block], edges[block + 1]):
            row = rows[place] - first
            vector = vectors[row]
            total = np.float32(0)
            for axis in range(len(query)):
                total += vector[axis] * query[axis]
            if present[row]:
                scores[place] = total + offset
    return scores


@_compiled
def estimates(
    addresses: np.ndarray, starts: np.ndarray, rows: np.ndarray, query: np.ndarray, offset: float, heads: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Estimate `dots` from the 8-bit codes, or with `heads`, from only their first axes.

    Returns:
        (r,) the estimates; (r,) how much more each true value can be; and the query in 16 bits, which is returned
        only so that it is not freed while it is read by address.
    """
    width = HEAD if heads else (len(query) + HEAD - 1) // HEAD * HEAD
    read = np.zeros(width, np.float32)
    read[: len(query)] = query[:width]
    read_length = np.float32(np.sqrt((read**2).sum()))
    unread_length = np.float32(np.sqrt((query[width:] ** 2).sum()))
    query_step = np.float32(max(np.abs(read).max(), 1e-20) / 32767)
    query_code = np.rint(read / query_step).astype(np.int16)
    query_error = np.float32(127 * np.abs(read - query_code * query_step).sum())
    shift = np.float32(offset)

    scores = np.zeros(len(rows), np.float32)
    margins = np.zeros(len(rows), np.float32)
    edges = np.searchsorted(rows, starts)
    for block in range(len(addresses)):
        first = starts[block]
        count = starts[block + 1] - first
        end = edges[block + 1]
        codes = addresses[block, _HEAD if heads else _CODE]
        weights = np.int64(query_code.ctypes.data)
        present = carray(as_pointer(addresses[block, _PRESENT]), count, np.uint8)
        steps = carray(as_pointer(addresses[block, _STEP]), count, np.float32)
        errors = carray(as_pointer(addresses[block, _ERROR]), count, np.float32)
        tails = carray(as_pointer(addresses[block, _TAIL]), count, np.float32)
        for place in range(edges[block], end):
            at = np.uint64(place)
            row = rows[at] - first
            coming = rows[np.uint64(min(place + _AHEAD, end - 1))] - first
            total = 0
            for axis in range(0, width, HEAD):
                prefetch(codes + coming * width + axis)
                total += integer_dot(codes + row * width + axis, weights + 2 * axis)
            item = np.uint64(row)
            if present[item]:
                scores[at] = steps[item] * query_step * np.float32(total) + shift
                # What rounding the query lost; and by Cauchy-Schwarz, what rounding the item lost and the unread axes.
                margins[at] = steps[item] * query_error + errors[item] * read_length + tails[item] * unread_length
    return scores, margins, query_code


@_compiled
def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the `count` largest values, in one pass that seldom has to touch its min-heap."""
    heap = np.full(count, -np.inf, np.float32)
    places = np.full(count, -1, np.int64)
    least = heap[0]
    for place in range(len(values)):
        value = values[place]
        if value > least:
            # It takes the root's place, and sinks below each smaller child.
            node = 0
            child = 1
            while child < count:
                if child + 1 < count and heap[child + 1] < heap[child]:
                    child += 1
                if heap[child] >= value:
                    break
                heap[node] = heap[child]
                places[node] = places[child]
                node = child
                child = 2 * child + 1
            heap[node] = value
            places[node] = place
            least = heap[0]
    return places[places >= 0]


@_compiled
def bisect(letters: np.ndarray, offsets: np.ndarray, keys: np.ndarray, key_offsets: np.ndarray) -> np.ndarray:
    """Return where each key would go among sorted terms. Both are bytes end to end, with the offsets between them."""
    places = np.empty(len(key_offsets) - 1, np.int64)
    for number in range(len(places)):
        key = keys[key_offsets[number] : key_offsets[number + 1]]
        low = 0
        high = len(offsets) - 1
        while low < high:
            middle = (low + high) // 2
            term = letters[offsets[middle] : offsets[middle + 1]]
            same = 0
            while same < len(term) and same < len(key) and term[same] == key[same]:
                same += 1
            term_is_before = same < len(key) and (same == len(term) or term[same] < key[same])
            if term_is_before:
                low = middle + 1
            else:
                high = middle
        places[number] = low
    return places


@_compiled
def bm25(
    rows: np.ndarray,
    counts: np.ndarray,
    spans: np.ndarray,
    lengths: np.ndarray,
    texts: int,
    k1: float,
    b: float,
    related: float,
) -> np.ndarray:
    """Return (n,) each item's BM25 score.

    Args:
        rows: (postings,) the item of each posting.
        counts: (postings,) how often it has the posting's term.
        spans: (terms, 4) where each query term's postings start and stop, and then those of its whole family.
        lengths: (n,) each text's length over the mean length.
        texts: How many items have a text.
        related: The share of the credit that a relative of a term earns.
    """
    scores = np.zeros(len(lengths), np.float32)
    # For each item, 1 + the last term that it has had credit for.
    credited = np.zeros(len(lengths), np.uint16)
    fixed = np.float32(k1 * (1 - b))
    scaled = np.float32(k1 * b)
    for term in range(len(spans)):
        start, stop, family_start, family_stop = spans[term]
        relatives = rows[family_start:family_stop]
        frequency = stop - start if stop > start else len(np.unique(relatives))
        idf = np.float32((k1 + 1) * np.log1p((texts - frequency + 0.5) / (frequency + 0.5)))
        for posting in range(start, stop):
            row = np.uint32(rows[posting])
            count = np.float32(counts[posting])
            scores[row] += idf * count / (count + fixed + scaled * lengths[row])
            credited[row] = term + 1
        if len(relatives) > stop - start:
            for relative in relatives:
                row = np.uint32(relative)
                if credited[row] != np.uint16(term + 1):
                    scores[row] += idf * np.float32(related) / (np.float32(1) + fixed + scaled * lengths[row])
                    credited[row] = term + 1
    return scores
