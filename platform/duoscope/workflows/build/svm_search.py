"""The search of C and gamma for all of a build's SVMs, as one campaign."""

import json
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

import numpy as np

from duoscope.classify.svm.selection import SvmSearch, SvmTrial
from duoscope.cluster.executors.campaign import Campaign, Failure, Result, TrialRequest
from duoscope.cluster.placement import TrialDemand
from duoscope.errors import DuoscopeError
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import fingerprint

if TYPE_CHECKING:  # every trial's process imports this module, and must not wait for MLflow
    from duoscope.classify.ensemble import Problem
    from duoscope.tracking.runs import Run


@dataclass(frozen=True)
class CrossValidation:
    """The objective: a trial's accuracies (folds, costs) on one SVM's rows. For findings, they are mean AUROCs."""

    trial: SvmTrial

    def run(self, shared: "Problem") -> Iterator[Result]:
        accuracies = shared.cross_validate(self.trial.gamma, self.trial.costs, self.trial.folds)
        yield Result(accuracies.tolist())


class SvmJournal:
    """The ended trials, each as a file in `folder` and as a child of `run`. The file is written first."""

    def __init__(self, folder: Folder, run: "Run") -> None:
        self._folder = folder
        self._run = run
        self._children = run.children()

    def read(self) -> dict[SvmTrial, np.ndarray]:
        """The accuracies of the trials that ended before a kill. Those that MLflow missed are logged now."""
        earlier = {}
        for record in self._folder.contents("svm-"):
            machine, gamma, costs, folds, accuracies = json.loads(record)
            trial = SvmTrial(machine, gamma, tuple(costs), tuple(folds))
            earlier[trial] = np.array(accuracies)
            self._publish(trial, earlier[trial])
        return earlier

    def record(self, trial: SvmTrial, accuracies: np.ndarray) -> None:
        record = json.dumps([*astuple(trial), accuracies.tolist()])
        self._folder.write(f"svm-{fingerprint(astuple(trial))}.json", record.encode())
        self._publish(trial, accuracies)

    def _publish(self, trial: SvmTrial, accuracies: np.ndarray) -> None:
        name = _name_of(trial)
        child, running = self._children.get(name) or (self._run.child(name), True)
        if running:
            means = accuracies.mean(axis=0).tolist()
            child.log({"feature": trial.machine, "gamma": trial.gamma, "C": trial.costs, "folds": trial.folds})
            child.log_series({"accuracy": {0: max(means)}, "accuracy_by_C": dict(enumerate(means))})
            child.end()


def _name_of(trial: SvmTrial) -> str:
    return f"{trial.machine} gamma={trial.gamma:g} C={trial.costs[0]:g}.. fold={trial.folds[0]}.."


class SvmCampaign(Campaign):
    """Runs each SVM's search round by round. Trials that the journal has do not run again."""

    def __init__(
        self, problems: Mapping[str, "Problem"], searches: Mapping[str, SvmSearch], journal: SvmJournal | None = None
    ) -> None:
        super().__init__()
        self.shared = dict(problems)
        self.searches = searches
        most_rows = max(len(problem.targets) for problem in problems.values())
        # An actor holds two SVMs' distances, a kernel and a class pair's part of it.
        self.demand = TrialDemand(trials=4 * len(problems), memory=16 * most_rows**2 + 2**29, brief=True)
        #: How many trials have ended, before a kill or since.
        self.trial_count = 0
        self._journal = journal
        self._earlier = journal.read() if journal else {}
        self._waiting: deque[SvmTrial] = deque()
        self._running: dict[str, SvmTrial] = {}
        #: For each SVM, how many trials of its round have not ended.
        self._unfinished: Counter[str] = Counter()
        for machine in searches:
            self._waiting.extend(self._next_round(machine))

    @property
    def has_ended(self) -> bool:
        return not self._waiting and not self._running

    def ask(self) -> TrialRequest | None:
        if not self._waiting:
            return None
        trial = self._waiting.popleft()
        self._running[repr(trial)] = trial
        return TrialRequest(repr(trial), CrossValidation(trial), shared_key=trial.machine)

    def on_end(self, name: str, outcome: Result | Failure | None) -> None:
        trial = self._running.pop(name)
        if isinstance(outcome, Failure):
            raise DuoscopeError(f"The search of C and gamma failed for {trial.machine}: {outcome.cause}")
        assert outcome
        accuracies = np.array(outcome.value)
        self._take(trial, accuracies)
        if self._journal:
            self._journal.record(trial, accuracies)
        self._unfinished[trial.machine] -= 1
        if not self._unfinished[trial.machine]:
            # At the front, while the workers still have this SVM's distances.
            self._waiting.extendleft(reversed(self._next_round(trial.machine)))

    def _take(self, trial: SvmTrial, accuracies: np.ndarray) -> None:
        self.searches[trial.machine].record(trial, accuracies)
        self.trial_count += 1

    def _next_round(self, machine: str) -> list[SvmTrial]:
        """The trials that this SVM must run next, after replaying those that ended before a kill."""
        for trials in iter(self.searches[machine].next_round, []):
            for trial in trials:
                if trial in self._earlier:
                    self._take(trial, self._earlier[trial])
            remaining = [trial for trial in trials if trial not in self._earlier]
            if remaining:
                self._unfinished[machine] = len(remaining)
                return remaining
        del self.shared[machine]  # and with it the distances, so that this process holds one SVM's at a time
        return []
