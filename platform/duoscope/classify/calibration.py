"""Temperature scaling: scores to probabilities, without changing which class wins."""

import numpy as np
from scipy.special import log_softmax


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
