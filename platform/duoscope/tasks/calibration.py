"""Fitting logits to held-out rows so that they give true probabilities, without changing the order of the rows."""

import numpy as np
from scipy.special import expit, log_softmax

#: How far from 1 a slope's logarithm, and from 0 an offset, is expected to be before any row is seen.
_PRIOR_DEVIATIONS = np.array([1.0, 3.0])


def fit_temperature(logits: np.ndarray, targets: np.ndarray) -> float:
    """The T at which softmax(logits / T) best fits held-out `targets` (n,), for `logits` (n, m)."""
    from scipy.optimize import minimize_scalar

    # As in Platt's method, n rows without a mistake are no proof of certainty.
    smoothing = 1 / (len(targets) + 2)
    soft_targets = np.full(logits.shape, smoothing / logits.shape[1])
    soft_targets[np.arange(len(targets)), targets] += 1 - smoothing

    def loss(log_temperature: float) -> float:
        return -float((soft_targets * log_softmax(logits / np.exp(log_temperature), axis=1)).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x))


def fit_sigmoid(logits: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """Platt's slope and offset, at which sigmoid(slope * logit + offset) best fits `positive`. Both are (n,).

    The slope is above 0. Where the rows are few, a prior keeps the logits near to what they were.
    """
    from scipy.optimize import minimize

    positives = positive.sum()
    negatives = len(positive) - positives
    soft_targets = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_slope, offset = parameters
        scaled = np.exp(log_slope) * logits
        error = expit(scaled + offset) - soft_targets
        misfit = (np.logaddexp(0, scaled + offset) - soft_targets * (scaled + offset)).sum()
        pull = parameters / _PRIOR_DEVIATIONS**2
        return misfit + pull @ parameters / 2, np.array([error @ scaled, error.sum()]) + pull

    log_slope, offset = minimize(loss, np.zeros(2), jac=True, method="L-BFGS-B", bounds=[(-4, 4), (None, None)]).x
    return float(np.exp(log_slope)), float(offset)
