"""What a campaign's report shows before the winner's own."""

from collections.abc import Sequence

import numpy as np

from duoscope.evaluation.report.document import Cell, Figure, Section, Table, number
from duoscope.evaluation.report.plots import plot
from duoscope.results.trial import Trial, shown


def verdict(baseline: Trial, winner: Trial) -> str:
    """Whether the winner's lead over the baseline is larger than the spread between seeds."""
    if winner is baseline:
        return "No trial beat the baseline."
    if baseline.score is None:
        return "The baseline failed, so there is nothing to compare the winner with."
    if min(len(baseline.fresh_scores), len(winner.fresh_scores)) < 2:
        return (
            f"The winner leads the baseline by {(winner.score or 0) - baseline.score:.3f}, with too few seeds to judge."
        )
    lead = np.mean(winner.fresh_scores) - np.mean(baseline.fresh_scores)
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
    """`early` says that the `importances` are for the first rung's score, not the final one."""
    keys = list(winner.values)

    def row(trial: Trial, *more: object) -> list[object]:
        name = f"{trial.number}{' (baseline)' * (trial.number == 0)}{' (winner)' * (trial is winner)}"
        return [name, *map(shown, trial.values.values()), number(trial.score, best=trial is winner), *more]

    def fresh(trial: Trial) -> Cell:
        scores = trial.fresh_scores
        spread = f"± {np.std(scores, ddof=1):.3f}" if len(scores) > 1 else ""
        return number(float(np.mean(scores)) if scores else None, detail=spread)

    def state(trial: Trial) -> str:
        return f"pruned at {max(trial.curve)}%" if trial.state == "pruned" else (trial.error or trial.state)[:90]

    shares = [[key, number(share, bar=share)] for key, share in importances.items()]
    which = "first rung's score, which every trial has" if early else "final score"
    return [
        Section(
            "Campaign",
            f"{len(trials)} trials, scored by {metric} on validation rows. {verdict(trials[0], winner)}",
            [Table(["Finalist", *keys, metric, "Fresh seeds"], [row(trial, fresh(trial)) for trial in finalists])],
            _best_so_far(trials, metric),
        ),
        Section(
            "Parameters",
            f"Importance is by PED-ANOVA on the {which}."
            if shares
            else "The trials are too few or too alike to rank them.",
            [Table(["Parameter", "Importance"], shares)] if shares else [],
            [figure for key in keys for figure in _slice(trials, key, metric)],
        ),
        Section(
            "Trials", tables=[Table(["Trial", *keys, metric, "State"], [row(trial, state(trial)) for trial in trials])]
        ),
    ]


def _best_so_far(trials: Sequence[Trial], metric: str) -> list[Figure]:
    seconds, scores = zip(
        *sorted((trial.ended, trial.score) for trial in trials if trial.score is not None), strict=True
    )
    figures: list[Figure] = []
    with plot(figures, "Each complete trial, and the best so far") as axes:
        axes.plot(seconds, scores, "o", markersize=4)
        end = max(trial.ended for trial in trials)
        axes.step([*seconds, end], np.maximum.accumulate([*scores, 0]), where="post")
        axes.set(xlabel="seconds", ylabel=metric, xlim=(0, None))
    return figures


def _slice(trials: Sequence[Trial], key: str, metric: str) -> list[Figure]:
    values = [trial.values[key] for trial in trials]
    numeric = all(type(value) in (int, float) for value in values)
    complete = [(trial.values[key], trial.score) for trial in trials if trial.score is not None]
    pruned = [(trial.values[key], trial.curve[max(trial.curve)]) for trial in trials if trial.state == "pruned"]
    figures: list[Figure] = []
    with plot(figures, f"{key}{'; hollow: a pruned trial at its last rung' * bool(pruned)}", (3.8, 2.7)) as axes:
        for points, fill in ((complete, "full"), (pruned, "none")):
            places = [value if numeric else shown(value).lower() for value, _ in points]
            axes.plot(places, [score for _, score in points], "C0o", fillstyle=fill)
        if numeric and min(values) > 0 and max(values) > 20 * min(values):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        axes.set(xlabel=key, ylabel=metric)
    return figures
