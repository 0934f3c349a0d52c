"""Whether one system's lead over another on the same cases could be chance."""

from collections.abc import Mapping, Sequence

import numpy as np

_DRAWS = 10_000
_DRAWS_AT_ONCE = 100


def paired_p(differences: np.ndarray, groups: Sequence[str] | np.ndarray) -> float:
    """Fisher's randomisation test, two-sided (Smucker et al., 2007). The cases of a group change sign together.

    Args:
        differences: (n,) one system's score on each case, less the other's.
        groups: (n,) each case's group.
    """
    _, group_numbers = np.unique(groups, return_inverse=True)
    sums = np.bincount(group_numbers, differences)
    sums = sums[sums != 0]
    if not len(sums):
        return 1.0
    observed = abs(sums.sum()) * (1 - 1e-9)  # so that rounding cannot hide an equal total
    if 2 ** len(sums) <= _DRAWS:
        return float((np.abs(_every_total(sums)) >= observed).mean())
    as_extreme = (np.abs(_random_totals(sums)) >= observed).sum()
    return float((1 + as_extreme) / (1 + _DRAWS))


def _every_total(sums: np.ndarray) -> np.ndarray:
    """The total of `sums` under each way to give them signs."""
    bits = (np.arange(2 ** len(sums))[:, None] >> np.arange(len(sums))) & 1
    return (2 * bits - 1) @ sums


def _random_totals(sums: np.ndarray) -> np.ndarray:
    """Totals of `sums` under random signs. Equal sums are drawn together, so that many cost no more than a few."""
    sizes, counts = np.unique(np.abs(sums), return_counts=True)
    random = np.random.default_rng(0)
    totals = []
    for _ in range(_DRAWS // _DRAWS_AT_ONCE):
        positive = random.binomial(counts, 0.5, (_DRAWS_AT_ONCE, len(counts)))
        totals.append((2 * positive - counts) @ sizes)
    return np.concatenate(totals)


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """The p-values, adjusted by Holm's method for there being several comparisons."""
    adjusted = {}
    highest = 0.0
    for place, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = max(highest, p_values[name] * (len(p_values) - place))
        adjusted[name] = min(highest, 1.0)
    return {name: adjusted[name] for name in p_values}
