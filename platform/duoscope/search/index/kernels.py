"""The compiled loops of a search. Each row is summed in the same order, so equal items get equal scores.

A column's blocks are passed as `places` (blocks, fields), the addresses of their arrays: one call then covers them all.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, njit, types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

#: In the order of `column.FIELDS`.
_VECTOR, _PRESENT, _CODE, _STEP, _ERROR, _HEAD, _TAIL = range(7)
#: The axes of a code that are also kept apart: one cache line.
HEAD = 64
#: Rows are fetched this many ahead, since the processor cannot guess which come next.
_AHEAD = 12

_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


@intrinsic
def _pointer(typing: Any, address: Any) -> Any:
    return types.voidptr(types.int64), lambda _, builder, __, given: builder.inttoptr(
        given[0], ir.PointerType(ir.IntType(8))
    )


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        pointer, flag = ir.PointerType(ir.IntType(8)), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        builder.call(function, [builder.inttoptr(given[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(types.int64), generate


@intrinsic
def _products(typing: Any, codes: Any, weights: Any) -> Any:
    """The dot product of `HEAD` 8-bit codes and 16-bit weights. Left to itself, the compiler takes twice as long."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        wide, factors = ir.VectorType(ir.IntType(32), HEAD), []
        for address, bits in zip(given, (8, 16), strict=True):
            kind = ir.VectorType(ir.IntType(bits), HEAD)
            factors.append(builder.sext(builder.load(builder.inttoptr(address, ir.PointerType(kind)), align=1), wide))
        name, shape = f"llvm.vector.reduce.add.v{HEAD}i32", ir.FunctionType(ir.IntType(32), [wide])
        return builder.call(get_or_insert_function(builder.module, shape, name), [builder.mul(*factors)])

    return types.int32(types.int64, types.int64), generate


@_compiled
def dots(places: Any, starts: Any, rows: Any, query: Any, offset: float) -> Any:
    """vector . `query` + `offset` for ascending `rows`, or 0 for a row without a vector."""
    found, edges = np.zeros(len(rows), np.float32), np.searchsorted(rows, starts)
    for block in range(len(places)):
        first, count = starts[block], starts[block + 1] - starts[block]
        vectors = carray(_pointer(places[block, _VECTOR]), (count, len(query)), np.float32)
        present = carray(_pointer(places[block, _PRESENT]), count, np.uint8)
        for place in range(edges[block], edges[block + 1]):
            vector, total = vectors[rows[place] - first], np.float32(0)
            for axis in range(len(query)):
                total += vector[axis] * query[axis]
            if present[rows[place] - first]:
                found[place] = total + offset
    return found


@_compiled
def estimates(places: Any, starts: Any, rows: Any, query: Any, offset: float, heads: bool) -> Any:
    """What `dots` is about, by the 8-bit codes or only their `heads`, and how much more it can be at most.

    Cauchy-Schwarz bounds both what the roundings lost and what the other axes hold.
    """
    width = HEAD if heads else (len(query) + HEAD - 1) // HEAD * HEAD
    seen = np.zeros(width, np.float32)
    seen[: len(query)] = query[:width]
    length, unseen = np.float32(np.sqrt((seen**2).sum())), np.float32(np.sqrt((query[width:] ** 2).sum()))
    unit = np.float32(max(np.abs(seen).max(), 1e-20) / 32767)
    whole = np.rint(seen / unit).astype(np.int16)
    lost, shift = np.float32(127 * np.abs(seen - whole * unit).sum()), np.float32(offset)
    about, more, edges = np.zeros(len(rows), np.float32), np.zeros(len(rows), np.float32), np.searchsorted(rows, starts)
    for block in range(len(places)):
        first, count, end = starts[block], starts[block + 1] - starts[block], edges[block + 1]
        codes, weights = places[block, _HEAD if heads else _CODE], np.int64(whole.ctypes.data)
        present = carray(_pointer(places[block, _PRESENT]), count, np.uint8)
        steps = carray(_pointer(places[block, _STEP]), count, np.float32)
        errors = carray(_pointer(places[block, _ERROR]), count, np.float32)
        tails = carray(_pointer(places[block, _TAIL]), count, np.float32)
        for place in range(edges[block], end):
            at, total = np.uint64(place), 0
            row, coming = rows[at] - first, rows[np.uint64(min(place + _AHEAD, end - 1))] - first
            for axis in range(0, width, HEAD):
                _prefetch(codes + coming * width + axis)
                total += _products(codes + row * width + axis, weights + 2 * axis)
            own = np.uint64(row)
            if present[own]:
                about[at] = steps[own] * unit * np.float32(total) + shift
                more[at] = steps[own] * lost + errors[own] * length + tails[own] * unseen
    return about, more, whole  # returning it keeps it from being freed while it is read by address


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


@_compiled
def bisect(letters: Any, ends: Any, keys: Any, key_ends: Any) -> Any:
    """Where each key would go among sorted strings. Both are bytes, with the offsets at which they begin and end."""
    found = np.empty(len(key_ends) - 1, np.int64)
    for number in range(len(found)):
        key, low, high = keys[key_ends[number] : key_ends[number + 1]], 0, len(ends) - 1
        while low < high:
            middle = (low + high) // 2
            term, same = letters[ends[middle] : ends[middle + 1]], 0
            while same < len(term) and same < len(key) and term[same] == key[same]:
                same += 1
            if same < len(key) and (same == len(term) or term[same] < key[same]):
                low = middle + 1
            else:
                high = middle
        found[number] = low
    return found


@_compiled
def bm25(rows: Any, counts: Any, spans: Any, lengths: Any, texts: int, k1: float, b: float, related: float) -> Any:
    """`spans` (terms, 4) are each term's postings, and then its whole family's. `lengths` are relative to the mean."""
    scores, credited = np.zeros(len(lengths), np.float32), np.zeros(len(lengths), np.uint16)
    fixed, scaled = np.float32(k1 * (1 - b)), np.float32(k1 * b)
    for term in range(len(spans)):
        start, stop, family_start, family_stop = spans[term]
        relatives = rows[family_start:family_stop]
        frequency = stop - start if stop > start else len(np.unique(relatives))
        idf = np.float32((k1 + 1) * np.log1p((texts - frequency + 0.5) / (frequency + 0.5)))
        for posting in range(start, stop):
            row, count = np.uint32(rows[posting]), np.float32(counts[posting])
            scores[row] += idf * count / (count + fixed + scaled * lengths[row])
            credited[row] = term + 1
        if len(relatives) > stop - start:
            for relative in relatives:
                row = np.uint32(relative)
                if credited[row] != np.uint16(term + 1):
                    scores[row] += idf * np.float32(related) / (np.float32(1) + fixed + scaled * lengths[row])
                    credited[row] = term + 1
    return scores
