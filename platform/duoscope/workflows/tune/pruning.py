"""Stopping poor trials early, by asynchronous successive halving (ASHA; Li et al., 2020)."""

import numpy as np

_KEEP_ONE_IN = 4
#: The percentages of a trial's epochs at which it is judged.
RUNGS = (12, 12 * _KEEP_ONE_IN)


class Asha:
    """At each rung, a trial goes on only if it is in the top quarter of those that reached the rung before it."""

    def __init__(self) -> None:
        self._scores: dict[int, dict[int, float]] = {rung: {} for rung in RUNGS}

    def survives(self, trial: int, percent: int, score: float) -> bool:
        """Judge the trial with this number at the highest rung that it has reached and not been judged at."""
        if percent >= 100:  # the costly part is done
            return True
        due = [rung for rung in RUNGS if rung <= percent and trial not in self._scores[rung]]
        if not due:
            return True
        scores = self._scores[max(due)]
        earlier = list(scores.values())
        scores[trial] = score
        return not earlier or bool(score >= np.nanpercentile(earlier, 100 * (1 - 1 / _KEEP_ONE_IN)))
