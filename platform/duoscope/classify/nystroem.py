"""An SVM for more rows than a kernel matrix can hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from duoscope.classify.distances import mean_squared_distances, rbf
from duoscope.classify.labels import Labels
from duoscope.classify.svm import Svm, calibrated


def fit_nystroem(
    blocks: Sequence[Any], labels: Labels, landmarks: np.ndarray, gamma: float, cost: float
) -> tuple[Svm, np.ndarray]:
    """As `SvmProblem.fit`, in time and memory that grow linearly with the rows.

    The kernel is replaced by its projection on the `landmarks` (a mask of rows), and the hinge loss by the squared
    one (Suykens and Vandewalle's least-squares SVM). Each class pair and fold is then one small linear system.
    """
    classes, targets = np.unique(labels.targets, return_inverse=True)
    centres = [block[landmarks] for block in blocks]
    values, directions = np.linalg.eigh(rbf(mean_squared_distances(centres, centres), gamma).astype(float))
    kept = values > 1e-5 * values[-1]
    whitening = (directions[:, kept] / np.sqrt(values[kept])).astype(np.float32)

    mapped = np.ones((len(targets), whitening.shape[1] + 1), np.float32)  # the last column carries the intercept
    for start in range(0, len(targets), 4096):
        rows = slice(start, start + 4096)
        mapped[rows, :-1] = rbf(mean_squared_distances([block[rows] for block in blocks], centres), gamma) @ whitening

    def moments(rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        parts = (mapped[rows & (targets == target)] for target in range(len(classes)))
        return [(part.T @ part, part.sum(axis=0, dtype=float)) for part in parts]

    def solve(sums: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        weights = []
        for a, b in zip(*np.triu_indices(len(classes), 1), strict=True):
            gram = np.add(sums[a][0], sums[b][0], dtype=float)
            # The floor covers the rounding of the float32 sums.
            gram.flat[:: len(gram) + 1] += max(1 / cost, 1e-6 * gram[-1, -1])
            factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
            weights.append(cho_solve(factor, sums[a][1] - sums[b][1], check_finite=False))
        return np.array(weights, np.float32)

    whole = moments(np.ones(len(targets), bool))
    decisions = np.empty((len(targets), len(classes) * (len(classes) - 1) // 2), np.float32)
    for fold in np.unique(labels.folds):
        out = labels.folds == fold
        rest = [(gram - less, total - fewer) for (gram, total), (less, fewer) in zip(whole, moments(out), strict=True)]
        decisions[out] = mapped[out] @ solve(rest).T
    weights = solve(whole)
    sigmoids, probabilities = calibrated(decisions, targets, labels.trusted, len(classes))
    return Svm(
        classes, np.zeros(0, int), np.array(gamma), weights[:, :-1] @ whitening.T, weights[:, -1], sigmoids
    ), probabilities
