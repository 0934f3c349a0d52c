"""Which items have each stem, and how often: all that BM25 and TF-IDF need."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from duoscope.config.search import BlendSettings
from duoscope.features.text import inverse_frequency
from duoscope.search.index import kernels

#: A stem's relatives begin with all but its last two letters, and with at least five.
_SHORTEST_ROOT = 5
_ENDING = 2
#: Counts are stored in a byte.
_HIGHEST_COUNT = 255


class Postings:
    """An inverted index of the items' texts.

    `terms` has a row for each `term`, sorted, with the `rows` that have it and its `counts` there.
    `items` has each item's `length` in words, the `norm` of its TF-IDF vector, and whether its text is `present`.
    """

    def __init__(self, terms: pa.Table, items: pa.Table) -> None:
        self.terms = terms
        self.items = items

        # All terms' postings lie end to end. Term t's are from `_starts[t]` to `_starts[t + 1]`.
        rows = _only_chunk(terms["rows"])
        self._starts = rows.offsets.to_numpy()
        self._rows = rows.values.to_numpy()
        self._counts = _only_chunk(terms["counts"]).values.to_numpy()

        # So do their letters, in UTF-8.
        self._names = _only_chunk(terms["term"])
        _, offsets, letters = self._names.buffers()
        self._letter_offsets = np.frombuffer(offsets, np.int64)[: len(self._names) + 1]
        self._letters = np.frombuffer(letters or b"", np.uint8)

        self._lengths = _only_chunk(items["length"]).to_numpy()
        self._norms = _only_chunk(items["norm"]).to_numpy()
        self.present = _only_chunk(items["present"]).to_numpy().view(bool)

    @classmethod
    def of(cls, stems: Sequence[Counter[str]], present: np.ndarray) -> Self:
        """Index the `stems` of the items that are `present` (n,)."""
        words = pa.array(list(chain.from_iterable(stems)), pa.large_string()).dictionary_encode()
        rows = np.repeat(np.flatnonzero(present), [len(text) for text in stems])
        counts = np.fromiter(chain.from_iterable(text.values() for text in stems), np.int32)
        shape = len(present), len(words.dictionary)
        matrix = sparse.csc_array((counts, (rows, words.indices.to_numpy())), shape)
        return cls._from_matrix(words.dictionary.to_pylist(), matrix, present)

    @classmethod
    def _from_matrix(cls, names: Sequence[str], matrix: sparse.csc_array, present: np.ndarray) -> Self:
        """Index a matrix (n, terms) of counts. The terms that no item has are dropped."""
        used = np.flatnonzero(np.diff(matrix.indptr)).tolist()
        used.sort(key=names.__getitem__)
        matrix = matrix[:, np.array(used, int)].sorted_indices()
        rows = matrix.indices
        counts = matrix.data.clip(max=_HIGHEST_COUNT)

        starts = pa.array(matrix.indptr, pa.int64())
        terms = {
            "term": pa.array([names[column] for column in used], pa.large_string()),
            "rows": pa.LargeListArray.from_arrays(starts, pa.array(rows, pa.int32())),
            "counts": pa.LargeListArray.from_arrays(starts, pa.array(counts, pa.uint8())),
        }
        frequencies = np.diff(matrix.indptr)
        weights = (1 + np.log(counts)) * np.repeat(inverse_frequency(frequencies, present.sum()), frequencies)
        items = {
            "length": np.bincount(rows, counts, len(present)).astype(np.float32),
            "norm": np.sqrt(np.bincount(rows, weights**2, len(present))).astype(np.float32),
            "present": present.astype(np.uint8),
        }
        return cls(pa.table(terms), pa.table(items))

    def _matrix(self, names: Sequence[str]) -> sparse.csr_array:
        """Return (n, len(names)) the counts. `names` must have every term of this index."""
        column_of = {name: column for column, name in enumerate(names)}
        term_columns = np.array([column_of[name] for name in self._names.to_pylist()], np.int32)
        columns = np.repeat(term_columns, np.diff(self._starts))
        shape = len(self.present), len(names)
        return sparse.csr_array((self._counts.astype(np.int32), (self._rows, columns)), shape)

    def where(self, keep: np.ndarray) -> Self:
        """Return the postings of the items to `keep` (n,)."""
        if keep.all():
            return self
        names = self._names.to_pylist()
        return self._from_matrix(names, self._matrix(names)[keep].tocsc(), self.present[keep])

    def then(self, others: Self) -> Self:
        """Return the postings of these items followed by the others."""
        names = sorted({*self._names.to_pylist(), *others._names.to_pylist()})
        matrix = sparse.vstack([self._matrix(names), others._matrix(names)]).tocsc()
        return self._from_matrix(names, matrix, np.concatenate([self.present, others.present]))

    def blank(self, count: int) -> Self:
        """Return the postings of items that have no text."""
        return self.of([], np.zeros(count, bool))

    @cached_property
    def _texts(self) -> int:
        """How many items have a text."""
        return int(np.count_nonzero(self.present))

    @cached_property
    def _relative_lengths(self) -> np.ndarray:
        """(n,) each text's length over the mean length."""
        return self._lengths * np.float32(self._texts / max(self._lengths.sum(dtype=float), 1))

    def _spans(self, bounds: Sequence[bytes]) -> np.ndarray:
        """Return for each bound the position of the first posting whose term is not before it.

        The mapped file is bisected, since a dictionary would have to be built whenever the index is opened.
        """
        offsets = np.cumsum([0, *map(len, bounds)])
        letters = np.frombuffer(b"".join(bounds), np.uint8)
        return self._starts[kernels.bisect(self._letters, self._letter_offsets, letters, offsets)]

    def cosine(self, stems: Mapping[str, float]) -> np.ndarray:
        """Return (n,) the cosine of each item's TF-IDF vector with that of `stems`, up to a factor that all share."""
        scores = np.zeros(len(self.present), np.float32)
        spans = self._spans([bound for term in stems for bound in _term_bounds(term)]).reshape(-1, 2)
        for count, (start, stop) in zip(stems.values(), spans, strict=True):
            rows = self._rows[start:stop]
            weight = (1 + np.log(count)) * inverse_frequency(len(rows), self._texts) ** 2
            scores[rows] += weight * (1 + np.log(self._counts[start:stop], dtype=np.float32)) / self._norms[rows]
        return scores

    def bm25(self, stems: Mapping[str, float], settings: BlendSettings) -> np.ndarray:
        """Return (n,) Lucene's BM25, times k1 + 1. An item that lacks a stem gets some credit for a relative of it."""
        bounds: list[bytes] = []
        for term in stems:
            bounds += _term_bounds(term)
            bounds += _family_bounds(term) if settings.related else _term_bounds(term)
        spans = self._spans(bounds).reshape(-1, 4)
        # The shorter the query, the smaller k1: a caption has the one word asked for or it has not, and its length
        # should not outweigh the images and the class.
        words = max(len(stems), 1)
        k1 = settings.k1 * max(1 - words**-0.5, 0.04)
        lengths = self._relative_lengths
        return kernels.bm25(self._rows, self._counts, spans, lengths, self._texts, k1, settings.b, settings.related)


def _term_bounds(term: str) -> tuple[bytes, bytes]:
    """Return the bounds, in sorted order, of just this term."""
    return term.encode(), term.encode() + b"\0"


def _family_bounds(term: str) -> tuple[bytes, bytes]:
    """Return the bounds, in sorted order, of this term and its relatives."""
    if len(term) < _SHORTEST_ROOT or not term.isalpha():
        return _term_bounds(term)
    root = term[: max(_SHORTEST_ROOT, len(term) - _ENDING)].encode()
    return root, root + b"\xff"


def _only_chunk(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
