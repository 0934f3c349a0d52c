"""Matching the labels of a data set to a model's classes."""

import shlex
from collections.abc import Sequence

from duoscope.config.jobs.evaluate import LabelMatching
from duoscope.data.collection import Collection, normalise_label
from duoscope.errors import DuoscopeError, suggest
from duoscope.results.metrics import ClassificationMetrics
from duoscope.tasks.base import Task
from duoscope.tasks.kinds import TASKS

_MOST_LISTED = 20


def unknown_labels(rows: Collection, classes: Sequence[str]) -> dict[str, int]:
    """How many of `rows` have each label that is not one of `classes`."""
    known = set(map(normalise_label, classes))
    return {label: count for label, count in rows.label_counts.items() if normalise_label(label) not in known}


def require_same_kind(rows: Collection, task: Task) -> None:
    """Refuse findings for a model of one class an item, and the reverse. Classes and grades serve for each other."""
    if task.classes and rows.has("label").any() and TASKS[rows.task].exclusive != task.exclusive:
        raise DuoscopeError(
            f"{rows.source} was read as {rows.task}, and the model is {task.name}. Leave out data.task."
        )


def map_labels(collection: Collection, classes: Sequence[str], matching: LabelMatching) -> Collection:
    """`collection` with each label that `matching` maps replaced by its class."""
    if not matching.labels:
        return collection
    class_named = {normalise_label(name): name for name in classes}
    labels = collection.classes
    present = set(map(normalise_label, labels))
    replacements = {}
    for label, name in matching.labels.items():
        if normalise_label(label) not in present:
            raise DuoscopeError(f"{collection.source} has no label '{label}' to map. {suggest(label, labels)}")
        if normalise_label(name) not in class_named:
            raise DuoscopeError(f"'{label}' is mapped to '{name}', which is not a class. {suggest(name, classes)}")
        replacements[normalise_label(label)] = class_named[normalise_label(name)]
    mapped = {label: replacements.get(normalise_label(label), label) for label in labels}
    return collection.with_labels_renamed(mapped)


def require_matched_labels(rows: Collection, classes: Sequence[str], declared_unknown: Sequence[str]) -> None:
    """Refuse `rows` with a label that is neither one of `classes` nor declared to be unknown to the model.

    Such a label is often a class by another name, and counting its rows as mistakes would give a false accuracy.
    """
    known = set(map(normalise_label, classes))
    for label in declared_unknown:
        if normalise_label(label) in known:
            raise DuoscopeError(f"'{label}' is declared unknown to the model, but it is one of its classes.")
    unmatched = unknown_labels(rows, [*classes, *declared_unknown])
    if unmatched:
        raise DuoscopeError(_explain_unmatched(rows.source, unmatched, classes))


def describe_unknown_labels(metrics: ClassificationMetrics, described: str) -> str:
    """A note on the rows whose label the model has no class for. `described` names the rows, such as "test rows"."""
    if metrics["confusion"] is None:  # findings stand alone
        return (
            f"The model has no class for {_listed(list(metrics['unknown_labels']))}. Only its own findings are scored."
        )
    unknown_rows = sum(metrics["unknown_labels"].values())
    known_rows = metrics["rows"] - unknown_rows
    note = (
        f"The model has no class for {_listed(list(metrics['unknown_labels']))}, "
        f"so {unknown_rows:,} of the {metrics['rows']:,} {described} count as mistakes."
    )
    if known_rows:
        note += f" On the others its accuracy is {metrics['accuracy'] * metrics['rows'] / known_rows:.3f}."
    return note


def _explain_unmatched(source: str, unmatched: dict[str, int], classes: Sequence[str]) -> str:
    lines = [
        f"{source} has labels that are not among the model's classes ({_listed(classes)}). "
        "Map each to its class, or declare it unknown to the model:"
    ]
    for label, count in list(unmatched.items())[:_MOST_LISTED]:
        mapping = shlex.quote(f"{label}={_likely_class(label, classes)}")
        lines.append(f"  '{label}', in {count:,} of the rows: --label {mapping} or --unknown {shlex.quote(label)}")
    if len(unmatched) > _MOST_LISTED:
        lines.append(f"  and {len(unmatched) - _MOST_LISTED:,} more. Is `label` the right column?")
    example = next(iter(unmatched))
    lines.append(f"In Python: labels={{{example!r}: {_likely_class(example, classes)!r}}} or unknown=[{example!r}].")
    return "\n".join(lines)


def _likely_class(label: str, classes: Sequence[str]) -> str:
    """The one class that `label` is short for, or else a placeholder. Looser likeness would pair opposites."""
    longer = [name for name in classes if normalise_label(name).startswith(normalise_label(label))]
    return longer[0] if len(longer) == 1 else "CLASS"


def _listed(classes: Sequence[str]) -> str:
    shown = ", ".join(classes[:_MOST_LISTED])
    return f"{shown} and {len(classes) - _MOST_LISTED:,} more" if len(classes) > _MOST_LISTED else shown
