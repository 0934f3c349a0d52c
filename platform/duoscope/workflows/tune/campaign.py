"""Which trial runs next, and what becomes of it: first the search, then the finalists on fresh seeds."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from duoscope.cluster.executors.campaign import Update, Work
from duoscope.cluster.placement import Placement
from duoscope.config.jobs.tune import TuneJob
from duoscope.config.space import Space
from duoscope.errors import UnresumableError
from duoscope.host.progress import notice
from duoscope.results.trial import Trial
from duoscope.workflows.tune.journal import Journal
from duoscope.workflows.tune.objectives import Networks, Pipelines
from duoscope.workflows.tune.sampling import draw

_USUAL_TRIALS = 24


class Campaign:
    """An `Agenda`. A trial's name is its number; a recheck's is `number/seed`."""

    def __init__(self, job: TuneJob, space: Space, subject: Networks | Pipelines, journal: Journal) -> None:
        self.job, self.space, self.subject, self.journal, self.trials = job, space, subject, journal, journal.trials
        self.on_change: Callable[[Trial], None] = lambda trial: None
        resolved = subject.resolved.model_dump(mode="json")
        self._baseline = {key: reduce(dict.__getitem__, key.split("."), resolved) for key in space.parameters}
        self._points = list(space.grid_points())
        if space.is_grid:  # the baseline may be one of the points
            self._points = [point for point in self._points if self.job_of(point) != self.job_of(self._baseline)]
        unlimited = 10**9 if job.minutes or space.is_grid else _USUAL_TRIALS
        self.budget = min(job.trials or unlimited, 1 + len(self._points) if space.is_grid else 10**9)
        self.placement: Placement = subject.place(self.budget)
        #: Trials and seeds that are to run before anything new is drawn.
        self._waiting: list[tuple[Trial, int | None]] = [(t, None) for t in self.trials if t.state == "running"]
        self._searching = True

    def job_of(self, values: dict[str, Any], seed: int | None = None) -> Any:
        return self.job.trial(values, seed)

    def _new_trial(self) -> Trial | None:
        if not self.trials:
            return Trial(number=0, values=self._baseline)
        if len(self.trials) >= self.budget or self.journal.elapsed >= 60 * (self.job.minutes or np.inf):
            return None
        return draw(self.space, self.trials, self.job.seed, self._points[(len(self.trials) - 1) % len(self._points)])

    def next(self) -> tuple[str, Work, bool] | None:
        while True:
            if not self._waiting:
                if not self._searching or (new := self._new_trial()) is None:
                    return None
                self.journal.record(new)
                self._waiting.append((new, None))
            trial, seed = self._waiting.pop(0)
            name = str(trial.number) if seed is None else f"{trial.number}/{seed}"
            keep = self.journal.weights(trial) if seed is None else None
            try:
                work = self.subject.work(self.job_of(trial.values, seed), self.placement, keep, self._scratch(name))
            except Exception as error:  # such as values that are each allowed, but not together
                self.end(name, str(error))
                continue
            return name, work, self.job.prune and seed is None and trial.number > 0

    def _scratch(self, name: str) -> Any:
        return self.journal.folder / f"scratch-{name.replace('/', '-')}"

    def update(self, name: str, update: Update) -> None:
        number, _, seed = name.partition("/")
        trial = self.trials[int(number)]
        if update.progress is None and seed:
            trial.rechecks[int(seed)] = update.score
        elif update.progress is None:
            trial.score = update.score
        elif not seed:
            trial.curve[update.progress] = update.score

    def end(self, name: str, error: str | None) -> None:
        number, _, seed = name.partition("/")
        trial = self.trials[int(number)]
        if seed:
            trial.rechecks.setdefault(int(seed), None)
        else:
            trial.state = "failed" if error else "pruned" if trial.score is None else "complete"
            trial.error, trial.ended = error, self.journal.elapsed
        self.journal.record(trial)
        self._scratch(name).remove()
        kept, stored = {finalist.number for finalist in self.finalists()}, self.journal.folder.names("weights-")
        for other in self.trials:
            if other.state != "running" and other.number not in kept and self.journal.weights(other).name in stored:
                self.journal.weights(other).remove()
        self.on_change(trial)

    def finalists(self) -> list[Trial]:
        """The best complete trials, and the baseline."""
        complete = [trial for trial in self.trials if trial.state == "complete"]
        ranked = sorted(complete, key=lambda trial: -(trial.score or 0))
        return [trial for place, trial in enumerate(ranked) if place < self.job.finalists or trial.number == 0]

    def move_on(self) -> bool:
        """From the search to the rechecks, which so find their actors ready."""
        if self._searching:
            self._searching, seeds = False, range(self.job.seed + 1, self.job.seed + 1 + self.job.recheck)
            self._waiting = [(t, seed) for t in self.finalists() for seed in seeds if seed not in t.rechecks]
            if self._waiting:
                notice(f"Rechecking the finalists on fresh seeds: {len(self._waiting)} more runs")
        return bool(self._waiting)

    def winner(self) -> Trial:
        """The best on fresh seeds, where a failure counts as nothing. Of equals, the baseline, else the earliest."""
        if not self.finalists():
            failed = next(trial for trial in self.trials if trial.error)
            raise UnresumableError(f"No trial finished. The first to fail was trial {failed.number}: {failed.error}")

        def merit(trial: Trial) -> tuple[float, int]:
            scores = list(trial.rechecks.values()) or [trial.score]
            return float(np.mean([score or 0 for score in scores])), -trial.number

        return max(self.finalists(), key=merit)
