"""Classification metrics, each with a 95% interval that takes a group of rows as one draw."""

from collections.abc import Sequence

import numpy as np

from duoscope.data.collection import Collection
from duoscope.data.splits import leakage_groups
from duoscope.errors import DuoscopeError, suggest
from duoscope.evaluation.labels import unknown_labels
from duoscope.models.predictions import Predictions
from duoscope.results.metrics import ClassificationMetrics, ClassMetrics, ReliabilityBin, Subgroup
from duoscope.tasks.base import OneVersusRest, Task
from duoscope.tasks.intervals import Estimate, Tally, macro_estimate, mean_estimate
from duoscope.tasks.ranking import ClassRanking

_RELIABILITY_BINS = 10


def score_predictions(
    rows: Collection, predictions: Predictions, task: Task, by: Sequence[str] = ()
) -> ClassificationMetrics:
    """Measure `predictions` against the labels of `rows`, and break accuracy down `by` some of their columns.

    An unfamiliar row gets no answer, which counts as a mistake. A label that the model does not know becomes one
    more class, which it never gets right. Macro averages are over the classes that `rows` has.
    """
    probabilities = predictions.probabilities
    decisions = task.decide(probabilities, abstain=predictions.unfamiliar)
    forced_decisions = task.decide(probabilities)
    unknown = unknown_labels(rows, task.classes)
    task = task.scoring_unknown(list(unknown))
    targets = task.targets(rows)
    right = task.is_right(targets, decisions)
    right_if_forced = task.is_right(targets, forced_decisions)
    names, groups = np.unique(leakage_groups(rows), return_inverse=True)

    per_class: dict[str, ClassMetrics] = {}
    averaged: list[_ClassTallies] = []
    for position, name in enumerate(task.classes):
        outcomes = task.one_versus_rest(targets, decisions, position)
        tallies = _ClassTallies(outcomes, groups)
        scores = None if name in unknown else probabilities[:, position]
        per_class[name] = _class_metrics(outcomes, tallies, scores, groups)
        if outcomes.positive.any():
            averaged.append(tallies)

    accuracy = mean_estimate(Tally.of(right, groups))
    precision = macro_estimate([tallies.precision for tallies in averaged])
    recall = macro_estimate([tallies.recall for tallies in averaged])
    f1 = macro_estimate([tallies.f1 for tallies in averaged])
    reliability = _reliability(probabilities.max(axis=1), right_if_forced)
    return {
        "accuracy": accuracy.value,
        "accuracy_interval": accuracy.interval,
        "macro_precision": precision.value,
        "macro_precision_interval": precision.interval,
        "macro_recall": recall.value,
        "macro_recall_interval": recall.interval,
        "macro_f1": f1.value,
        "macro_f1_interval": f1.interval,
        "rows": len(rows),
        "groups": len(names),
        "named_groups": bool(rows.has("group").any()),
        "coverage": float(1 - predictions.unfamiliar.mean()),
        "forced_accuracy": float(right_if_forced.mean()),
        "calibration_error": _calibration_error(reliability),
        "reliability": reliability,
        "per_class": per_class,
        "unknown_labels": unknown,
        "confusion": task.confusion(targets, decisions).tolist(),
        "by": {column: _subgroups(rows, column, right) for column in by},
    }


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
    outcomes: OneVersusRest, tallies: _ClassTallies, scores: np.ndarray | None, groups: np.ndarray
) -> ClassMetrics:
    """`scores` (n,) are the class's probabilities, if the model has the class."""
    precision = recall = f1 = specificity = auroc = None
    if outcomes.positive.any() or outcomes.called.any():
        precision = mean_estimate(tallies.precision)
    if outcomes.positive.any():
        recall = mean_estimate(tallies.recall)
        f1 = mean_estimate(tallies.f1)
    if outcomes.negative.any():
        specificity = mean_estimate(Tally.of(outcomes.ruled_out, groups, outcomes.negative))
    if scores is not None and outcomes.positive.any() and outcomes.negative.any():
        auroc = ClassRanking(scores, outcomes.positive.astype(int), groups).auroc_estimate()
    return {
        "precision": _value(precision),
        "precision_interval": _interval(precision),
        "recall": _value(recall),
        "recall_interval": _interval(recall),
        "f1": _value(f1),
        "f1_interval": _interval(f1),
        "specificity": _value(specificity),
        "specificity_interval": _interval(specificity),
        "auroc": _value(auroc),
        "auroc_interval": _interval(auroc),
        "rows": int(outcomes.positive.sum()),
    }


def _value(estimate: Estimate | None) -> float | None:
    return estimate.value if estimate else None


def _interval(estimate: Estimate | None) -> list[float] | None:
    return estimate.interval if estimate else None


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
    return gaps / sum(row["rows"] for row in reliability)


def _subgroups(rows: Collection, column: str, right: np.ndarray) -> dict[str, Subgroup]:
    values, positions = np.unique([value or "(empty)" for value in rows[column]], return_inverse=True)
    counts = np.bincount(positions).tolist()
    hits = np.bincount(positions, right).tolist()
    return {
        value: {"rows": count, "accuracy": hit_count / count}
        for value, count, hit_count in zip(values.tolist(), counts, hits, strict=True)
    }
