"""Class probabilities from one-against-one decision values (the retrieval paper's Eq. 1).

The m classes have m (m - 1) / 2 pairs, in the order of `np.triu_indices`. A positive value favours a pair's first.
"""

import numpy as np
from scipy.special import expit

_MOST_NEWTON_STEPS = 100
_MOST_HALVINGS = 30
#: Bounds the memory of the linear systems that are solved together.
_CELLS_AT_ONCE = 2_000_000


def pairs_of(classes: int) -> np.ndarray:
    """(m, m - 1) for each class, the pairs that it is in."""
    first, second = np.triu_indices(classes, 1)
    return np.array([np.flatnonzero((first == own) | (second == own)) for own in range(classes)])


def fit_sigmoids(decisions: np.ndarray, targets: np.ndarray, classes: int) -> np.ndarray:
    """Platt's sigmoid for each class pair, by Newton's method on all pairs at once.

    Args:
        decisions: (n, m - 1) each row's out-of-fold decision values, in the `pairs_of` its own class.
        targets: (n,) classes.

    Returns:
        (2, pairs) slopes and offsets: P(first | first or second) = sigmoid(slope * decision + offset).
    """
    first, second = np.triu_indices(classes, 1)
    counts = np.bincount(targets, minlength=classes)
    # Each of these has an entry for each row in each of its pairs.
    values = decisions.astype(float).ravel()
    pairs = pairs_of(classes)[targets].ravel()
    own_class = targets.repeat(classes - 1)
    # Platt's targets, short of 0 and 1, keep a separable pair's slope finite.
    smoothing = 1 / (counts[own_class] + 2)
    soft_targets = np.where(own_class == first[pairs], 1 - smoothing, smoothing)

    def by_pair(terms: np.ndarray) -> np.ndarray:
        return np.bincount(pairs, terms, len(first))

    def logits(sigmoids: np.ndarray) -> np.ndarray:
        return sigmoids[0, pairs] * values + sigmoids[1, pairs]

    def loss(sigmoids: np.ndarray) -> np.ndarray:
        fitted = logits(sigmoids)
        return by_pair(np.logaddexp(0, fitted) - soft_targets * fitted)

    prior_log_odds = np.log((counts[first] + 1) / (counts[second] + 1))
    sigmoids = np.stack([np.zeros(len(first)), prior_log_odds])
    for _ in range(_MOST_NEWTON_STEPS):
        fitted = expit(logits(sigmoids))
        error = fitted - soft_targets
        gradient = np.stack([by_pair(error * values), by_pair(error)])
        if np.abs(gradient).max() < 1e-5:
            break
        weight = fitted * (1 - fitted)
        hessian = by_pair(weight * values**2) + 1e-9, by_pair(weight * values), by_pair(weight) + 1e-9
        step = _solve_symmetric(hessian, gradient)
        before = loss(sigmoids)
        for _ in range(_MOST_HALVINGS):
            worse = loss(sigmoids - step) > before + 1e-9
            if not worse.any():
                break
            step[:, worse] /= 2
        sigmoids -= step
    return sigmoids


def _solve_symmetric(matrix: tuple[np.ndarray, np.ndarray, np.ndarray], right: np.ndarray) -> np.ndarray:
    """(2, pairs) the solution of [[a, b], [b, c]] x = `right`, for each pair's `matrix` (a, b, c)."""
    a, b, c = matrix
    return np.stack([c * right[0] - b * right[1], a * right[1] - b * right[0]]) / (a * c - b * b)


def couple(decisions: np.ndarray, sigmoids: np.ndarray, classes: int) -> np.ndarray:
    """(n, pairs) decision values to (n, m) probabilities, by Wu, Lin and Weng's second method (2004).

    It minimises the sum of (r_ji p_i - r_ij p_j)^2 over p that sum to 1, which is one linear system a row.
    """
    first, second = np.triu_indices(classes, 1)
    diagonal = np.arange(classes)
    probabilities = np.empty((len(decisions), classes))
    chunk = max(1, _CELLS_AT_ONCE // classes**2)
    for start in range(0, len(decisions), chunk):
        wins = expit(sigmoids[0] * decisions[start : start + chunk] + sigmoids[1]).clip(1e-7, 1 - 1e-7)
        pairwise = np.zeros((len(wins), classes, classes))
        pairwise[:, first, second] = wins
        pairwise[:, second, first] = 1 - wins
        # The last row and column hold the constraint that the probabilities add up to 1.
        system = np.ones((len(wins), classes + 1, classes + 1))
        system[:, :-1, :-1] = -pairwise * pairwise.transpose(0, 2, 1)
        system[:, diagonal, diagonal] = (pairwise**2).sum(axis=1)
        system[:, -1, -1] = 0
        probabilities[start : start + chunk] = np.linalg.solve(system, np.eye(classes + 1)[-1])[:, :-1]
    return probabilities.clip(0, 1)
