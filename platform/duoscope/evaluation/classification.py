"""Classification metrics, each with a 95% interval that takes a group of rows as one draw."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from duoscope.data.collection import Collection
from duoscope.data.splits import leakage_groups
from duoscope.errors import DuoscopeError, suggest
from duoscope.evaluation.labels import unknown_labels
from duoscope.models.predictions import Predictions
from duoscope.results.metrics import ClassificationMetrics, ClassMetrics, Interval, ReliabilityBin, Subgroup
from duoscope.tasks.base import UNKNOWN, Estimates, OneVersusRest, Task
from duoscope.tasks.intervals import Tally, macro_estimate, mean_estimate
from duoscope.tasks.ranking import ClassRanking

_RELIABILITY_BINS = 10


def score_predictions(
    rows: Collection, predictions: Predictions, task: Task, by: Sequence[str] = ()
) -> ClassificationMetrics:
    """Measure `predictions` against the labels of `rows`, and break accuracy down `by` some of their columns.

    An unfamiliar row gets no answer, which counts as a mistake. The task says what becomes of a label that the
    model does not know. Macro averages are over the classes that `rows` has.
    """
    probabilities = predictions.probabilities
    decisions = task.decide(probabilities, abstain=predictions.unfamiliar)
    unknown = unknown_labels(rows, task.classes)
    names, groups = np.unique(leakage_groups(rows), return_inverse=True)
    targets = task.targets(rows)

    scoring = task.scoring_unknown(list(unknown))
    all_targets = scoring.targets(rows)
    indicators = scoring.indicators(all_targets)
    per_class: dict[str, ClassMetrics] = {}
    averaged: list[_ClassTallies] = []
    for position, name in enumerate(scoring.classes):
        outcomes = scoring.one_versus_rest(all_targets, decisions, position)
        tallies = _ClassTallies(outcomes, groups)
        ranking = None if name in unknown else ClassRanking(probabilities[:, position], indicators[:, position], groups)
        per_class[name] = _class_metrics(outcomes, tallies, ranking, groups)
        if outcomes.positive.any():
            averaged.append(tallies)

    # A row of which no finding is known can be neither right nor wrong.
    judged = (indicators != UNKNOWN).any(axis=1)
    right = task.is_right(targets, decisions)
    right_if_forced = task.is_right(targets, task.decide(probabilities))
    estimates: Estimates = {
        "accuracy": mean_estimate(Tally.of(right, groups, judged)),
        "macro_precision": macro_estimate([tallies.precision for tallies in averaged]),
        "macro_recall": macro_estimate([tallies.recall for tallies in averaged]),
        "macro_f1": macro_estimate([tallies.f1 for tallies in averaged]),
        **task.estimates(targets, probabilities, groups),
    }
    reliability = _reliability(*task.forecasts(targets, probabilities))
    confusion = scoring.confusion(all_targets, decisions)
    scored = _ScoredRows(task, targets, probabilities, right, judged)
    metrics = {
        "task": task.name,
        "headlines": list(task.headlines),
        **_with_intervals(estimates),
        "rows": len(rows),
        "groups": len(names),
        "named_groups": bool(rows.has("group").any()),
        "coverage": float(1 - predictions.unfamiliar.mean()),
        "forced_accuracy": _share(right_if_forced[judged]),
        "calibration_error": _calibration_error(reliability),
        "reliability": reliability,
        "per_class": per_class,
        "unknown_labels": unknown,
        "confusion": None if confusion is None else confusion.tolist(),
        "by": {column: scored.subgroups(rows[column]) for column in by},
    }
    return cast(ClassificationMetrics, metrics)


def require_columns(rows: Collection, by: Sequence[str], advice: str = "") -> None:
    """Refuse to break accuracy down by a column that `rows` lacks. `advice` ends the message."""
    columns = [name for name in rows.table.column_names if not name.startswith("_")]
    for column in by:
        if column not in columns:
            raise DuoscopeError(f"{rows.source} has no column '{column}'. {suggest(column, columns)} {advice}".strip())


class _ClassTallies:
    """One class's sums by group, for the metrics that also have a macro average."""

    def __init__(self, outcomes: OneVersusRest, groups: np.ndarray) -> None:
        hit = outcomes.positive & outcomes.called
        self.precision = Tally.of(hit, groups, outcomes.called)
        self.recall = Tally.of(hit, groups, outcomes.positive)
        # F1 is 2 TP / (2 TP + FP + FN): a hit weighs 2, and either kind of mistake 1.
        self.f1 = Tally.of(hit, groups, outcomes.positive.astype(int) + outcomes.called)


