"""An SVM for more rows than a kernel matrix can hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from duoscope.classify.labels import Labels
from duoscope.classify.svm.coupling import couple, fit_sigmoids, pairs_of
from duoscope.classify.svm.distances import mean_squared_distances, rbf
from duoscope.classify.svm.machine import Svm


def fit_nystroem(
    blocks: Sequence[Any], labels: Labels, landmarks: np.ndarray, gamma: float, cost: float
) -> tuple[Svm, np.ndarray]:
    """As `SvmProblem.fit`, in time and memory that grow linearly with the rows.

    The kernel is replaced by its projection on the `landmarks` (a mask of rows), and the hinge loss by the squared
    one (Suykens and Vandewalle's least-squares SVM). One linear system a fold then scores every class against the
    rest, and a pair's decision value is the difference of its two scores.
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

    # A row weighs the root of its class's rarity: unweighted, rare classes lose; fully balanced, common ones do.
    emphasis = ((len(targets) / len(classes) / np.bincount(targets)) ** 0.25).astype(np.float32)[targets, None]

    def moments(rows: np.ndarray) -> np.ndarray:
        """[X'X | X'Y] of those rows, for Y of 1 in a row's class and -1 in the others."""
        part, wanted = mapped[rows], 2 * np.eye(len(classes), dtype=np.float32)[targets[rows]] - 1
        part, wanted = part * emphasis[rows], wanted * emphasis[rows]
        return np.hstack([part.T @ part, part.T @ wanted], dtype=float)

    def solve(sums: np.ndarray) -> np.ndarray:
        gram, products = np.split(sums, [len(sums)], axis=1)
        # The floor covers the rounding of the float32 sums.
        penalty = max(1 / cost, 1e-6 * gram[-1, -1]) * np.eye(len(gram))
        return cho_solve(cho_factor(gram + penalty, overwrite_a=True), products).astype(np.float32)

    folds = [labels.folds == fold for fold in np.unique(labels.folds)]
    whole, scores = sum(map(moments, folds), np.zeros(())), np.empty((len(targets), len(classes)), np.float32)
    for out in folds:
        scores[out] = mapped[out] @ solve(whole - moments(out))

    first, second = np.triu_indices(len(classes), 1)
    fair, known = scores[labels.trusted], targets[labels.trusted]
    ahead, behind = (np.take_along_axis(fair, side[pairs_of(len(classes))[known]], axis=1) for side in (first, second))
    sigmoids = fit_sigmoids(ahead - behind, known, len(classes))
    parts = np.array_split(scores, len(scores) // 1024 + 1)  # every row's value for every pair might not fit
    probabilities = np.vstack([couple(part[:, first] - part[:, second], sigmoids, len(classes)) for part in parts])

    weights = solve(whole).T
    coefficients, intercepts = weights[:, :-1] @ whitening.T, weights[:, -1]
    coefficients, intercepts = (values[first] - values[second] for values in (coefficients, intercepts))
    return Svm(classes, np.zeros(0, int), np.array(gamma), coefficients, intercepts, sigmoids), probabilities
