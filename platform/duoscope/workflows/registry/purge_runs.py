"""The part of `purge` that cleans what jobs recorded: their reports, and the names of their metrics."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from duoscope.data.privacy.redaction import Redaction, breakdowns
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import atomically, entries, generated_entries, remove
from duoscope.tracking.erasing import compact_store, delete_metrics, metric_names
from duoscope.tracking.runs import Run, job_runs
from duoscope.tracking.store import is_in_workspace
from duoscope.workflows.registry.maintenance import unlisted_reports

_REPORT = "report.html"
_BY_METRIC = re.compile(r"classification\.by\.(?P<column>[^.]*)\.(?P<value>.*)\.\w+", re.DOTALL)


@dataclass
class CleanedRuns:
    reports: int = 0
    metrics: int = 0
    #: What could not be cleaned, and why.
    failed: dict[str, str] = field(default_factory=dict)


def clean_runs(redaction: Redaction, models: Collection[str]) -> CleanedRuns:
    """Apply `redaction` to every run. Its ids count only in the runs of `models`, which have met the items."""
    pictures_only = Redaction(redaction.images)
    # Inspections are quick to make again, so they go whole, as do the local copies of a server's reports.
    inspections = entries("reports", "inspect")
    cleaned = CleanedRuns(reports=len(inspections))
    for path in [*inspections, *generated_entries("reports")]:
        remove(path)
    for model, run, _ in job_runs():
        try:
            _clean_run(run, redaction if model in models else pictures_only, cleaned)
        except (DuoscopeError, UnicodeDecodeError) as error:
            cleaned.failed[f"run {run.id}"] = str(error)
    for report in unlisted_reports():
        model = report.parents[2].name
        cleaned.reports += _clean_file(report, redaction if model in models else pictures_only)
    if is_in_workspace():
        compact_store()
    return cleaned


def _clean_run(run: Run, redaction: Redaction, cleaned: CleanedRuns) -> None:
    html = run.attached(_REPORT) or ""
    # The metrics go first, since the report is what shows their values as they were written.
    metrics = _unwanted_metrics(run, redaction, html) if redaction.ids else []
    if metrics and is_in_workspace():
        delete_metrics(run, metrics)
        cleaned.metrics += len(metrics)
    elif metrics:
        cleaned.failed[f"run {run.id}"] = (
            "The names of its metrics may identify the patient, and an MLflow server cannot delete a metric. "
            "Delete the run there, and run `mlflow gc`."
        )
    redacted = redaction.apply(html)
    if redacted != html:
        run.attach(_REPORT, redacted)
        cleaned.reports += 1


def _unwanted_metrics(run: Run, redaction: Redaction, html: str) -> list[str]:
    """Earlier releases named a metric after each value of a `--by` column, whatever the column was."""
    metrics_of: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    names = metric_names(run)
    for name in names:
        parts = _BY_METRIC.fullmatch(name)
        if parts:
            metrics_of[parts["column"]][parts["value"]].append(name)

    as_logged = replace(
        redaction, ids=set(map(_as_logged, redaction.ids)), groups=set(map(_as_logged, redaction.groups))
    )
    unwanted = set()
    for column, metrics in metrics_of.items():
        for value in as_logged.unwanted_values(column, list(metrics)):
            unwanted.update(metrics[value])
    for column, values in breakdowns(html).items():
        starts = tuple(
            _as_logged(f"classification.by.{column}.{value}.") for value in redaction.unwanted_values(column, values)
        )
        unwanted.update(name for name in names if name.startswith(starts))
    return sorted(unwanted)


def _as_logged(text: str) -> str:
    """Return a text as earlier releases wrote it into a metric's name."""
    return re.sub(r"[^\w.-]", "_", text)[:250]


def _clean_file(report: Path, redaction: Redaction) -> bool:
    html = report.read_text(encoding="utf-8", errors="replace")
    redacted = redaction.apply(html)
    if redacted != html:
        with atomically(report) as scratch:
            scratch.write_text(redacted, encoding="utf-8")
    return redacted != html