def _class_metrics(
    outcomes: OneVersusRest, tallies: _ClassTallies, ranking: ClassRanking | None, groups: np.ndarray
) -> ClassMetrics:
    """There is a `ranking` if the model has the class."""
    estimates: Estimates = dict.fromkeys(("precision", "recall", "f1", "specificity", "auroc", "average_precision"))
    if outcomes.positive.any() or outcomes.called.any():
        estimates["precision"] = mean_estimate(tallies.precision)
    if outcomes.positive.any():
        estimates["recall"] = mean_estimate(tallies.recall)
        estimates["f1"] = mean_estimate(tallies.f1)
    if outcomes.negative.any():
        estimates["specificity"] = mean_estimate(Tally.of(outcomes.ruled_out, groups, outcomes.negative))
    if ranking and ranking.is_defined:
        estimates["auroc"] = ranking.auroc_estimate()
        estimates["average_precision"] = ranking.average_precision_estimate()
    return cast(ClassMetrics, {**_with_intervals(estimates), "rows": int(outcomes.positive.sum())})


def _with_intervals(estimates: Estimates) -> dict[str, float | Interval | None]:
    """Each metric under its name, and its interval under `NAME_interval`."""
    flat: dict[str, float | Interval | None] = {}
    for name, estimate in estimates.items():
        flat[name] = estimate.value if estimate else None
        flat[f"{name}_interval"] = estimate.interval if estimate else None
    return flat


def _share(mask: np.ndarray) -> float:
    return float(mask.mean()) if len(mask) else 0.0


def _reliability(confidence: np.ndarray, right: np.ndarray) -> list[ReliabilityBin]:
    """Accuracy against `confidence` (n,), in equal bins. Those without rows are left out."""
    bins = np.minimum((confidence * _RELIABILITY_BINS).astype(int), _RELIABILITY_BINS - 1)
    table: list[ReliabilityBin] = []
    for number in np.unique(bins).tolist():
        rows = bins == number
        table.append(
            {
                "from": number / _RELIABILITY_BINS,
                "rows": int(rows.sum()),
                "confidence": float(confidence[rows].mean()),
                "accuracy": float(right[rows].mean()),
            }
        )
    return table


def _calibration_error(reliability: Sequence[ReliabilityBin]) -> float:
    """The expected calibration error: the gap between confidence and accuracy, averaged over the rows."""
    gaps = sum(row["rows"] * abs(row["confidence"] - row["accuracy"]) for row in reliability)
    return gaps / max(sum(row["rows"] for row in reliability), 1)


@dataclass
class _ScoredRows:
    """What is needed to measure any subset of the rows. Each array has an entry a row."""

    task: Task
    targets: np.ndarray
    probabilities: np.ndarray
    right: np.ndarray
    judged: np.ndarray

    def subgroups(self, cells: Sequence[str | None]) -> dict[str, Subgroup]:
        """Measure the rows that have each value among `cells`."""
        members = defaultdict(list)
        for row, cell in enumerate(cells):
            members[cell or "(empty)"].append(row)
        return {value: self._measure(np.array(members[value])) for value in sorted(members)}

    def _measure(self, rows: np.ndarray) -> Subgroup:
        measured: dict[str, float | None] = {"rows": len(rows), "accuracy": _share(self.right[rows][self.judged[rows]])}
        chief = self.task.headlines[0]
        if chief not in measured:
            estimate = self.task.estimates(self.targets[rows], self.probabilities[rows], np.arange(len(rows)))[chief]
            measured[chief] = estimate.value if estimate else None
        return cast(Subgroup, measured)
