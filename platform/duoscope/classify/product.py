"""A weighted product of the SVMs' class probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax, softmax

_FLOOR = 1e-4


@dataclass
class Product:
    """log P(class) = the sum over classifiers of weight * log P_k(class), plus a bias for the class.

    MLR's sum lets no classifier rule a class out. A product does, which suits evidence as independent as an
    image and its caption. It is fitted by maximum likelihood, so it comes calibrated.
    """

    #: (K,) non-negative, and (m,).
    weights: np.ndarray
    biases: np.ndarray

    @classmethod
    def fit(cls, votes: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> tuple[Self, np.ndarray]:
        """Fit on out-of-fold `votes` (n, m, K). Also returns (n, m) from fits without each row's fold."""
        probabilities = np.empty(votes.shape[:2])
        for fold in np.unique(folds):
            rows = folds == fold
            probabilities[rows] = cls._fit(votes[~rows], targets[~rows]).probabilities(votes[rows])
        return cls._fit(votes, targets), probabilities

    @classmethod
    def _fit(cls, votes: np.ndarray, targets: np.ndarray) -> Self:
        from scipy.optimize import minimize

        _, classes, classifiers = votes.shape
        logs, wanted = np.log(votes + _FLOOR), np.eye(classes)[targets]
        # A class with no rows here, such as one without captions, is left out, or it would be learned as impossible.
        absent = np.where(wanted.any(axis=0), 0, -1e3)
        # A weak pull towards the geometric mean keeps the fit finite where the rows are few or separable.
        prior = np.concatenate([np.full(classifiers, 1 / classifiers), np.zeros(classes)])

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            fitted = log_softmax(logs @ parameters[:classifiers] + parameters[classifiers:] + absent, axis=1)
            error, pull = np.exp(fitted) - wanted, parameters - prior
            gradient = np.concatenate([np.tensordot(error, logs), error.sum(axis=0)])
            return pull @ pull / 2 - (wanted * fitted).sum(), gradient + pull

        bounds = [(0, None)] * classifiers + [(None, None)] * classes
        return cls(*np.split(minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds).x, [classifiers]))

    def probabilities(self, votes: np.ndarray) -> np.ndarray:
        """(n, m, K) to (n, m)."""
        return softmax(np.log(votes + _FLOOR) @ self.weights + self.biases, axis=1)
