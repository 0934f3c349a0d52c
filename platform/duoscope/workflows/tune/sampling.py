"""Which settings to try next, by Optuna's TPE. It keeps no state, so a resumed campaign goes on as it would have."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from duoscope.config.space import Dimension, Space
from duoscope.host.progress import log_to_file
from duoscope.results.trial import Trial

_RANDOM_TRIALS = 8


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.options:
        return CategoricalDistribution(range(len(dimension.options)))
    if dimension.integer:
        return IntDistribution(*dimension.integer)
    assert dimension.range
    return FloatDistribution(*dimension.range, log=bool(dimension.log_uniform))


def _study(space: Space, scored: Sequence[tuple[Trial, float | None]], seed: int) -> optuna.Study:
    """A study of the trials that lie in the space. One with no score counts as pruned."""
    log_to_file("optuna")
    distributions = {key: _distribution(dimension) for key, dimension in space.parameters.items()}
    study = optuna.create_study(
        direction="maximize", sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    )
    for trial, score in scored:
        if trial.drawn:
            params = {key: one.to_external_repr(trial.drawn[key]) for key, one in distributions.items()}
            state = TrialState.PRUNED if score is None else TrialState.COMPLETE
            study.add_trial(
                create_trial(
                    state=state,
                    value=score,
                    params=params,
                    distributions=distributions,
                    intermediate_values=trial.curve,
                )
            )
    return study


def draw(space: Space, trials: Sequence[Trial], seed: int, fixed: dict[str, Any]) -> Trial:
    """The next trial. `fixed` is its point on the space's grid, if it has one."""
    ended = [(trial, trial.score) for trial in trials if trial.state != "running"]
    study = _study(space, ended, (seed * 1_000_003 + len(trials)) % 2**32)
    study.enqueue_trial({key: (space.parameters[key].grid or []).index(value) for key, value in fixed.items()})
    drawn = study.ask({key: _distribution(dimension) for key, dimension in space.parameters.items()}).params
    values = {
        key: options[drawn[key]] if (options := d.options) else _rounded(drawn[key])
        for key, d in space.parameters.items()
    }
    return Trial(number=len(trials), values=values, drawn=drawn)


def _rounded(value: float) -> float:
    """To figures that a person would type."""
    return float(f"{value:.4g}") if isinstance(value, float) else value


def importances(space: Space, scored: Sequence[tuple[Trial, float]]) -> dict[str, float]:
    """Each parameter's share of what sets the best scores apart (PED-ANOVA); nothing if the trials cannot tell."""
    study = _study(space, scored, 0)
    if len(study.trials) < 4 or len({trial.value for trial in study.trials}) < 2:
        return {}
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
