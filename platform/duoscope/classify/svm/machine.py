"""A multi-class RBF SVM over precomputed squared distances, and its cross-validation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from duoscope.classify.labels import Labels
from duoscope.classify.svm.coupling import couple, fit_sigmoids, pairs_of
from duoscope.classify.svm.distances import mean_squared_distances, rbf
from duoscope.data.vectors import Matrix


@dataclass
class Svm:
    """A fitted one-against-one SVM, which is given its inputs as distances to its training rows."""

    #: (m,) the classes that it was fitted on.
    classes: np.ndarray
    #: (m + 1,) where each class begins among its training rows.
    starts: np.ndarray
    gamma: np.ndarray
    #: (m - 1, n) and (pairs,), as `smo.solve_pairs` lays them out. An approximate SVM has no `starts`, and
    #: its coefficients are (pairs, landmarks).
    coefficients: np.ndarray
    intercepts: np.ndarray
    #: (2, pairs) Platt's sigmoids.
    sigmoids: np.ndarray

    def decisions(self, distances: np.ndarray) -> np.ndarray:
        """(q, n) squared distances to the training rows, to (q, pairs) decision values."""
        kernel = rbf(distances, float(self.gamma))
        if not len(self.starts):
            return kernel @ self.coefficients.T + self.intercepts
        return _decision_values(kernel, self.starts, self.coefficients, self.intercepts)

    def probabilities(self, distances: np.ndarray) -> np.ndarray:
        """(q, n) squared distances to (q, m) probabilities: the retrieval paper's Eq. 2."""
        return couple(self.decisions(distances), self.sigmoids, len(self.classes))


class SvmProblem:
    """The training rows of one SVM. Its distances are computed once, for every C, gamma and fold.

    Args:
        blocks: Scaled vectors (n, d) of one feature, or of several to be concatenated, sorted by class.
    """

    def __init__(self, blocks: Sequence[Matrix], labels: Labels) -> None:
        assert (np.diff(labels.targets) >= 0).all()
        self.blocks = blocks
        self.folds = labels.folds
        #: (n,) the rows that are scored. Where none is trusted, all must do.
        self.trusted = labels.trusted if labels.trusted.any() else np.ones_like(labels.trusted)
        self.classes, self.targets = np.unique(labels.targets, return_inverse=True)
        self.starts = np.searchsorted(self.targets, np.arange(len(self.classes) + 1))

    @property
    def scored_folds(self) -> np.ndarray:
        """The fold of each row that is scored."""
        return self.folds[self.trusted]

    @cached_property
    def distances(self) -> np.ndarray:
        distances = mean_squared_distances(self.blocks, self.blocks)
        np.fill_diagonal(distances, 0)
        return distances

    def cross_validate(self, gamma: float, costs: Sequence[float], folds: Sequence[int]) -> np.ndarray:
        """(folds, costs) the accuracy of one-against-one voting. `costs` must ascend."""
        accuracies = []
        for held_out, decisions in self._fold_decisions(rbf(self.distances, gamma), costs, folds):
            right = [_vote(values, len(self.classes)) == self.targets[held_out] for values in decisions]
            accuracies.append(np.mean(right, axis=1, where=self.trusted[held_out]))
        return np.array(accuracies)

    def fit(self, gamma: float, cost: float) -> tuple[Svm, np.ndarray]:
        """The SVM on all rows, and (n, m) each row's probabilities from the fold that held it out."""
        kernel = rbf(self.distances, gamma)
        classes = len(self.classes)
        decisions = np.empty((len(kernel), classes * (classes - 1) // 2), np.float32)
        for held_out, values in self._fold_decisions(kernel, [cost], np.unique(self.folds).tolist()):
            decisions[held_out] = values[0]
        own_pairs = np.take_along_axis(decisions, pairs_of(classes)[self.targets], axis=1)
        sigmoids = fit_sigmoids(own_pairs[self.trusted], self.targets[self.trusted], classes)
        every_row = np.ones((1, len(kernel)), bool)
        coefficients, intercepts = self._solve(kernel, every_row, [cost])
        svm = Svm(self.classes, self.starts, np.array(gamma), coefficients[0, 0], intercepts[0, 0], sigmoids)
        return svm, couple(decisions, sigmoids, classes)

    def _solve(self, kernel: np.ndarray, training: np.ndarray, costs: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        from duoscope.classify.svm.smo import solve_pairs  # predicting needs no compiler

        assert list(costs) == sorted(costs)
        return solve_pairs(kernel, self.starts.copy(), training.astype(float), np.array(costs, float))

    def _fold_decisions(
        self, kernel: np.ndarray, costs: Sequence[float], folds: Sequence[int]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each fold's mask of held-out rows, and their decision values (c, rows, pairs)."""
        held_out = np.array(folds)[:, None] == self.folds
        coefficients, intercepts = self._solve(kernel, ~held_out, costs)
        for fold, rows in enumerate(held_out):
            yield rows, _decision_values(kernel[rows], self.starts, coefficients[fold], intercepts[fold])


def _decision_values(
    kernel: np.ndarray, starts: np.ndarray, coefficients: np.ndarray, intercepts: np.ndarray
) -> np.ndarray:
    """(q, n) kernel values to (..., q, pairs), for coefficients (..., m - 1, n) and intercepts (..., pairs)."""
    flat = coefficients.reshape(-1, coefficients.shape[-1])
    # What each class's rows add to each of its pairs, as (..., m, m - 1, q).
    by_class = np.stack([flat[:, start:end] @ kernel[:, start:end].T for start, end in pairwise(starts)])
    by_class = by_class.reshape(len(by_class), *coefficients.shape[:-1], len(kernel))
    by_class = np.moveaxis(by_class, 0, -3)
    first, second = np.triu_indices(len(starts) - 1, 1)
    values = by_class[..., first, second - 1, :] + by_class[..., second, first, :] + intercepts[..., None]
    return values.swapaxes(-1, -2)


def _vote(decisions: np.ndarray, classes: int) -> np.ndarray:
    """(q,) the class that wins most of its pairs; as in libsvm, the first on a tie."""
    first, second = np.triu_indices(classes, 1)
    winners = np.where(decisions > 0, first, second)
    # Each row counts in bins of its own, so that one call counts for all rows.
    bins = winners + classes * np.arange(len(decisions))[:, None]
    wins = np.bincount(bins.ravel(), minlength=classes * len(decisions)).reshape(-1, classes)
    return wins.argmax(axis=1)
