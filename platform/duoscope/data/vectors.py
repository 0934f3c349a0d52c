"""Some items' feature vectors."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from duoscope.storage.model_format import Arrays

#: The part of an item that a feature reads.
Part = Literal["image", "text", "columns"]
ALL_PARTS: frozenset[Part] = frozenset({"image", "text", "columns"})
#: The parts that can be searched by. A manifest's own columns only classify.
BOTH: frozenset[Part] = frozenset({"image", "text"})
IMAGE: frozenset[Part] = frozenset({"image"})
#: (n, d) vectors: a NumPy array, or a SciPy sparse array for text.
Matrix = Any


@dataclass
class Vectors:
    """A row for every item in each matrix, of zeros where the item lacks the part that the feature reads."""

    matrices: dict[str, Matrix]
    #: For each of `matrices`, (n,) True where the item has a vector.
    present: dict[str, np.ndarray]
    count: int
    #: (n,) how unlike the training images each item's image is; 0 without one.
    novelty: np.ndarray = field(default_factory=lambda: np.zeros(0))
    #: (n, 2) each image's contrast and coherence, which tell a blank picture; NaN where they are not known.
    structure: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    def __post_init__(self) -> None:
        if len(self.novelty) != self.count:
            self.novelty = np.zeros(self.count)
        if len(self.structure) != self.count:
            self.structure = np.full((self.count, 2), np.nan, np.float32)

    def add(self, name: str, vectors: Matrix, present: np.ndarray) -> None:
        """Add a feature from the `vectors` of the rows that are `present`."""
        if not present.all():
            rows = np.flatnonzero(present)
            ones = np.ones(len(rows), vectors.dtype)
            # A product puts the rows in their places, whether they are dense or sparse.
            placement = sparse.csr_array((ones, (rows, np.arange(len(rows)))), (self.count, len(rows)))
            vectors = placement @ vectors
        self.matrices[name] = vectors
        self.present[name] = present

    def take(self, rows: np.ndarray) -> Self:
        matrices = {name: matrix[rows] for name, matrix in self.matrices.items()}
        present = {name: mask[rows] for name, mask in self.present.items()}
        return type(self)(matrices, present, len(rows), self.novelty[rows], self.structure[rows])

    def row(self, row: int) -> Self:
        """One item, with only the features that it has."""
        return self.only([name for name in self.matrices if self.present[name][row]]).take(np.array([row]))

    def only(self, names: Iterable[str]) -> Self:
        """The same items, with only those of their features that are among `names`."""
        matrices = {name: self.matrices[name] for name in names if name in self.matrices}
        present = {name: self.present[name] for name in matrices}
        return type(self)(matrices, present, self.count, self.novelty, self.structure)

    def has(self, name: str) -> np.ndarray:
        """(n,) True where the item has a vector of this feature."""
        return self.present.get(name, np.zeros(self.count, bool))


def pack(matrix: Matrix) -> Arrays:
    """A dense or sparse matrix as plain arrays, for storing."""
    if not sparse.issparse(matrix):
        return {"values": matrix}
    return {
        "values": matrix.data,
        "columns": matrix.indices,
        "rows": matrix.indptr,
        "shape": np.array(matrix.shape),
    }


def unpack(arrays: Arrays) -> Matrix:
    """The reverse of `pack`."""
    if "columns" not in arrays:
        return arrays["values"]
    return sparse.csr_array((arrays["values"], arrays["columns"], arrays["rows"]), tuple(arrays["shape"]))
