"""Multi-response linear regression over the SVMs' class probabilities (the retrieval paper's Eq. 4-5)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from duoscope.tasks.calibration import fit_temperature

#: Keeps the logarithm of a response of 0 finite.
_FLOOR = 1e-3


@dataclass
class Mlr:
    """For each class, a weighted sum of the classifiers' probabilities for it, calibrated by a temperature."""

    #: (m, K) alpha of Eq. 4: for each class, a non-negative weight for each of K classifiers.
    weights: np.ndarray
    temperature: np.ndarray

    @classmethod
    def fit(cls, votes: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> tuple[Self, np.ndarray]:
        """Fit on out-of-fold probabilities `votes` (n, m, K).

        Also returns (n, m) calibrated probabilities for those rows, each from weights fitted without its fold.
        """
        responses = np.empty(votes.shape[:2])
        for fold in np.unique(folds):
            rows = folds == fold
            weights = _fit_weights(votes[~rows], targets[~rows])
            responses[rows] = (votes[rows] * weights).sum(axis=2)
        temperature = fit_temperature(_logits(responses), targets) if len(targets) else 1.0
        combiner = cls(_fit_weights(votes, targets), np.array(temperature))
        return combiner, softmax(_logits(responses) / temperature, axis=1)

    def probabilities(self, votes: np.ndarray) -> np.ndarray:
        """(n, m, K) to (n, m). The most probable class is that of Eq. 5."""
        responses = (votes * self.weights).sum(axis=2)
        return softmax(_logits(responses) / self.temperature, axis=1)


def _logits(responses: np.ndarray) -> np.ndarray:
    return np.log(responses + _FLOOR)


def _fit_weights(votes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(m, K) by non-negative least squares: each class's response should be 1 on its rows, and 0 on the others."""
    _, classes, classifiers = votes.shape
    weights = np.full((classes, classifiers), 1 / classifiers)  # stays so for a class with no rows to learn from
    for target in np.unique(targets):
        weights[target] = non_negative_weights(votes[:, target], targets == target)
    return weights


def non_negative_weights(votes: np.ndarray, indicator: np.ndarray) -> np.ndarray:
    """(K,) the weights whose sum of one class's `votes` (n, K) is nearest to its 0/1 `indicator` (n,)."""
    from scipy.optimize import nnls

    weights, _ = nnls(votes, indicator.astype(float), maxiter=50 * votes.shape[1])
    return weights
