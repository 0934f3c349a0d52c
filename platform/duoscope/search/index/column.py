"""One feature's vectors for every item: exact, and in 8 bits for a quick first look."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Scorer
from duoscope.search.index.blocks import Blocks
from duoscope.search.index.kernels import FIELDS, HEAD

_ANCHORS = 256


class Column:
    """One feature's vectors, in blocks. Each block has `vector` and `present`.

    Where the similarity is a dot product, a block also has what `kernels.estimates` reads:

    - `code` (int8) and `step`, whose product is the vector but for a remainder of length `error`;
    - `head`, the code's first axes;
    - `length` and `tail`, the lengths of the vector and of its axes after the head.
    """

    def __init__(self, feature: Callable[[], Feature], blocks: Blocks) -> None:
        self._feature = feature
        self.blocks = blocks
        # Each is worked out once for a block, by the block's number.
        self._arrays = cache(self._map_block)
        self._scorer = cache(self._make_scorer)
        #: The arrays whose addresses have been given out. Two threads may each have mapped a block.
        self._pinned: list[dict[str, np.ndarray]] = []

    @classmethod
    def of(cls, feature: Feature, vectors: np.ndarray, present: np.ndarray) -> Self:
        """Index `vectors` (n, d), of which those that are `present` (n,) count."""

        def block(rows: slice) -> pa.Table:
            columns = {"vector": vectors[rows], "present": present[rows].astype(np.uint8)}
            if feature.by_dot_product:
                columns |= _quantise(vectors[rows])
            return pa.table({name: _as_arrow(values) for name, values in columns.items()})

        return cls(lambda: feature, Blocks.of(len(present), block))

    @property
    def feature(self) -> Feature:
        return self._feature()

    def where(self, keep: np.ndarray) -> Self:
        """Return the column of the items to `keep` (n,)."""
        return type(self)(self._feature, self.blocks.where(keep))

    def then(self, others: Self) -> Self:
        """Return the column of these items followed by the others."""
        return type(self)(self._feature, self.blocks.then(others.blocks))

    def blank(self, count: int) -> Self:
        """Return a column like this one, for items that all lack the feature's part."""
        like = self._arrays(0)["vector"]
        return self.of(self.feature, np.zeros((count, like.shape[1]), like.dtype), np.zeros(count, bool))

    def _map_block(self, number: int) -> dict[str, np.ndarray]:
        table = self.blocks.blocks[number].table
        return {name: _as_numpy(table[name].chunk(0)) for name in table.column_names}

    def _make_scorer(self, number: int) -> Scorer:
        return self.feature.scorer(self._arrays(number)["vector"])

    def _whole(self, name: str) -> np.ndarray:
        return np.concatenate([self._arrays(number)[name] for number in range(len(self.blocks.blocks))])

    @cached_property
    def present(self) -> np.ndarray:
        """(n,) True where the item has a vector."""
        return self._whole("present").view(bool)

    @cached_property
    def longest(self) -> float:
        """The greatest length of any vector."""
        return float(self._whole("length").max())

    @cached_property
    def anchors(self) -> np.ndarray:
        """The vectors of some items from all over the collection, which show what an unremarkable similarity is."""
        rows = np.flatnonzero(self.present)
        stride = max(math.ceil(len(rows) / _ANCHORS), 1)
        return self.vectors(rows[::stride])

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """Return (r, d) the vectors of `rows`, which may be in any order."""
        first = self._arrays(0)["vector"]
        order = np.argsort(rows)
        found = np.empty((len(rows), first.shape[1]), first.dtype)
        for number, span, within in self.blocks.locate(rows[order]):
            found[order[span]] = self._arrays(number)["vector"][within]
        return found

    def similarities(self, queries: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(n,) the sum of every item's similarities to `queries` (q, d), with `weights` (q,)."""
        parts = [weights[:, None] * self._scorer(number)(queries) for number in range(len(self.blocks.blocks))]
        return np.concatenate([part.sum(axis=0, dtype=np.float32) for part in parts])

    @cached_property
    def scanned(self) -> tuple[np.ndarray, np.ndarray]:
        """The blocks as the kernels take them: (blocks, fields) their arrays' addresses, and their first rows."""
        arrays = [self._arrays(number) for number in range(len(self.blocks.blocks))]
        self._check_layout(arrays)
        self._pinned += arrays
        addresses = [[block[name].ctypes.data for name in FIELDS] for block in arrays]
        return np.array(addresses, np.int64), self.blocks.starts

    def _check_layout(self, arrays: list[dict[str, np.ndarray]]) -> None:
        """The kernels read by address and check nothing, so a block of another shape must never reach them."""
        expected = _quantise(self.anchors[:0]) | {"present": np.zeros(0, np.uint8)}
        for found, block in zip(arrays, self.blocks.blocks, strict=True):
            for name in FIELDS:
                shape = (block.rows, *expected[name].shape[1:])
                if found[name].dtype != expected[name].dtype or found[name].shape != shape:
                    raise DuoscopeError(
                        "A block of the index is not what its layout says. Build or copy the model again."
                    )

    @cached_property
    def usual(self) -> np.ndarray:
        """What stands for the collection in a mean of similarities. For dot products, one mean vector does."""
        return self.anchors.mean(axis=0, keepdims=True) if self.feature.by_dot_product else self.anchors


def _quantise(vectors: np.ndarray) -> dict[str, np.ndarray]:
    """Round each row to 8 bits on a scale of its own, so that a block does not depend on the rest of its index."""
    vectors = vectors.astype(np.float32, copy=False)
    step = np.maximum(np.abs(vectors).max(axis=1), 1e-20) / 127
    rounded = np.rint(vectors / step[:, None])
    # The kernels multiply `HEAD` axes at a time.
    code = np.pad(rounded.astype(np.int8), [(0, 0), (0, -vectors.shape[1] % HEAD)])
    return {
        "vector": vectors,
        "code": code,
        "head": code[:, :HEAD],
        "step": step,
        "error": np.linalg.norm(vectors - rounded * step[:, None], axis=1),
        "tail": np.linalg.norm(vectors[:, HEAD:], axis=1),
        "length": np.linalg.norm(vectors, axis=1),
    }


def _as_arrow(values: np.ndarray) -> pa.Array:
    flat = pa.array(values.ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _as_numpy(values: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(values.type):
        return values.flatten().to_numpy().reshape(len(values), -1)
    return values.to_numpy()
