"""Choosing C and gamma by cross-validation: over a whole grid, or from coarse to fine."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from duoscope.classify.svm.machine import SvmProblem

#: (gamma, C)
Setting = tuple[float, float]
#: For one SVM, each setting's cross-validated accuracy; None for one that was dropped after its first folds.
Surface = dict[Setting, float | None]

_FIRST_FOLDS = 3
_GAMMA_LIMITS, _C_LIMITS = (2**-8, 2**6), (2**-6, 2**12)


@dataclass(frozen=True)
class SvmTrial:
    """One gamma of one SVM, at several values of C. They share a kernel matrix, so they are one unit of work."""

    machine: str
    gamma: float
    costs: tuple[float, ...]
    folds: tuple[int, ...]


#: Gets a trial that has ended, and its accuracies (folds, costs).
OnTrial = Callable[[SvmTrial, np.ndarray], None]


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
        self.machine, self.refine, self._start = machine, refine, list(itertools.product(gammas, costs))
        self.folds = tuple(np.unique(folds).tolist())
        self._first = self.folds[:_FIRST_FOLDS] if refine else self.folds
        self._first_rows = int(np.isin(folds, self._first).sum())
        self._scores: dict[Setting, dict[int, float]] = defaultdict(dict)
        #: Trials that ended before a kill. The search goes over the same rounds, and takes these as they were.
        self.earlier: dict[SvmTrial, np.ndarray] = {}

    def record(self, trial: SvmTrial, accuracies: np.ndarray) -> None:
        """`accuracies` is (folds, costs)."""
        for cost, column in zip(trial.costs, np.transpose(accuracies), strict=True):
            self._scores[trial.gamma, cost].update(zip(trial.folds, column.tolist(), strict=True))

    @property
    def surface(self) -> Surface:
        return {
            setting: float(np.mean([scores[fold] for fold in self.folds])) if len(scores) == len(self.folds) else None
            for setting, scores in self._scores.items()
        }

    def next_round(self) -> list[SvmTrial]:
        while trials := self._round():
            for trial in trials:
                if trial in self.earlier:
                    self.record(trial, self.earlier[trial])
            if remaining := [trial for trial in trials if trial not in self.earlier]:
                return remaining
        return []

    def _round(self) -> list[SvmTrial]:
        if not self._scores:
            return self._trials(self._start, self._first)
        if not self.refine:
            return []
        surface = self.surface
        early = {setting: np.mean([scores[fold] for fold in self._first]) for setting, scores in self._scores.items()}
        bar = max(early.values())
        # About two standard errors of the difference between two settings on the same rows.
        margin = np.sqrt((bar * (1 - bar) + 0.01) / self._first_rows) * 1.25
        if near := [setting for setting, score in surface.items() if score is None and early[setting] >= bar - margin]:
            return self._trials(near, self.folds[len(self._first) :])
        gamma, cost = best_setting(surface)
        around = [(gamma * a, cost * b) for a in (0.5, 1, 2) for b in (0.25, 0.5, 1, 2, 4)]
        allowed = [
            (g, c) for g, c in around if _GAMMA_LIMITS[0] <= g <= _GAMMA_LIMITS[1] and _C_LIMITS[0] <= c <= _C_LIMITS[1]
        ]
        return self._trials([setting for setting in allowed if setting not in surface], self._first)

    def _trials(self, settings: list[Setting], folds: tuple[int, ...]) -> list[SvmTrial]:
        by_gamma = itertools.groupby(sorted(set(settings)), key=lambda setting: setting[0])
        return [SvmTrial(self.machine, gamma, tuple(cost for _, cost in group), folds) for gamma, group in by_gamma]


def search_here(problems: dict[str, SvmProblem], searches: Mapping[str, SvmSearch], on_trial: OnTrial) -> None:
    """Run each search to its end in this process. `problems` is used up, so that one has its distances at a time."""
    for machine, search in searches.items():
        problem = problems.pop(machine)
        while trials := search.next_round():
            for trial in trials:
                search.record(trial, accuracies := problem.cross_validate(trial.gamma, trial.costs, trial.folds))
                on_trial(trial, accuracies)
