"""For items with several findings: an SVM for each, present against absent, on one shared kernel.

Targets are (n, m): 1 where the item has the finding, 0 where it has not, and -1 where that is unknown. A row takes no
part in the SVM of a finding that is unknown for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from duoscope.classify.labels import Labels
from duoscope.classify.svm.coupling import fit_sigmoids
from duoscope.classify.svm.distances import mean_squared_distances, rbf
from duoscope.data.vectors import Matrix


@dataclass
class FindingSvms:
    """m fitted SVMs, which are given their inputs as distances to the n training rows, or to the landmarks."""

    gamma: np.ndarray
    #: (m, n) and (m,). A positive decision value favours the finding.
    coefficients: np.ndarray
    intercepts: np.ndarray
    #: (2, m) Platt's slopes and offsets.
    sigmoids: np.ndarray

    def probabilities(self, distances: np.ndarray) -> np.ndarray:
        """(q, n) squared distances to (q, m) probabilities, each of which stands alone."""
        decisions = rbf(distances, float(self.gamma)) @ self.coefficients.T + self.intercepts
        return apply_sigmoids(decisions, self.sigmoids)


class FindingsProblem:
    """The training rows of one feature's SVMs, as `SvmProblem` is for classes. They share C and gamma."""

    def __init__(self, blocks: Sequence[Matrix], labels: Labels) -> None:
        self.blocks = blocks
        self.targets = labels.targets
        self.folds = labels.folds
        #: (n,) the rows that are scored. Where none is trusted, all must do.
        self.trusted = labels.trusted if labels.trusted.any() else np.ones_like(labels.trusted)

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
        """(folds, costs) the mean AUROC. Accuracy would favour an SVM that never finds a rare finding."""
        kernel = rbf(self.distances, gamma)
        held_out = np.array(folds)[:, None] == self.folds
        coefficients, intercepts = self._solve(kernel, ~held_out, costs)
        scores = np.empty((len(folds), len(costs)))
        for fold, rows in enumerate(held_out & self.trusted):
            for cost in range(len(costs)):
                decisions = kernel[rows] @ coefficients[fold, cost].T + intercepts[fold, cost]
                scores[fold, cost] = _mean_auroc(decisions, self.targets[rows])
        return scores

    def fit(self, gamma: float, cost: float) -> tuple[FindingSvms, np.ndarray]:
        """The SVMs on all rows, and (n, m) each row's probabilities from the fold that held it out."""
        kernel = rbf(self.distances, gamma)
        held_out = np.unique(self.folds)[:, None] == self.folds
        every_row = np.ones((1, len(kernel)), bool)
        coefficients, intercepts = self._solve(kernel, np.vstack([~held_out, every_row]), [cost])
        decisions = np.empty(self.targets.shape, np.float32)
        for fold, rows in enumerate(held_out):
            decisions[rows] = kernel[rows] @ coefficients[fold, 0].T + intercepts[fold, 0]
        sigmoids = fit_finding_sigmoids(decisions[self.trusted], self.targets[self.trusted])
        svms = FindingSvms(np.array(gamma), coefficients[-1, 0], intercepts[-1, 0], sigmoids)
        return svms, apply_sigmoids(decisions, sigmoids)

    def _solve(self, kernel: np.ndarray, training: np.ndarray, costs: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients (fits, costs, m, n) and intercepts (fits, costs, m), for each `training` mask (fits, n)."""
        from duoscope.classify.svm.smo import solve_pairs  # predicting needs no compiler

        count, findings = self.targets.shape
        coefficients = np.zeros((len(training), len(costs), findings, count), np.float32)
        intercepts = np.zeros((len(training), len(costs), findings), np.float32)
        for finding, targets in enumerate(self.targets.T):
            present = np.flatnonzero(targets == 1)
            absent = np.flatnonzero(targets == 0)
            if not len(present) or not len(absent):  # its sigmoid will give every item the base rate
                continue
            rows = np.concatenate([present, absent])
            starts = np.array([0, len(present), len(rows)])
            # Both sides weigh the same in all, or the hinge loss would give up on a rare finding that is faint.
            balance = len(rows) / 2 / np.repeat(np.diff(starts), np.diff(starts))
            weights = np.ascontiguousarray(training[:, rows] * balance)
            signed, intercept = solve_pairs(kernel[np.ix_(rows, rows)], starts, weights, np.array(costs, float))
            coefficients[:, :, finding, rows] = signed[:, :, 0]
            intercepts[:, :, finding] = intercept[:, :, 0]
        return coefficients, intercepts


def fit_finding_sigmoids(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(2, m) Platt's sigmoid for each finding, from out-of-fold `scores` (n, m) of the rows where it is known."""
    sigmoids = np.zeros((2, targets.shape[1]))
    for finding, own in enumerate(targets.T):
        known = own >= 0
        # As a pair of classes, in which a positive value favours the first.
        classes = 1 - own[known].astype(int)
        sigmoids[:, finding] = fit_sigmoids(scores[known, finding, None], classes, 2)[:, 0]
        if sigmoids[0, finding] < 0:
            # With nothing to learn, a fold's scores fall as its own positives rise. That is no signal to turn round.
            sigmoids[:, finding] = fit_sigmoids(np.zeros((len(classes), 1)), classes, 2)[:, 0]
    return sigmoids


def apply_sigmoids(scores: np.ndarray, sigmoids: np.ndarray) -> np.ndarray:
    return expit(sigmoids[0] * scores + sigmoids[1])


def _mean_auroc(scores: np.ndarray, targets: np.ndarray) -> float:
    """Over the findings that these rows have both with and without; 0.5 if there is none."""
    areas = []
    for own_scores, own in zip(scores.T, targets.T, strict=True):
        present = own_scores[own == 1]
        absent = np.sort(own_scores[own == 0])
        if len(present) and len(absent):
            below = np.searchsorted(absent, present, "left")
            not_above = np.searchsorted(absent, present, "right")
            areas.append((below + not_above).mean() / 2 / len(absent))
    return float(np.mean(areas)) if areas else 0.5
