"""Class probabilities from one-against-one decision values (Eq. 1)."""

import numpy as np
from scipy.special import expit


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
    rows, pairs = np.arange(len(targets)).repeat(classes - 1), pairs_of(classes)[targets].ravel()
    values, counts = decisions.astype(float).ravel(), np.bincount(targets, minlength=classes)
    # Platt's targets, short of 0 and 1, keep a separable pair's slope finite.
    doubt = 1 / (counts[targets[rows]] + 2)
    wanted = np.where(targets[rows] == first[pairs], 1 - doubt, doubt)

    def total(terms: np.ndarray) -> np.ndarray:
        return np.bincount(pairs, terms, len(first))

    def loss(sigmoids: np.ndarray) -> np.ndarray:
        logits = sigmoids[0, pairs] * values + sigmoids[1, pairs]
        return total(np.logaddexp(0, logits) - wanted * logits)

    sigmoids = np.stack([np.zeros(len(first)), np.log((counts[first] + 1) / (counts[second] + 1))])
    for _ in range(100):
        fitted = expit(sigmoids[0, pairs] * values + sigmoids[1, pairs])
        error, weight = fitted - wanted, fitted * (1 - fitted)
        g, h = total(error * values), total(error)
        if max(np.abs(g).max(), np.abs(h).max()) < 1e-5:
            break
        a, b, c = total(weight * values**2) + 1e-9, total(weight * values), total(weight) + 1e-9
        step, before = np.stack([c * g - b * h, a * h - b * g]) / (a * c - b * b), loss(sigmoids)
        for _ in range(30):
            worse = loss(sigmoids - step) > before + 1e-9
            if not worse.any():
                break
            step[:, worse] /= 2
        sigmoids -= step
    return sigmoids


def couple(decisions: np.ndarray, sigmoids: np.ndarray, classes: int) -> np.ndarray:
    """(n, pairs) decision values to (n, m) probabilities, by Wu, Lin and Weng's second method (2004).

    It minimises the sum of (r_ji p_i - r_ij p_j)^2 over p that sum to 1, which is one linear system a row.
    """
    first, second = np.triu_indices(classes, 1)
    diagonal = np.arange(classes)
    probabilities = np.empty((len(decisions), classes))
    chunk = max(1, 2_000_000 // classes**2)
    for start in range(0, len(decisions), chunk):
        wins = expit(sigmoids[0] * decisions[start : start + chunk] + sigmoids[1]).clip(1e-7, 1 - 1e-7)
        pairwise = np.zeros((len(wins), classes, classes))
        pairwise[:, first, second], pairwise[:, second, first] = wins, 1 - wins
        system = np.ones((len(wins), classes + 1, classes + 1))
        system[:, :-1, :-1] = -pairwise * pairwise.transpose(0, 2, 1)
        system[:, diagonal, diagonal] = (pairwise**2).sum(axis=1)
        system[:, -1, -1] = 0
        probabilities[start : start + chunk] = np.linalg.solve(system, np.eye(classes + 1)[-1])[:, :-1]
    return probabilities.clip(0, 1)
