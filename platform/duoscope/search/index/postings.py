"""Which items have each stem, and how often: all that BM25 and TF-IDF need."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import starmap
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from duoscope.config.search import BlendSettings
from duoscope.features.text import inverse_frequency
from duoscope.search.index import kernels

#: A stem's relatives begin with all but its last two letters, and with at least five.
_SHORTEST_ROOT, _ENDING = 5, 2


class Postings:
    """`terms` has a row for each `term`, sorted, with the `rows` that have it and its `counts` there.

    `items` has each item's `length` in words, the `norm` of its TF-IDF vector, and whether its text is `present`.
    """

    def __init__(self, terms: pa.Table, items: pa.Table) -> None:
        self.terms, self.items = terms, items
        self._names, rows, counts = (_only_chunk(terms[name]) for name in ("term", "rows", "counts"))
        self._starts, self._rows, self._counts = (a.to_numpy() for a in (rows.offsets, rows.values, counts.values))
        _, ends, letters = self._names.buffers()
        self._ends, self._letters = (
            np.frombuffer(ends, np.int64)[: len(self._names) + 1],
            np.frombuffer(letters or b"", np.uint8),
        )
        self._lengths, self._norms = (_only_chunk(items[name]).to_numpy() for name in ("length", "norm"))
        self.present = _only_chunk(items["present"]).to_numpy().view(bool)

    @classmethod
    def of(cls, stems: Sequence[Counter[str]], present: np.ndarray) -> Self:
        """`stems` are those of the items that are `present` (n,)."""
        words = pa.array([term for counts in stems for term in counts], pa.large_string()).dictionary_encode()
        rows = np.repeat(np.flatnonzero(present), [len(counts) for counts in stems])
        counts = np.array([count for counts in stems for count in counts.values()], np.int32)
        matrix = sparse.csc_array((counts, (rows, words.indices.to_numpy())), (len(present), len(words.dictionary)))
        return cls._from_matrix(words.dictionary.to_pylist(), matrix, present)

    @classmethod
    def _from_matrix(cls, names: Sequence[str], counts: Any, present: np.ndarray) -> Self:
        """`counts` (n, terms) is sparse, by columns."""
        used = sorted(np.flatnonzero(np.diff(counts.indptr)).tolist(), key=names.__getitem__)
        counts = counts[:, np.array(used, int)].sorted_indices()
        frequencies, starts = np.diff(counts.indptr), pa.array(counts.indptr, pa.int64())
        counts.data = counts.data.clip(max=255)
        weights = (1 + np.log(counts.data)) * np.repeat(inverse_frequency(frequencies, present.sum()), frequencies)
        terms = {
            "term": pa.array([names[column] for column in used], pa.large_string()),
            "rows": pa.LargeListArray.from_arrays(starts, pa.array(counts.indices, pa.int32())),
            "counts": pa.LargeListArray.from_arrays(starts, pa.array(counts.data, pa.uint8())),
        }
        items = {
            "length": np.bincount(counts.indices, counts.data, len(present)).astype(np.float32),
            "norm": np.sqrt(np.bincount(counts.indices, weights**2, len(present))).astype(np.float32),
            "present": present.astype(np.uint8),
        }
        return cls(pa.table(terms), pa.table(items))

    def _matrix(self, names: Sequence[str]) -> Any:
        columns = {name: column for column, name in enumerate(names)}
        places = np.array([columns[name] for name in self._names.to_pylist()], np.int32)
        entries = (self._counts.astype(np.int32), (self._rows, np.repeat(places, np.diff(self._starts))))
        return sparse.csr_array(entries, (len(self.present), len(columns)))

    def where(self, keep: np.ndarray) -> Self:
        names = self._names.to_pylist()
        return self if keep.all() else self._from_matrix(names, self._matrix(names)[keep].tocsc(), self.present[keep])

    def then(self, others: Self) -> Self:
        names = sorted({*self._names.to_pylist(), *others._names.to_pylist()})
        counts = sparse.vstack([self._matrix(names), others._matrix(names)]).tocsc()
        return self._from_matrix(names, counts, np.r_[self.present, others.present])

    def blank(self, count: int) -> Self:
        """For items that have no text."""
        return self.of([], np.zeros(count, bool))

    @cached_property
    def _texts(self) -> int:
        return int(np.count_nonzero(self.present))

    @cached_property
    def _relative_lengths(self) -> np.ndarray:
        return self._lengths * np.float32(self._texts / max(self._lengths.sum(dtype=float), 1))

    def _postings_before(self, keys: Sequence[bytes]) -> np.ndarray:
        """By bisection of the mapped file: a dictionary would have to be built whenever the index is opened."""
        ends, letters = np.cumsum([0, *map(len, keys)]), np.frombuffer(b"".join(keys), np.uint8)
        return self._starts[kernels.bisect(self._letters, self._ends, letters, ends)]

    def cosine(self, stems: Mapping[str, float]) -> np.ndarray:
        """(n,) each item's TF-IDF vector against that of `stems`, up to a factor that all share."""
        scores = np.zeros(len(self.present), np.float32)
        spans = self._postings_before([term.encode() + end for term in stems for end in (b"", b"\0")]).reshape(-1, 2)
        for count, span in zip(stems.values(), starmap(slice, spans), strict=True):
            rows = self._rows[span]
            weight = (1 + np.log(count)) * inverse_frequency(len(rows), self._texts) ** 2
            scores[rows] += weight * (1 + np.log(self._counts[span], dtype=np.float32)) / self._norms[rows]
        return scores

    def bm25(self, stems: Mapping[str, float], settings: BlendSettings) -> np.ndarray:
        """(n,) Lucene's BM25, times k1 + 1. An item that lacks a stem gets part of the credit for a relative of it.

        The shorter the query, the smaller k1: a caption has the one word asked for or it has not, and its length
        should not outweigh the images and the class.
        """
        keys = []
        for term in stems:
            own = [term.encode(), term.encode() + b"\0"]
            root = term[: max(_SHORTEST_ROOT, len(term) - _ENDING)].encode()
            has_family = settings.related and len(term) >= _SHORTEST_ROOT and term.isalpha()
            keys += own + ([root, root + b"\xff"] if has_family else own)
        spans, k1 = self._postings_before(keys).reshape(-1, 4), settings.k1 * max(1 - max(len(stems), 1) ** -0.5, 0.04)
        lengths = self._relative_lengths
        return kernels.bm25(self._rows, self._counts, spans, lengths, self._texts, k1, settings.b, settings.related)


def _only_chunk(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
