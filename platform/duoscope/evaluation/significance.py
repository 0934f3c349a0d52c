"""Whether one system's lead over another on the same cases could be chance."""

from collections.abc import Mapping, Sequence

import numpy as np

_DRAWS, _AT_ONCE = 10_000, 100


def paired_p(differences: np.ndarray, groups: Sequence[str] | np.ndarray) -> float:
    """Fisher's randomisation test, two-sided (Smucker et al., 2007). The cases of a group change sign together."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], differences)
    if not len(sums := sums[sums != 0]):
        return 1.0
    observed = abs(sums.sum()) * (1 - 1e-9)
    if 2 ** len(sums) <= _DRAWS:
        signs = (np.arange(2 ** len(sums))[:, None] >> np.arange(len(sums))) & 1
        return float((np.abs((2 * signs - 1) @ sums) >= observed).mean())
    # Groups with the same difference are drawn together, so that many cases cost no more than a few.
    sizes, counts = np.unique(np.abs(sums), return_counts=True)
    random = np.random.default_rng(0)
    batches = (random.binomial(counts, 0.5, (_AT_ONCE, len(counts))) for _ in range(_DRAWS // _AT_ONCE))
    totals = np.concatenate([(2 * positive - counts) @ sizes for positive in batches])
    return float((1 + (np.abs(totals) >= observed).sum()) / (1 + _DRAWS))


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Adjusted for there being several comparisons."""
    order = sorted(p_values, key=p_values.__getitem__)
    adjusted = np.maximum.accumulate([p_values[name] * (len(order) - place) for place, name in enumerate(order)])
    return {name: min(float(adjusted[order.index(name)]), 1.0) for name in p_values}
