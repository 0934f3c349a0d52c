"""Choosing C and gamma by cross-validation: over a whole grid, or from coarse to fine."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

#: (gamma, C)
Setting = tuple[float, float]
#: For one SVM, each setting's cross-validated accuracy; None for one that was dropped after its first folds.
Surface = dict[Setting, float | None]

_FIRST_FOLDS = 3
_GAMMA_LIMITS = (2**-8, 2**6)
_C_LIMITS = (2**-6, 2**12)


@dataclass(frozen=True)
class SvmTrial:
    """One gamma of one SVM, at several values of C. They share a kernel matrix, so they are one unit of work."""

    machine: str
    gamma: float
    costs: tuple[float, ...]
    folds: tuple[int, ...]


def best_setting(surface: Surface) -> Setting:
    """The most accurate setting; of equals, the smoothest."""
    scores = {setting: round(score, 9) for setting, score in surface.items() if score is not None}
    return min(scores, key=lambda setting: (-scores[setting], setting[1], setting[0]))


class SvmSearch:
    """One SVM's search, in rounds: run what `next_round` gives, `record` each, and ask again until it is empty.

    With `refine`, a setting runs three folds, and the rest only if it is then near the best. The best one's
    neighbours at half and double its values are tried next, which both refines the grid and widens it where the
    best is on its edge. The rounds do not depend on the order in which trials end.
    """

    def __init__(
        self, machine: str, gammas: Sequence[float], costs: Sequence[float], folds: np.ndarray, refine: bool
    ) -> None:
        """`folds` (n,) is the fold of each row that is scored."""
        self.machine = machine
        self.refine = refine
        self.folds = tuple(np.unique(folds).tolist())
        self._grid = list(itertools.product(gammas, costs))
        self._first_folds = self.folds[:_FIRST_FOLDS] if refine else self.folds
        self._rows_in_first_folds = int(np.isin(folds, self._first_folds).sum())
        #: Each setting's accuracy on each fold that it has run.
        self._scores: dict[Setting, dict[int, float]] = defaultdict(dict)

    def record(self, trial: SvmTrial, accuracies: np.ndarray) -> None:
        """Take in a trial's `accuracies` (folds, costs)."""
        for cost, column in zip(trial.costs, np.transpose(accuracies), strict=True):
            self._scores[trial.gamma, cost].update(zip(trial.folds, column.tolist(), strict=True))

    @property
    def surface(self) -> Surface:
        surface: Surface = {}
        for setting, scores in self._scores.items():
            finished = len(scores) == len(self.folds)
            surface[setting] = self._mean(setting, self.folds) if finished else None
        return surface

    def next_round(self) -> list[SvmTrial]:
        """The trials to run next. There are none once the search has ended."""
        if not self._scores:
            return self._trials(self._grid, self._first_folds)
        if not self.refine:
            return []
        contenders = self._unfinished_contenders()
        if contenders:
            return self._trials(contenders, self.folds[len(self._first_folds) :])
        return self._trials(self._untried_neighbours(), self._first_folds)

    def _mean(self, setting: Setting, folds: Sequence[int]) -> float:
        return float(np.mean([self._scores[setting][fold] for fold in folds]))

    def _unfinished_contenders(self) -> list[Setting]:
        """The settings that have run only the first folds, and on those are near the best."""
        early = {setting: self._mean(setting, self._first_folds) for setting in self._scores}
        best = max(early.values())
        # About two standard errors of the difference between two settings on the same rows.
        margin = np.sqrt((best * (1 - best) + 0.01) / self._rows_in_first_folds) * 1.25
        return [setting for setting, score in self.surface.items() if score is None and early[setting] >= best - margin]

    def _untried_neighbours(self) -> list[Setting]:
        best_gamma, best_cost = best_setting(self.surface)
        gammas = _within([best_gamma * factor for factor in (0.5, 1, 2)], _GAMMA_LIMITS)
        costs = _within([best_cost * factor for factor in (0.25, 0.5, 1, 2, 4)], _C_LIMITS)
        return [setting for setting in itertools.product(gammas, costs) if setting not in self._scores]

    def _trials(self, settings: list[Setting], folds: tuple[int, ...]) -> list[SvmTrial]:
        """One trial for each gamma among the settings."""
        costs_by_gamma = defaultdict(list)
        for gamma, cost in sorted(set(settings)):
            costs_by_gamma[gamma].append(cost)
        return [SvmTrial(self.machine, gamma, tuple(costs), folds) for gamma, costs in costs_by_gamma.items()]


def _within(values: list[float], limits: tuple[float, float]) -> list[float]:
    lowest, highest = limits
    return [value for value in values if lowest <= value <= highest]
