"""The search of C and gamma for every SVM, as one Ray Tune experiment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray
from ray import tune

from duoscope.classify.selection import Surface, SvmTrial
from duoscope.classify.svm import SvmProblem
from duoscope.cluster.runtime import cluster_size
from duoscope.cluster.tuning import quiet_tune

OnTrial = Callable[[SvmTrial, list[float]], None]


def search_svms(
    problems: Mapping[str, SvmProblem], gammas: Sequence[float], costs: Sequence[float], on_trial: OnTrial
) -> dict[str, Surface]:
    """Cross-validate every setting of every problem. `on_trial` gets each trial's accuracies as it ends."""
    # In this order an actor's next trial mostly has the distances of its last.
    trials = [SvmTrial(machine, gamma, tuple(costs)) for machine in problems for gamma in gammas]
    surfaces: dict[str, Surface] = {machine: {} for machine in problems}

    class Collect(tune.Callback):
        def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
            done = trial.config["trial"]
            surfaces[done.machine] |= {
                (done.gamma, c): a for c, a in zip(done.costs, result["accuracies"], strict=True)
            }
            on_trial(done, result["accuracies"])

        def __reduce__(self) -> tuple[Any, ...]:
            return tune.Callback, ()  # Tune pickles its callbacks for a restore that we never ask for

    shared = {machine: ray.put(problem) for machine, problem in problems.items()}
    with quiet_tune(Collect(), cluster_size()[0]) as run_config:
        results = tune.Tuner(
            tune.with_parameters(_CrossValidation, problems=shared),
            param_space={"trial": tune.grid_search(trials)},
            tune_config=tune.TuneConfig(reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id),
            run_config=run_config,
        ).fit()
    if results.errors:
        raise results.errors[0]
    return surfaces


class _CrossValidation(tune.Trainable):
    def setup(self, config: dict[str, Any], problems: Any = None) -> None:
        self._problems, self._machine = problems, ""

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        trial = self.config["trial"]
        if trial.machine != self._machine:
            self._machine, self._problem = trial.machine, ray.get(self._problems[trial.machine])
        return {"accuracies": self._problem.cross_validate(trial.gamma, trial.costs).tolist(), "done": True}
