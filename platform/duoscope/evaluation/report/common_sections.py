"""The parts of a report that any classifier has."""

from typing import Any

import yaml

from duoscope.data.collection import SPLITS, Collection
from duoscope.evaluation.report.document import Cell, Report, Section, Table, estimate, number

_PER_CLASS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "specificity": "Specificity",
    "auroc": "AUROC",
}


def add_classification(report: Report, metrics: dict[str, Any], rows: str) -> None:
    """`metrics` is from `score_predictions`; `rows` says which rows they are on."""
    report.headlines += [
        ("Accuracy", estimate(metrics, "accuracy")),
        ("Macro-F1", estimate(metrics, "macro_f1")),
        ("Coverage", number(metrics["coverage"], detail="share not unfamiliar")),
    ]
    classes = metrics["per_class"]
    per_class = [[name, f"{m['rows']:,}", *(estimate(m, key) for key in _PER_CLASS)] for name, m in classes.items()]
    confusion = [
        [name, *(Cell(str(count or ""), heat=(count / max(sum(counts), 1)) ** 0.5) for count in counts)]
        for name, counts in zip(classes, metrics["confusion"], strict=True)
    ]
    reliability = [
        [
            f"{b['from']:.1f} to {b['from'] + 0.1:.1f}",
            f"{b['rows']:,}",
            *(number(b[key], bar=b[key]) for key in ("confidence", "accuracy")),
        ]
        for b in metrics["reliability"]
    ]
    report.sections += [
        Section(
            "Classes",
            f"On {metrics['rows']:,} {rows} in {metrics['groups']:,} groups. An unfamiliar row counts as a mistake. "
            "The small figures are 95% intervals, from resampling the groups.",
            [Table(["Class", "Rows", *_PER_CLASS.values()], per_class)],
        ),
        Section(
            "Confusion matrix",
            "A row for each true class, and a column for each answer.",
            [Table(["", *classes, "unfamiliar"], confusion)],
        ),
        Section(
            "Calibration",
            "Where probabilities can be trusted, accuracy matches confidence. "
            f"The expected calibration error is {metrics['calibration_error']:.3f}.",
            [Table(["Top probability", "Rows", "Mean confidence", "Accuracy"], reliability)],
        ),
    ]
    for column, values in metrics["by"].items():
        cells = [[value, f"{m['rows']:,}", number(m["accuracy"], bar=m["accuracy"])] for value, m in values.items()]
        report.sections.append(Section(f"Accuracy by {column}", tables=[Table([column, "Rows", "Accuracy"], cells)]))


def data_section(collection: Collection) -> Section:
    counts = {split: collection.where(collection.in_split(split)).label_counts for split in SPLITS}
    rows = [[label, *(f"{counts[split].get(label, 0):,}" for split in SPLITS)] for label in collection.label_counts]
    text = f"{len(collection):,} items, of which {collection.has('label').sum():,} have a label."
    tables = [Table(["Class", *SPLITS], rows)] if rows else []
    return Section("Data", f"{text} Fingerprint {collection.fingerprint()}.", tables)


def job_section(job: dict[str, Any]) -> Section:
    code = yaml.safe_dump(job, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return Section("Job", "Save this as a file, and `duoscope run` repeats the job.", code=code)
