"""A weighted product of the SVMs' class probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax, softmax

#: Keeps the logarithm of a probability of 0 finite.
_FLOOR = 1e-4


@dataclass
class Product:
    """log P(class) = the sum over classifiers of weight * log P_k(class), plus a bias for the class.

    MLR's sum lets no classifier rule a class out. A product does, which suits evidence as independent as an
    image and its caption. It is fitted by maximum likelihood, so it comes calibrated.
    """

    #: (K,) a non-negative weight for each classifier.
    weights: np.ndarray
    #: (m,) a bias for each class.
    biases: np.ndarray

    @classmethod
    def fit(cls, votes: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> tuple[Self, np.ndarray]:
        """Fit on out-of-fold `votes` (n, m, K). Also returns (n, m) from fits without each row's fold."""
        from threadpoolctl import threadpool_limits

        probabilities = np.empty(votes.shape[:2])
        with threadpool_limits(1):  # each step is so small that waking threads takes longer than it does
            for fold in np.unique(folds):
                rows = folds == fold
                probabilities[rows] = cls._fit(votes[~rows], targets[~rows]).probabilities(votes[rows])
            return cls._fit(votes, targets), probabilities

    @classmethod
    def _fit(cls, votes: np.ndarray, targets: np.ndarray) -> Self:
        from scipy.optimize import minimize

        _, classes, classifiers = votes.shape
        # Rows last, so that every sum runs over long stretches of memory.
        logs = np.log(votes + _FLOOR).T.copy()  # (K, m, n)
        one_hot = np.eye(classes)[:, targets]  # (m, n)
        # A class with no rows here, such as one without captions, is left out, or it would be learned as impossible.
        absent = np.where(one_hot.any(axis=1), 0, -1e3)
        # A weak pull towards the geometric mean keeps the fit finite where the rows are few or separable.
        prior = np.concatenate([np.full(classifiers, 1 / classifiers), np.zeros(classes)])

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            """The penalised negative log-likelihood, and its gradient."""
            weights = parameters[:classifiers]
            biases = parameters[classifiers:] + absent
            fitted = log_softmax(np.tensordot(weights, logs, 1) + biases[:, None], axis=0)
            error = np.exp(fitted) - one_hot
            pull = parameters - prior
            gradient = np.concatenate([np.tensordot(logs, error), error.sum(axis=1)])
            return pull @ pull / 2 - (one_hot * fitted).sum(), gradient + pull

        bounds = [(0, None)] * classifiers + [(None, None)] * classes
        best = minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(weights=best[:classifiers], biases=best[classifiers:])

    def probabilities(self, votes: np.ndarray) -> np.ndarray:
        """(n, m, K) to (n, m)."""
        return softmax(np.log(votes + _FLOOR) @ self.weights + self.biases, axis=1)
