"""One feature's vectors for every item: exact, and in 8 bits for a quick first look."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Scorer
from duoscope.search.index.blocks import Blocks
from duoscope.search.index.kernels import HEAD

FIELDS = ("vector", "present", "code", "step", "error", "head", "tail")
_ANCHORS = 256


class Column:
    """Each block has `vector` and `present`. Where the similarity is a dot product, it also has `step` * `code`,
    which is the vector but for a remainder of length `error`; the code's `head`; and the lengths of the vector
    (`length`) and of the rest of it after the head (`tail`).
    """

    def __init__(self, feature: Callable[[], Feature], blocks: Blocks) -> None:
        self._feature, self.blocks = feature, blocks
        self._arrays, self._scorer = cache(self._map), cache(self._prepare)
        self._pinned: list[dict[str, np.ndarray]] = []

    @classmethod
    def of(cls, feature: Feature, vectors: np.ndarray, present: np.ndarray) -> Self:
        def block(rows: slice) -> pa.Table:
            columns = {"vector": vectors[rows], "present": present[rows].astype(np.uint8)}
            columns |= _quantise(vectors[rows]) if feature.by_dot_product else {}
            return pa.table({name: _as_arrow(values) for name, values in columns.items()})

        return cls(lambda: feature, Blocks.of(len(present), block))

    @property
    def feature(self) -> Feature:
        return self._feature()

    def where(self, keep: np.ndarray) -> Self:
        return type(self)(self._feature, self.blocks.where(keep))

    def then(self, others: Self) -> Self:
        return type(self)(self._feature, self.blocks.then(others.blocks))

    def blank(self, count: int) -> Self:
        """For items that all lack the feature's part."""
        like = self._arrays(0)["vector"]
        return self.of(self.feature, np.zeros((count, like.shape[1]), like.dtype), np.zeros(count, bool))

    def _map(self, number: int) -> dict[str, np.ndarray]:
        table = self.blocks.blocks[number].table
        return {name: _as_numpy(table[name].chunk(0)) for name in table.column_names}

    def _prepare(self, number: int) -> Scorer:
        return self.feature.scorer(self._arrays(number)["vector"])

    def _whole(self, name: str) -> np.ndarray:
        return np.concatenate([self._arrays(number)[name] for number in range(len(self.blocks.blocks))])

    @cached_property
    def present(self) -> np.ndarray:
        return self._whole("present").view(bool)

    @cached_property
    def longest(self) -> float:
        return float(self._whole("length").max())

    @cached_property
    def anchors(self) -> np.ndarray:
        """The vectors of some items from all over the collection, which show what an unremarkable similarity is."""
        rows = np.flatnonzero(self.present)
        return self.vectors(rows[:: -(-len(rows) // _ANCHORS) or 1])

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """(r, d) for rows in any order."""
        first, order = self._arrays(0)["vector"], np.argsort(rows)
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
        """The blocks as `scan` takes them. The arrays at those addresses live as long as this column."""
        arrays = list(map(self._arrays, range(len(self.blocks.blocks))))
        like = _quantise(self.anchors[:0]) | {"present": np.zeros(0, np.uint8)}
        for block, stored in zip(arrays, self.blocks.blocks, strict=True):  # the scan itself checks nothing
            if any(
                (block[n].dtype, block[n].shape) != (like[n].dtype, (stored.rows, *like[n].shape[1:])) for n in FIELDS
            ):
                raise DuoscopeError("A block of the index is not what its layout says. Build or copy the model again.")
        self._pinned += arrays
        addresses = [[block[name].ctypes.data for name in FIELDS] for block in arrays]
        return np.array(addresses, np.int64), self.blocks.starts

    @cached_property
    def usual(self) -> np.ndarray:
        """What stands for the collection in a mean of similarities. For dot products, one mean vector does."""
        return self.anchors.mean(axis=0, keepdims=True) if self.feature.by_dot_product else self.anchors


def _quantise(vectors: np.ndarray) -> dict[str, np.ndarray]:
    """Each row by itself, so that a block does not depend on the rest of its collection."""
    vectors = vectors.astype(np.float32, copy=False)
    step = np.maximum(np.abs(vectors).max(axis=1), 1e-20) / 127
    code = np.rint(vectors / step[:, None])
    parts = {"error": vectors - code * step[:, None], "tail": vectors[:, HEAD:], "length": vectors}
    code = np.pad(code.astype(np.int8), [(0, 0), (0, -vectors.shape[1] % HEAD)])
    lengths = {name: np.linalg.norm(rows, axis=1) for name, rows in parts.items()}
    return {"vector": vectors, "code": code, "head": code[:, :HEAD], "step": step, **lengths}


def _as_arrow(values: np.ndarray) -> pa.Array:
    flat = pa.array(values.ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _as_numpy(values: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(values.type):
        return values.flatten().to_numpy().reshape(len(values), -1)
    return values.to_numpy()
