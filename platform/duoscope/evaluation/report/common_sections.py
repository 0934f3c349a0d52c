"""The parts of a report that any classifier has."""

from collections.abc import Mapping
from typing import cast

import yaml

from duoscope.data.collection import SPLITS, Collection
from duoscope.data.privacy.paths import hide_paths
from duoscope.evaluation.report.document import Cell, Report, Section, Table, estimate, number
from duoscope.results.metrics import METRIC_TITLES, ClassificationMetrics, Subgroup

_PER_CLASS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "specificity": "Specificity",
    "auroc": "AUROC",
    "average_precision": "Average precision",
}


def add_classification(report: Report, metrics: ClassificationMetrics, described: str) -> None:
    """Add the headline figures and the tables of `metrics`. `described` names their rows, such as "test rows"."""
    for key in metrics["headlines"]:
        report.headlines.append((METRIC_TITLES[key], estimate(metrics, key)))
    report.headlines.append(("Coverage", number(metrics["coverage"], detail="share not unfamiliar")))
    report.sections.append(_classes_section(metrics, described))
    if metrics["confusion"] is not None:
        report.sections.append(_confusion_section(list(metrics["per_class"]), metrics["confusion"]))
    report.sections.append(_calibration_section(metrics))


def _classes_section(metrics: ClassificationMetrics, described: str) -> Section:
    rows = []
    for name, measured in metrics["per_class"].items():
        rows.append([name, f"{measured['rows']:,}", *(estimate(measured, key) for key in _PER_CLASS)])
    if metrics["named_groups"]:
        sample = f"On {metrics['rows']:,} {described} in {metrics['groups']:,} groups."
        intervals = "The small figures are 95% intervals, which allow for a group's rows being right or wrong together."
    else:
        sample = f"On {metrics['rows']:,} {described}, none of which has a named group."
        intervals = "The small figures are 95% intervals, which take each row to be from another patient."
    unfamiliar = "An unfamiliar row counts as a mistake, in specificity too, but not in AUROC or average precision."
    text = f"{sample} {unfamiliar} {intervals}"
    return Section("Classes", text, [Table(["Class", "Rows", *_PER_CLASS.values()], rows)])


def _confusion_section(classes: list[str], confusion: list[list[int]]) -> Section:
    rows = []
    for name, counts in zip(classes, confusion, strict=True):
        total = max(sum(counts), 1)
        # The square root keeps a few mistakes visible beside many right answers.
        rows.append([name, *(Cell(str(count or ""), heat=(count / total) ** 0.5) for count in counts)])
    text = "A row for each true class, and a column for each answer."
    return Section("Confusion matrix", text, [Table(["", *classes, "unfamiliar"], rows)])


def _calibration_section(metrics: ClassificationMetrics) -> Section:
    rows = [
        [
            f"{tenth['from']:.1f} to {tenth['from'] + 0.1:.1f}",
            f"{tenth['rows']:,}",
            number(tenth["confidence"], bar=tenth["confidence"]),
            number(tenth["accuracy"], bar=tenth["accuracy"]),
        ]
        for tenth in metrics["reliability"]
    ]
    text = (
        "Where probabilities can be trusted, the last two columns match. "
        f"The expected calibration error is {metrics['calibration_error']:.3f}."
    )
    header = ["Top probability", "Rows", "Mean confidence", "Accuracy"]
    if metrics["confusion"] is None:  # each finding of each row counts
        header = ["Probability", "Findings", "Mean probability", "Share present"]
    return Section("Calibration", text, [Table(header, rows)])


def subgroup_section(column: str, subgroups: Mapping[str, Subgroup]) -> Section:
    """Accuracy for each value of a column. `purge` finds a value by this title, and as the first cell of its row."""
    measured = cast(Mapping[str, Mapping[str, float | None]], subgroups)
    keys = [key for key in METRIC_TITLES if all(key in subgroup for subgroup in measured.values())]
    rows = []
    for value, subgroup in measured.items():
        cells = [number(subgroup[key], bar=max(subgroup[key] or 0, 0)) for key in keys]
        rows.append([value, f"{subgroup['rows']:,}", *cells])
    header = [column, "Rows", *(METRIC_TITLES[key] for key in keys)]
    return Section(f"Accuracy by {column}", tables=[Table(header, rows)])


def data_section(collection: Collection) -> Section:
    """How many rows each class has in each split."""
    counts = {split: collection.where(collection.in_split(split)).label_counts for split in SPLITS}
    rows = []
    for label in collection.label_counts:
        rows.append([label, *(f"{counts[split].get(label, 0):,}" for split in SPLITS)])
    text = f"{len(collection):,} items, of which {collection.has('label').sum():,} have a label."
    tables = [Table(["Class", *SPLITS], rows)] if rows else []
    return Section("Data", f"{text} Fingerprint {collection.fingerprint()}.", tables)


def job_section(job: dict[str, object]) -> Section:
    """The resolved job, as YAML, without the folders of its paths."""
    code = yaml.safe_dump(hide_paths(job), sort_keys=False, allow_unicode=True, default_flow_style=None)
    return Section("Job", "Save this as a file, and `duoscope run` repeats the job in this workspace.", code=code)
