"""How well a class's probabilities put its rows above the others: AUROC and average precision, with intervals."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from duoscope.tasks.intervals import Estimate, Tally, beta_estimate, mean_of_estimates, sum_by_group


class ClassRanking:
    """One class's scores, on rows of which some are positive and some negative.

    Args:
        scores: (n,) the class's probabilities.
        indicators: (n,) 1 for a positive row, 0 for a negative one, and -1 for one to leave out.
        groups: (n,) each row's group number. By default each row is a group.
    """

    def __init__(self, scores: np.ndarray, indicators: np.ndarray, groups: np.ndarray | None = None) -> None:
        self.positive = indicators == 1
        self.negative = indicators == 0
        self._groups = np.arange(len(scores)) if groups is None else groups
        self._positives = scores[self.positive]
        self._negatives = scores[self.negative]

    @property
    def is_defined(self) -> bool:
        return bool(len(self._positives) and len(self._negatives))

    @cached_property
    def placements(self) -> tuple[np.ndarray, np.ndarray]:
        """For each positive row, the share of negatives below it; and for each negative, of positives above it."""
        return _share_below(self._positives, self._negatives), 1 - _share_below(self._negatives, self._positives)

    @property
    def auroc(self) -> float:
        """The chance that a positive row outscores a negative one, where a tie counts half."""
        return float(self.placements[0].mean())

    @cached_property
    def average_precision(self) -> float:
        """The mean, over the positive rows, of the precision among the rows that score at least as high."""
        hits = _count_at_least(self._positives, self._positives)
        false_alarms = _count_at_least(self._positives, self._negatives)
        return float((hits / (hits + false_alarms)).mean())

    @cached_property
    def sides(self) -> tuple[Tally, Tally]:
        """The `placements`, summed by group."""
        of_positives, of_negatives = self.placements
        return Tally.of(of_positives, self._groups[self.positive]), Tally.of(of_negatives, self._groups[self.negative])

    @property
    def group_share(self) -> float:
        """A typical group's share of the positives or of the negatives, whichever is larger."""
        return max(side.group_share for side in self.sides)

    @property
    def precision_variance(self) -> float:
        """Average precision varies about as a proportion of the positives does (Boyd, Eng and Page, 2013)."""
        return self.average_precision * (1 - self.average_precision) * self.group_share

    def auroc_estimate(self) -> Estimate:
        return beta_estimate(self.auroc, _auroc_variance([self]), self.group_share)

    def average_precision_estimate(self) -> Estimate:
        return beta_estimate(self.average_precision, self.precision_variance, self.group_share)


def class_rankings(
    probabilities: np.ndarray, indicators: np.ndarray, groups: np.ndarray | None = None
) -> list[ClassRanking]:
    """Those of the classes that have both positive and negative rows, from two arrays (n, m)."""
    rankings = (ClassRanking(*columns, groups) for columns in zip(probabilities.T, indicators.T, strict=True))
    return [ranking for ranking in rankings if ranking.is_defined]


def macro_auroc(rankings: Sequence[ClassRanking]) -> Estimate:
    estimates = [ranking.auroc_estimate() for ranking in rankings]
    return mean_of_estimates(estimates, _auroc_variance(rankings), _unseen_share(rankings))


def macro_average_precision(rankings: Sequence[ClassRanking]) -> Estimate:
    estimates = [ranking.average_precision_estimate() for ranking in rankings]
    variance = sum(ranking.precision_variance for ranking in rankings) / len(rankings) ** 2
    return mean_of_estimates(estimates, variance, _unseen_share(rankings))


def _auroc_variance(rankings: Sequence[ClassRanking]) -> float:
    """That of their mean AUROC: DeLong's, summed within groups as in Obuchowski (1997)."""
    sides = []
    residuals = []
    for ranking in rankings:
        for side in ranking.sides:
            sides.append(side)
            residuals.append(side.residuals(ranking.auroc) / len(rankings))
    return float(np.square(sum_by_group(sides, residuals)).sum())


def _unseen_share(rankings: Sequence[ClassRanking]) -> float:
    """The most that one more group could weigh in a mean over the classes: it is of the rarest one."""
    return max(ranking.group_share for ranking in rankings) / len(rankings)


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `scores`, the share of `others` that are lower. A tie counts half."""
    others = np.sort(others)
    return (np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")) / (2 * len(others))


def _count_at_least(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    return len(others) - np.searchsorted(np.sort(others), scores, "left")
