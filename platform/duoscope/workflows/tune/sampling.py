"""Which settings to try next, by Optuna's TPE. It keeps no state, so a resumed campaign goes on as it would have."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from duoscope.config.space import Dimension, Space
from duoscope.host.logs import logging_to_file
from duoscope.results.trial import Trial

_RANDOM_TRIALS = 8


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.options:
        return CategoricalDistribution(range(len(dimension.options)))
    if dimension.integer:
        return IntDistribution(*dimension.integer)
    assert dimension.range
    return FloatDistribution(*dimension.range, log=bool(dimension.log_uniform))


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    return {key: _distribution(dimension) for key, dimension in space.parameters.items()}


def _study(space: Space, scored: Sequence[tuple[Trial, float | None]], seed: int) -> optuna.Study:
    """A study of the trials that were drawn from the space. One with no score counts as pruned."""
    distributions = _distributions(space)
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for trial, score in scored:
        if not trial.drawn:
            continue
        record = create_trial(
            state=TrialState.PRUNED if score is None else TrialState.COMPLETE,
            value=score,
            params={key: one.to_external_repr(trial.drawn[key]) for key, one in distributions.items()},
            distributions=distributions,
            intermediate_values=trial.curve,
        )
        study.add_trial(record)
    return study


@logging_to_file("optuna")
def draw(space: Space, trials: Sequence[Trial], seed: int, grid_point: dict[str, Any]) -> Trial:
    """The trial to follow `trials`. The parameters in `grid_point` are given, and the others are drawn."""
    ended = [(trial, trial.score) for trial in trials if trial.has_ended]
    study = _study(space, ended, (seed * 1_000_003 + len(trials)) % 2**32)
    study.enqueue_trial({key: (space.parameters[key].grid or []).index(value) for key, value in grid_point.items()})
    drawn = study.ask(_distributions(space)).params
    values = {key: _value(dimension, drawn[key]) for key, dimension in space.parameters.items()}
    return Trial(number=len(trials), values=values, drawn=drawn)


def _value(dimension: Dimension, drawn: Any) -> Any:
    """The option at the drawn position, or the drawn number to figures that a person would type."""
    if dimension.options:
        return dimension.options[drawn]
    return float(f"{drawn:.4g}") if isinstance(drawn, float) else drawn


@logging_to_file("optuna")
def importances(space: Space, scored: Sequence[tuple[Trial, float]]) -> dict[str, float]:
    """Each parameter's share of what sets the best scores apart (PED-ANOVA); nothing if the trials cannot tell."""
    study = _study(space, scored, 0)
    if len(study.trials) < 4 or len({trial.value for trial in study.trials}) < 2:
        return {}
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
