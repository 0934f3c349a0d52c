"""Squared distances between feature vectors, on a scale that is the same for every feature."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from duoscope.data.vectors import Matrix


@dataclass
class Scaler:
    """Scales a feature so that the mean squared distance between its training rows is 1."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, vectors: Matrix) -> Self:
        """`vectors` (n, d) may be sparse, and then stay so, uncentred."""
        vectors = vectors.astype(np.float64)
        mean = vectors.mean(axis=0)
        spread = 2 * (squared_norms(vectors).mean() - mean @ mean)
        scale = 1 / np.sqrt(spread) if spread > 1e-9 else 1
        return cls(mean.astype(np.float32), np.array(scale, np.float32))

    def __call__(self, vectors: Matrix) -> Matrix:
        if sparse.issparse(vectors):
            return vectors * self.scale[()]
        return (vectors - self.centre) * self.scale


def squared_norms(vectors: Matrix) -> np.ndarray:
    """(n, d), dense or sparse, to (n,)."""
    return (vectors * vectors).sum(axis=1) if sparse.issparse(vectors) else np.einsum("nd,nd->n", vectors, vectors)


def squared_distances(left: Matrix, right: Matrix, right_norms: np.ndarray | None = None) -> np.ndarray:
    """(a, d) and (b, d), dense or sparse, to (a, b) float32."""
    products = left @ right.T
    distances = (products.toarray() if sparse.issparse(products) else products).astype(np.float32, copy=False)
    distances *= -2
    distances += squared_norms(left)[:, None]
    distances += squared_norms(right) if right_norms is None else right_norms
    return np.maximum(distances, 0, out=distances)


def mean_squared_distances(left: Sequence[Matrix], right: Sequence[Matrix]) -> np.ndarray:
    """The same for concatenated features, given as a block each. The mean between training rows is still 1."""
    total = squared_distances(left[0], right[0])
    for one, other in zip(left[1:], right[1:], strict=True):
        total += squared_distances(one, other)
    total /= len(left)
    return total


def rbf(distances: np.ndarray, gamma: float) -> np.ndarray:
    """The Gaussian kernel, exp(-gamma * d), of squared distances d."""
    # The cap keeps clear of denormal numbers, which would slow every later product many times over.
    kernel = np.maximum(distances * np.float32(-gamma), np.float32(-40))
    return np.exp(kernel, out=kernel)
