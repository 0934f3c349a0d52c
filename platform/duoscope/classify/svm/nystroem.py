"""An SVM for more rows than a kernel matrix can hold."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from duoscope.classify.labels import Labels, are_separable
from duoscope.classify.svm.coupling import couple, fit_sigmoids, pairs_of
from duoscope.classify.svm.distances import mean_squared_distances, rbf
from duoscope.classify.svm.findings import FindingSvms, apply_sigmoids, fit_finding_sigmoids
from duoscope.classify.svm.machine import Svm
from duoscope.data.vectors import Matrix

_ROWS_TO_MAP_AT_ONCE = 4096
_ROWS_TO_COUPLE_AT_ONCE = 1024


def fit_nystroem(
    blocks: Sequence[Matrix], labels: Labels, landmarks: np.ndarray, gamma: float, cost: float
) -> tuple[Svm, np.ndarray]:
    """As `SvmProblem.fit`, in time and memory that grow linearly with the rows.

    The kernel is replaced by its projection on the `landmarks` (a mask of rows), and the hinge loss by the squared
    one (Suykens and Vandewalle's least-squares SVM). One linear system a fold then scores every class against the
    rest, and a pair's decision value is the difference of its two scores.
    """
    classes, targets = np.unique(labels.targets, return_inverse=True)
    mapped, whitening = _feature_map(blocks, landmarks, gamma)
    weights, scores = _LeastSquares(mapped, targets, len(classes), cost).fit(labels.folds)
    sigmoids = _fit_pair_sigmoids(scores[labels.trusted], targets[labels.trusted])

    coefficients = weights[:, :-1] @ whitening.T
    intercepts = weights[:, -1]
    first, second = np.triu_indices(len(classes), 1)
    svm = Svm(
        classes=classes,
        starts=np.zeros(0, int),
        gamma=np.array(gamma),
        coefficients=coefficients[first] - coefficients[second],
        intercepts=intercepts[first] - intercepts[second],
        sigmoids=sigmoids,
    )
    return svm, _probabilities(scores, sigmoids)


def fit_nystroem_findings(
    blocks: Sequence[Matrix], labels: Labels, landmarks: np.ndarray, gamma: float, cost: float
) -> tuple[FindingSvms, np.ndarray]:
    """As `FindingsProblem.fit`, by the same approximation. Each finding is fitted on the rows where it is known."""
    mapped, whitening = _feature_map(blocks, landmarks, gamma)
    weights = np.zeros((labels.targets.shape[1], mapped.shape[1]), np.float32)
    decisions = np.zeros(labels.targets.shape, np.float32)
    for finding, targets in enumerate(labels.targets.T):
        known = targets >= 0
        if are_separable(targets[known]):
            problem = _LeastSquares(mapped[known], targets[known].astype(int), 2, cost)
            by_class, scores = problem.fit(labels.folds[known])
            weights[finding] = by_class[1]
            decisions[:, finding] = mapped @ by_class[1]
            decisions[known, finding] = scores[:, 1]
    sigmoids = fit_finding_sigmoids(decisions[labels.trusted], labels.targets[labels.trusted])
    svms = FindingSvms(np.array(gamma), weights[:, :-1] @ whitening.T, weights[:, -1], sigmoids)
    return svms, apply_sigmoids(decisions, sigmoids)


def _feature_map(blocks: Sequence[Matrix], landmarks: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Nystroem's map, in which dot products approximate the kernel.

    Returns:
        (n, r + 1) the mapped rows, whose last column is 1 for the intercept; and the (landmarks, r) matrix that maps
        a row's kernel values with the landmarks.
    """
    centres = [block[landmarks] for block in blocks]
    landmark_kernel = rbf(mean_squared_distances(centres, centres), gamma)
    eigenvalues, eigenvectors = np.linalg.eigh(landmark_kernel.astype(float))
    kept = eigenvalues > 1e-5 * eigenvalues[-1]
    whitening = (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])).astype(np.float32)

    mapped = np.ones((len(landmarks), whitening.shape[1] + 1), np.float32)
    for start in range(0, len(mapped), _ROWS_TO_MAP_AT_ONCE):
        rows = slice(start, start + _ROWS_TO_MAP_AT_ONCE)
        distances = mean_squared_distances([block[rows] for block in blocks], centres)
        mapped[rows, :-1] = rbf(distances, gamma) @ whitening
    return mapped, whitening


class _LeastSquares:
    """Ridge regression of mapped rows X (n, d) on Y (n, m), which is 1 in a row's class and -1 in the others."""

    def __init__(self, mapped: np.ndarray, targets: np.ndarray, classes: int, cost: float) -> None:
        self._mapped = mapped
        self._targets = targets
        self._classes = classes
        self._cost = cost
        # A row weighs the root of its class's rarity: unweighted, rare classes lose; fully balanced, common ones do.
        rarity = len(targets) / classes / np.bincount(targets)
        self._root_weights = (rarity**0.25).astype(np.float32)[targets, None]

    def fit(self, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(m, d) the weights on all rows, and (n, m) each row's scores from a fit without its fold."""
        masks = [folds == fold for fold in np.unique(folds)]
        all_moments = sum(map(self.moments, masks), np.zeros(()))
        scores = np.empty((len(folds), self._classes), np.float32)
        for held_out in masks:
            scores[held_out] = self._mapped[held_out] @ self.solve(all_moments - self.moments(held_out))
        return self.solve(all_moments).T, scores

    def moments(self, rows: np.ndarray) -> np.ndarray:
        """(d, d + m) [X'X | X'Y] of `rows`. Those of several sets of rows add up."""
        signs = 2 * np.eye(self._classes, dtype=np.float32)[self._targets[rows]] - 1
        inputs = self._mapped[rows] * self._root_weights[rows]
        outputs = signs * self._root_weights[rows]
        return np.hstack([inputs.T @ inputs, inputs.T @ outputs], dtype=float)

    def solve(self, moments: np.ndarray) -> np.ndarray:
        """(d, m) the weights that fit the rows with these `moments`."""
        gram, products = np.split(moments, [len(moments)], axis=1)
        # The floor covers the rounding of the float32 sums.
        penalty = max(1 / self._cost, 1e-6 * gram[-1, -1]) * np.eye(len(gram))
        return cho_solve(cho_factor(gram + penalty, overwrite_a=True), products).astype(np.float32)


def _fit_pair_sigmoids(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(2, pairs) Platt's sigmoids, from held-out `scores` (n, m) of each class against the rest."""
    classes = scores.shape[1]
    first, second = np.triu_indices(classes, 1)
    own_pairs = pairs_of(classes)[targets]
    first_scores = np.take_along_axis(scores, first[own_pairs], axis=1)
    second_scores = np.take_along_axis(scores, second[own_pairs], axis=1)
    return fit_sigmoids(first_scores - second_scores, targets, classes)


def _probabilities(scores: np.ndarray, sigmoids: np.ndarray) -> np.ndarray:
    """(n, m) from `scores` (n, m). Every row's value for every pair might not fit in memory at once."""
    classes = scores.shape[1]
    first, second = np.triu_indices(classes, 1)
    parts = np.array_split(scores, len(scores) // _ROWS_TO_COUPLE_AT_ONCE + 1)
    return np.vstack([couple(part[:, first] - part[:, second], sigmoids, classes) for part in parts])
