"""What a campaign's report shows before the winner's own."""

from collections.abc import Sequence

import numpy as np

from duoscope.data.privacy.paths import without_folders
from duoscope.evaluation.report.document import Cell, Figure, Section, Table, number
from duoscope.evaluation.report.plots import plot
from duoscope.results.trial import Trial, shown

_LONGEST_ERROR = 90


def verdict(baseline: Trial, winner: Trial) -> str:
    """Whether the winner's lead over the baseline is larger than the spread between seeds."""
    if winner is baseline:
        return "No trial beat the baseline."
    if baseline.score is None:
        return "The baseline failed, so there is nothing to compare the winner with."
    if min(len(baseline.fresh_scores), len(winner.fresh_scores)) < 2:
        lead = (winner.score or 0) - baseline.score
        return f"The winner leads the baseline by {lead:.3f}, with too few seeds to judge."
    lead = float(np.mean(winner.fresh_scores) - np.mean(baseline.fresh_scores))
    spread = np.sqrt(np.mean([np.var(trial.fresh_scores, ddof=1) for trial in (baseline, winner)]))
    size = "larger" if lead > spread else "no larger"
    return f"On fresh seeds the winner leads the baseline by {lead:.3f}, {size} than their spread (s.d. {spread:.3f})."


def campaign_sections(
    trials: Sequence[Trial],
    finalists: Sequence[Trial],
    winner: Trial,
    metric: str,
    importances: dict[str, float],
    *,
    early: bool,
) -> list[Section]:
    """The finalists, the parameters, and every trial.

    Args:
        early: Whether the `importances` are for the first rung's score, and not the final one.
    """
    keys = list(winner.values)
    finalist_rows = [[*_cells(trial, winner), _fresh_seeds_cell(trial)] for trial in finalists]
    trial_rows = [[*_cells(trial, winner), _state(trial)] for trial in trials]
    return [
        Section(
            "Campaign",
            f"{len(trials)} trials, scored by {metric} on validation rows. {verdict(trials[0], winner)}",
            [Table(["Finalist", *keys, metric, "Fresh seeds"], finalist_rows)],
            _best_so_far(trials, metric),
        ),
        _parameters_section(trials, keys, metric, importances, early),
        Section("Trials", tables=[Table(["Trial", *keys, metric, "State"], trial_rows)]),
    ]


def _cells(trial: Trial, winner: Trial) -> list[object]:
    """The trial's name, its values and its score."""
    name = str(trial.number)
    if trial.is_baseline:
        name += " (baseline)"
    if trial is winner:
        name += " (winner)"
    return [name, *map(shown, trial.values.values()), number(trial.score, best=trial is winner)]


def _fresh_seeds_cell(trial: Trial) -> Cell:
    scores = trial.fresh_scores
    mean = float(np.mean(scores)) if scores else None
    return number(mean, detail=f"± {np.std(scores, ddof=1):.3f}" if len(scores) > 1 else "")


def _state(trial: Trial) -> str:
    if trial.state == "pruned":
        return f"pruned at {max(trial.curve)}%"
    return without_folders(trial.error)[:_LONGEST_ERROR] if trial.error else trial.state


def _parameters_section(
    trials: Sequence[Trial], keys: list[str], metric: str, importances: dict[str, float], early: bool
) -> Section:
    figures: list[Figure] = []
    for key in keys:
        figures += _scores_by_value(trials, key, metric)
    if not importances:
        return Section("Parameters", "The trials are too few or too alike to rank them.", [], figures)
    score = "first rung's score, which every trial has" if early else "final score"
    table = Table(["Parameter", "Importance"], [[key, number(share, bar=share)] for key, share in importances.items()])
    return Section("Parameters", f"Importance is by PED-ANOVA on the {score}.", [table], figures)


def _best_so_far(trials: Sequence[Trial], metric: str) -> list[Figure]:
    complete = sorted((trial.ended, trial.score) for trial in trials if trial.score is not None)
    seconds = [ended for ended, _ in complete]
    scores = [score for _, score in complete]
    last_end = max(trial.ended for trial in trials)
    figures: list[Figure] = []
    with plot(figures, "Each complete trial, and the best so far") as axes:
        axes.plot(seconds, scores, "o", markersize=4)
        axes.step([*seconds, last_end], np.maximum.accumulate([*scores, 0]), where="post")
        axes.set(xlabel="seconds", ylabel=metric, xlim=(0, None))
    return figures


def _scores_by_value(trials: Sequence[Trial], key: str, metric: str) -> list[Figure]:
    """Each trial's score against its value of one parameter."""
    values = [trial.values[key] for trial in trials]
    numeric = all(type(value) in (int, float) for value in values)
    complete = [(trial.values[key], trial.score) for trial in trials if trial.score is not None]
    pruned = [(trial.values[key], trial.curve[max(trial.curve)]) for trial in trials if trial.state == "pruned"]
    caption = f"{key}; hollow: a pruned trial at its last rung" if pruned else key
    figures: list[Figure] = []
    with plot(figures, caption, (3.8, 2.7)) as axes:
        for points, fill in ((complete, "full"), (pruned, "none")):
            places = [value if numeric else shown(value).lower() for value, _ in points]
            axes.plot(places, [score for _, score in points], "C0o", fillstyle=fill)
        if numeric and min(values) > 0 and max(values) > 20 * min(values):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        axes.set(xlabel=key, ylabel=metric)
    return figures
