"""The combiners for items with several findings. Each finding's probability is combined, and calibrated, by itself.

Votes are (n, m, K), for K classifiers. Targets are (n, m), with -1 where a finding is unknown.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from duoscope.classify.mlr import non_negative_weights
from duoscope.classify.product import Product
from duoscope.classify.svm.findings import apply_sigmoids, fit_finding_sigmoids

#: Keeps the log-odds of a response of 0 or 1 finite.
_FLOOR = 1e-3


@dataclass
class FindingMlr:
    """The retrieval paper's Eq. 4 for each finding. A sigmoid turns the response into a probability."""

    #: (m, K)
    weights: np.ndarray
    #: (2, m) slopes and offsets, on the responses' log-odds.
    sigmoids: np.ndarray

    @classmethod
    def fit(cls, votes: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> tuple[Self, np.ndarray]:
        """Fit on out-of-fold `votes`. Also returns (n, m) from weights fitted without each row's fold."""
        log_odds = np.empty(votes.shape[:2])
        for fold in np.unique(folds):
            rows = folds == fold
            log_odds[rows] = _log_odds(votes[rows], _fit_weights(votes[~rows], targets[~rows]))
        sigmoids = fit_finding_sigmoids(log_odds, targets)
        return cls(_fit_weights(votes, targets), sigmoids), apply_sigmoids(log_odds, sigmoids)

    def probabilities(self, votes: np.ndarray) -> np.ndarray:
        return apply_sigmoids(_log_odds(votes, self.weights), self.sigmoids)


def _log_odds(votes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return logit((votes * weights).sum(axis=2).clip(_FLOOR, 1 - _FLOOR))


def _fit_weights(votes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    _, findings, classifiers = votes.shape
    weights = np.full((findings, classifiers), 1 / classifiers)  # stays so for a finding with no rows to learn from
    for finding in np.flatnonzero((targets == 1).any(axis=0)):
        known = targets[:, finding] >= 0
        weights[finding] = non_negative_weights(votes[known, finding], targets[known, finding])
    return weights


@dataclass
class FindingProduct:
    """A `Product` over two classes, absent and present, for each finding."""

    #: (m, K)
    weights: np.ndarray
    #: (m, 2)
    biases: np.ndarray

    @classmethod
    def fit(cls, votes: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> tuple[Self, np.ndarray]:
        """Fit on out-of-fold `votes`. Also returns (n, m) from fits without each row's fold."""
        products = []
        probabilities = np.empty(votes.shape[:2])
        for finding, own in enumerate(targets.T):
            known = own >= 0
            both = _absent_and_present(votes[:, finding])
            product, held_out = Product.fit(both[known], own[known].astype(int), folds[known])
            products.append(product)
            probabilities[:, finding] = product.probabilities(both)[:, 1]
            probabilities[known, finding] = held_out[:, 1]
        weights = np.array([product.weights for product in products])
        return cls(weights, np.array([product.biases for product in products])), probabilities

    def probabilities(self, votes: np.ndarray) -> np.ndarray:
        columns = []
        for finding, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            columns.append(Product(weights, biases).probabilities(_absent_and_present(votes[:, finding]))[:, 1])
        return np.stack(columns, axis=1)


def _absent_and_present(votes: np.ndarray) -> np.ndarray:
    """One finding's votes (n, K) to (n, 2, K)."""
    return np.stack([1 - votes, votes], axis=1)
