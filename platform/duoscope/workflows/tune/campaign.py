"""A campaign over a space of settings: first the search, then the finalists again on fresh seeds."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from duoscope.cluster.executors.campaign import Campaign, Failure, Progress, Result, TrialRequest, TrialWork, failure_of
from duoscope.config.space import Space
from duoscope.errors import UnresumableError
from duoscope.host.progress import notice
from duoscope.results.trial import Trial
from duoscope.storage.job_storage import Folder
from duoscope.workflows.tune.journal import Journal
from duoscope.workflows.tune.pruning import Asha
from duoscope.workflows.tune.sampling import draw

#: The budget of a campaign that only its time, or its grid, ends.
UNLIMITED = 10**9
#: With only time as its budget, a campaign gives up after this many failures in a row.
_MOST_FAILURES_IN_A_ROW = 8


@dataclass(frozen=True, kw_only=True)
class SearchPlan:
    """What a campaign tries, and for how long."""

    space: Space
    #: The first trial's values.
    baseline: dict[str, Any]
    #: The points of the space's grid, which are tried in turn. A space with no grid has one empty point.
    grid_points: list[dict[str, Any]]
    seed: int
    most_trials: int
    minutes: float | None
    #: Whether a trial is stopped once it is clear that it cannot end within `minutes`.
    deadline: bool = False
    prune: bool = False
    finalists: int = 1
    #: The seeds with which each finalist runs again.
    fresh_seeds: Sequence[int] = ()


@dataclass(frozen=True)
class TrialRun:
    """One run of a trial: its first, or a recheck with a fresh seed."""

    trial: Trial
    fresh_seed: int | None
    #: Where the trained weights go, if they are to be kept.
    weights: Folder | None
    #: A folder that is removed when the run ends.
    scratch: Folder


class Objective(Protocol):
    """What a campaign maximises."""

    def __call__(self, run: TrialRun) -> TrialWork:
        """The work that scores the run's values. Its result is one number."""


