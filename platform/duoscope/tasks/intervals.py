"""95% confidence intervals that hold their coverage on small, perfect and grouped samples.

The rows of a group, such as one patient's scans, tend to be right or wrong together, so the variance of an estimate
is taken between groups. That variance is zero for a perfect sample, and too small whenever the bad groups happen not
to have been drawn. So each end of an interval allows for one more group than was seen: a wholly wrong one for the
lower end, and a wholly right one for the upper. The end is then a quantile of the beta distribution with that mean
and variance, as in Korn and Graubard (1998). For independent rows this is exactly Clopper and Pearson's interval.

Nothing is resampled, so an interval does not depend on a seed or on the order of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import betaincinv

_TAIL = 0.025


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def interval(self) -> list[float]:
        return [self.low, self.high]

    def spanning(self, lowest: float, highest: float) -> "Estimate":
        """This estimate from 0 to 1, on a scale from `lowest` to `highest`."""
        return Estimate(*(lowest + (highest - lowest) * share for share in self))


@dataclass(frozen=True)
class Tally:
    """A mean of scores from 0 to 1, such as a proportion, kept as sums for each group that has rows in it."""

    #: (g,) each: the group's number, the sum of its scores, and the most that this sum could be.
    groups: np.ndarray
    sums: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """From each row's score, group number and weight, all (n,). A boolean weight selects rows."""
        weights = np.ones(len(scores)) if weights is None else weights.astype(float)
        sizes = np.bincount(groups, weights)
        sums = np.bincount(groups, weights * scores)
        present = np.flatnonzero(sizes)
        return cls(present, sums[present], sizes[present])

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.sizes.sum())

    @property
    def group_share(self) -> float:
        """The share of all rows that a typical row's group has: one over Kish's effective number of groups."""
        return _typical_share(self.sizes)

    def residuals(self, expected: float | np.ndarray) -> np.ndarray:
        """(g,) how far each group moves the mean from `expected`. Their squares add up to the mean's variance."""
        return (self.sums - expected * self.sizes) / self.sizes.sum()


def mean_estimate(tally: Tally) -> Estimate:
    """A proportion, or a mean such as MAP. Without any rows it is 0, and could be anything."""
    if not len(tally):
        return Estimate(0.0, 0.0, 1.0)
    variance = np.square(tally.residuals(tally.mean)).sum()
    return beta_estimate(tally.mean, variance, tally.group_share)


def macro_estimate(tallies: Sequence[Tally]) -> Estimate:
    """The unweighted mean of several classes' means. A class without rows counts as 0, and could be anything."""
    measured = [tally for tally in tallies if len(tally)]
    if not measured:
        return Estimate(0.0, 0.0, 1.0)
    value, low, high = _mean_of_means(measured)
    share = len(measured) / len(tallies)
    return Estimate(value * share, low * share, high * share + (1 - share))


def mean_of_estimates(estimates: Sequence[Estimate], variance: float, unseen: float) -> Estimate:
    """The mean of several classes' metrics, given its `variance`. See `beta_estimate` for `unseen`."""
    value, lowest, highest = np.mean(estimates, axis=0).tolist()
    pooled = beta_estimate(value, variance, unseen)
    # A class cannot move the mean further than its own interval allows, which matters when it has a row or two.
    return Estimate(value, max(pooled.low, lowest), min(pooled.high, highest))


def _mean_of_means(tallies: Sequence[Tally]) -> Estimate:
    value = float(np.mean([tally.mean for tally in tallies]))
    residuals = [tally.residuals(_expected_of_each_group(tally, value)) / len(tallies) for tally in tallies]
    variance = np.square(sum_by_group(tallies, residuals)).sum()

    # The unseen group may span the classes as the seen ones do, or fall wholly within the smallest class.
    weights = sum_by_group(tallies, [tally.sizes / tally.sizes.sum() for tally in tallies])
    within_one_class = max(tally.group_share for tally in tallies) / len(tallies)
    unseen = max(_typical_share(weights), within_one_class)
    return mean_of_estimates([mean_estimate(tally) for tally in tallies], variance, unseen)._replace(value=value)


def _expected_of_each_group(tally: Tally, overall: float) -> np.ndarray:
    """(g,) the mean of the class's other groups, with one more at the `overall` mean of all classes.

    Measured against its class's own mean, the only group of a class would seem to have no variance.
    """
    other_sums = tally.sums.sum() - tally.sums
    other_sizes = tally.sizes.sum() - tally.sizes
    one_group = tally.sizes.mean()
    return (other_sums + overall * one_group) / (other_sizes + one_group)


def sum_by_group(tallies: Sequence[Tally], values: Sequence[np.ndarray]) -> np.ndarray:
    """Add up `values`, which has an array (g,) for each tally, for the groups that several tallies share."""
    return np.bincount(np.concatenate([tally.groups for tally in tallies]), np.concatenate(values))


def _typical_share(sizes: np.ndarray) -> float:
    return float(np.square(sizes / sizes.sum()).sum())


def beta_estimate(value: float, variance: float, unseen: float) -> Estimate:
    """For a `value` from 0 to 1. `unseen` is the size of the group that each end allows for, over the sample's."""
    return Estimate(value, _lower_end(value, variance, unseen), 1 - _lower_end(1 - value, variance, unseen))


def _lower_end(value: float, variance: float, unseen: float) -> float:
    if value <= 1e-12:
        return 0.0
    # The mean and the variance that the sample would have with the unseen group, all of whose scores are 0.
    mean = value / (1 + unseen)
    variance = variance / (1 + unseen) ** 2 + (unseen * mean) ** 2 / (1 + unseen)
    effective_rows = mean * (1 - mean) / variance
    return min(float(betaincinv(effective_rows * mean, effective_rows * (1 - mean), _TAIL)), value)
