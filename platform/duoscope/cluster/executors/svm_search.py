"""The search of C and gamma for every SVM, as one Ray Tune experiment."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import ray
from ray import tune

from duoscope.classify.svm.machine import SvmProblem
from duoscope.classify.svm.selection import OnTrial, SvmSearch, SvmTrial
from duoscope.cluster.executors.tune import Dispatcher, run_trials
from duoscope.cluster.nodes import cluster_size


def search_svms(problems: Mapping[str, SvmProblem], searches: Mapping[str, SvmSearch], on_trial: OnTrial) -> None:
    """Run each search to its end."""
    shared = {machine: ray.put(problem) for machine, problem in problems.items()}
    cpus, memory = cluster_size()[0], ray.cluster_resources()["memory"]
    # An actor holds two SVMs' distances, a kernel and a class pair's part of it.
    need = 16 * max(len(problem.targets) for problem in problems.values()) ** 2 + 2**29
    concurrency = max(min(cpus, int(memory // need), 4 * len(problems)), 1)
    dispatcher = _Rounds(searches, on_trial, concurrency)
    if not dispatcher.waiting:
        return
    results = run_trials(tune.with_parameters(_CrossValidation, problems=shared), dispatcher, concurrency)
    if dispatcher.failed:
        raise results.errors[-1]


class _Rounds(Dispatcher):
    def __init__(self, searches: Mapping[str, SvmSearch], on_trial: OnTrial, concurrency: int) -> None:
        super().__init__()
        self.searches, self.on_trial, self.concurrency = searches, on_trial, concurrency
        self.waiting = [trial for search in searches.values() for trial in search.next_round()]
        self.running: dict[str, SvmTrial] = {}
        self.failed = False

    def suggest(self, trial_id: str) -> Any:
        # One trial waits ready for each actor; with none waiting, Tune would stop the actor.
        if self.failed or not self.waiting or len(self.running) >= self.concurrency + 1:
            return None if self.running else self.FINISHED
        self.running[trial_id] = self.waiting.pop(0)
        return {"trial": self.running[trial_id]}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        trial = self.running.pop(trial_id)
        if error:
            self.failed = self.failed or not self.may_retry(trial)
            self.waiting.insert(0, trial)
            return
        search, accuracies = self.searches[trial.machine], np.array(result["accuracies"])
        search.record(trial, accuracies)
        self.on_trial(trial, accuracies)
        if all(other.machine != trial.machine for other in (*self.waiting, *self.running.values())):
            self.waiting[:0] = search.next_round()  # at the front, while the actors still have its distances


class _CrossValidation(tune.Trainable):
    def setup(self, config: dict[str, Any], problems: Any = None) -> None:
        self._problem = lru_cache(2)(lambda machine: ray.get(problems[machine]))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        trial = self.config["trial"]
        accuracies = self._problem(trial.machine).cross_validate(trial.gamma, trial.costs, trial.folds)
        return {"accuracies": accuracies.tolist(), "done": True}