class SettingsCampaign(Campaign):
    """Draws trials, prunes poor ones, and rechecks the best. It goes on from whatever its journal holds."""

    def __init__(self, plan: SearchPlan, objective: Objective, journal: Journal) -> None:
        super().__init__()
        self.plan = plan
        self.journal = journal
        self.trials = journal.trials
        #: Called after each run of a trial has ended.
        self.on_change: Callable[[Trial], None] = lambda trial: None
        self._objective = objective
        self._searching = True
        self._running: dict[str, TrialRun] = {}
        #: What runs before anything new is drawn. At first, the trials that a kill cut short.
        self._waiting = deque(self._first_run(trial) for trial in self.trials if not trial.has_ended)
        #: For each running trial, the time and the percentage of its first report.
        self._first_reports: dict[str, tuple[float, int]] = {}
        self._asha = Asha()
        for trial in self.trials:
            for percent, score in sorted(trial.curve.items()):
                self._asha.survives(trial.number, percent, score)

    def ask(self) -> TrialRequest | None:
        for run in iter(self._next_run, None):
            name = run.scratch.name
            self._running[name] = run
            try:
                return TrialRequest(name, self._objective(run))
            except Exception as error:  # such as values that are each allowed, but not together
                self.on_end(name, failure_of(error))
        return None

    def _next_run(self) -> TrialRun | None:
        if self._searching and not self._waiting:
            if self._has_budget():
                return self._first_run(self._new_trial())
            if not self._running:
                self._start_rechecks()
        return self._waiting.popleft() if self._waiting else None

    def _has_budget(self) -> bool:
        if not self.trials:  # the baseline always runs
            return True
        if self.plan.most_trials == UNLIMITED and self._keeps_failing():
            return False
        return self._seconds_left() > 0 and len(self.trials) < self.plan.most_trials

    def _seconds_left(self) -> float:
        return 60 * (self.plan.minutes or math.inf) - self.journal.elapsed

    def _keeps_failing(self) -> bool:
        latest = self.trials[-_MOST_FAILURES_IN_A_ROW:]
        return sum(trial.state == "failed" for trial in latest) == _MOST_FAILURES_IN_A_ROW

    def _new_trial(self) -> Trial:
        if self.trials:
            point = self.plan.grid_points[(len(self.trials) - 1) % len(self.plan.grid_points)]
            trial = draw(self.plan.space, self.trials, self.plan.seed, point)
        else:
            trial = Trial(number=0, values=self.plan.baseline)
        self.journal.record(trial)
        return trial

    def _first_run(self, trial: Trial) -> TrialRun:
        return TrialRun(trial, None, self.journal.weights(trial), self.journal.folder / f"scratch-{trial.number}")

    def _start_rechecks(self) -> None:
        """They belong to the same campaign, so that they find its workers ready."""
        self._searching = False
        for trial in self.finalists():
            for seed in self.plan.fresh_seeds:
                if seed not in trial.rechecks:
                    scratch = self.journal.folder / f"scratch-{trial.number}-{seed}"
                    self._waiting.append(TrialRun(trial, seed, None, scratch))
        if self._waiting:
            notice(f"Rechecking the finalists on fresh seeds: {len(self._waiting)} more runs")

    def on_progress(self, name: str, progress: Progress) -> bool:
        run = self._running[name]
        if run.fresh_seed is not None:
            return True
        run.trial.curve[progress.percent] = progress.score
        survives = self._asha.survives(run.trial.number, progress.percent, progress.score)
        if run.trial.is_baseline:
            return True
        if self.plan.deadline and self._would_overrun(name, progress.percent):
            return False
        return survives or not self.plan.prune

    def _would_overrun(self, name: str, percent: int) -> bool:
        """By its pace since its first report. The time before that is mostly its process's start."""
        if percent >= 100:
            return False
        now = self.journal.elapsed
        first_time, first_percent = self._first_reports.setdefault(name, (now, percent))
        seconds_a_percent = (now - first_time) / max(percent - first_percent, 1)
        return seconds_a_percent * (100 - percent) > self._seconds_left()

    def on_end(self, name: str, outcome: Result | Failure | None) -> None:
        run = self._running.pop(name)
        self._first_reports.pop(name, None)
        if run.fresh_seed is None:
            _conclude(run.trial, outcome, self.journal.elapsed)
        else:
            run.trial.rechecks[run.fresh_seed] = outcome.value if isinstance(outcome, Result) else None
        self.journal.record(run.trial)
        run.scratch.remove()
        self.journal.keep_weights_of(self.finalists())
        self.on_change(run.trial)

    def finalists(self) -> list[Trial]:
        """The best complete trials, and the baseline."""
        complete = [trial for trial in self.trials if trial.state == "complete"]
        ranked = sorted(complete, key=lambda trial: -(trial.score or 0))
        return [trial for place, trial in enumerate(ranked) if place < self.plan.finalists or trial.is_baseline]

    def winner(self) -> Trial:
        """The best on fresh seeds, where a failure counts as nothing. Of equals, the baseline, else the earliest."""
        if not self.finalists():
            failed = next(trial for trial in self.trials if trial.error)
            raise UnresumableError(f"No trial finished. The first to fail was trial {failed.number}: {failed.error}")
        return max(self.finalists(), key=lambda trial: (_mean_score(trial), -trial.number))


def _conclude(trial: Trial, outcome: Result | Failure | None, elapsed: float) -> None:
    trial.ended = elapsed
    if isinstance(outcome, Result):
        trial.state = "complete"
        trial.score = outcome.value
    elif isinstance(outcome, Failure):
        trial.state = "failed"
        trial.error = outcome.cause
    else:
        trial.state = "pruned"


def _mean_score(trial: Trial) -> float:
    scores = list(trial.rechecks.values()) or [trial.score]
    return float(np.mean([score or 0 for score in scores]))
