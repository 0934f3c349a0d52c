"""Classification metrics, with intervals bootstrapped over groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from duoscope.data.collection import Collection, normalise_label
from duoscope.data.splits import leakage_groups
from duoscope.errors import DuoscopeError, suggest
from duoscope.models.base import Predictions

RESAMPLES = 500


def score_predictions(
    rows: Collection, predictions: Predictions, classes: Sequence[str], by: Sequence[str] = ()
) -> dict[str, Any]:
    """Metrics over all of `rows`. An unfamiliar row has no label, so it counts as a mistake.

    A label that the model does not know becomes one more class, which it never gets right. Macro averages are
    over the classes that `rows` has.
    """
    known = set(map(normalise_label, classes))
    names = [*classes, *(label for label in rows.label_counts if normalise_label(label) not in known)]
    targets, forced = rows.targets(names), predictions.probabilities.argmax(axis=1)
    answers = np.where(predictions.unfamiliar, len(names), forced)
    probabilities = np.pad(predictions.probabilities, [(0, 0), (0, len(names) - len(classes))])

    # Row 0 weighs every row once. Each other row draws the groups anew, with replacement.
    _, groups = np.unique(leakage_groups(rows), return_inverse=True)
    count = groups.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    weights = np.vstack([np.ones(count), draws]).astype(np.float32)[:, groups]

    def tally(values: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
        ones = np.ones(len(values)) * mask
        return weights @ sparse.csr_array((ones, (np.arange(len(values)), values)), (len(values), len(names) + 1))

    actual, called, hits = (
        part[:, :-1] for part in (tally(targets), tally(answers), tally(targets, answers == targets))
    )
    total = actual.sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        per_class = {
            "precision": np.where(actual + called > 0, hits / np.maximum(called, 1), np.nan),
            "recall": hits / actual,
            "f1": np.where(actual > 0, 2 * hits / (actual + called), np.nan),
            "specificity": 1 - (called - hits) / (total - actual),
            "auroc": np.stack([_auroc(probabilities[:, c], targets == c, weights) for c in range(len(names))], 1),
        }
    overall = {"accuracy": hits.sum(axis=1) / total[:, 0]}
    for name in ("precision", "recall", "f1"):
        overall[f"macro_{name}"] = np.nanmean(np.where(actual > 0, per_class[name], np.nan), axis=1)

    confusion = np.zeros((len(names), len(names) + 1), int)
    np.add.at(confusion, (targets, answers), 1)
    return _estimates(overall) | {
        "rows": len(rows),
        "groups": int(count),
        "coverage": float(1 - predictions.unfamiliar.mean()),
        "forced_accuracy": float((forced == targets).mean()),
        **_calibration(probabilities.max(axis=1), forced == targets),
        "per_class": {
            name: _estimates({key: values[:, c] for key, values in per_class.items()}) | {"rows": int(actual[0, c])}
            for c, name in enumerate(names)
        },
        "confusion": confusion.tolist(),
        "by": {column: _break_down(rows, column, answers == targets) for column in by},
    }


def _estimates(samples: dict[str, np.ndarray]) -> dict[str, Any]:
    """Each metric and its 95% interval, or None where the rows do not define it."""
    estimates: dict[str, Any] = {}
    for name, values in samples.items():
        defined = not np.isnan(values[0])
        estimates[name] = float(values[0]) if defined else None
        estimates[f"{name}_interval"] = np.nanquantile(values, [0.025, 0.975]).tolist() if defined else None
    return estimates


def _auroc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of `weights`, the chance that a positive outscores a negative; a tie counts half."""
    order = np.argsort(scores[~positive])
    negatives = scores[~positive][order]
    below = np.pad(weights[:, ~positive][:, order].cumsum(axis=1), [(0, 0), (1, 0)])
    beaten = sum(below[:, np.searchsorted(negatives, scores[positive], side)] for side in ("left", "right")) / 2
    return (weights[:, positive] * beaten).sum(axis=1) / (weights[:, positive].sum(axis=1) * below[:, -1])


def _calibration(confidence: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    bins = np.minimum((confidence * 10).astype(int), 9)
    reliability = [
        {
            "from": int(b) / 10,
            "rows": int(rows.sum()),
            "confidence": float(confidence[rows].mean()),
            "accuracy": float(right[rows].mean()),
        }
        for b in np.unique(bins)
        for rows in [bins == b]
    ]
    error = sum(row["rows"] * abs(row["confidence"] - row["accuracy"]) for row in reliability) / len(right)
    return {"calibration_error": error, "reliability": reliability}


def _break_down(rows: Collection, column: str, right: np.ndarray) -> dict[str, Any]:
    columns = [name for name in rows.table.column_names if not name.startswith("_")]
    if column not in columns:
        raise DuoscopeError(f"{rows.source} has no column '{column}'. {suggest(column, columns)}")
    values, positions = np.unique([value or "(empty)" for value in rows[column]], return_inverse=True)
    counts, hits = np.bincount(positions), np.bincount(positions, right)
    return {str(v): {"rows": int(n), "accuracy": h / n} for v, n, h in zip(values, counts, hits.tolist(), strict=True)}
