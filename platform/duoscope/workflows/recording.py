"""What every job leaves in MLflow: one run, its job and its report. None of it names a patient or a folder."""

import os
from collections.abc import Mapping
from typing import Any

import yaml

from duoscope.cluster.jobs import JOB_ID, report_to_submitter
from duoscope.data.collection import Collection
from duoscope.data.privacy.catalogue import record_catalogue
from duoscope.data.privacy.paths import hide_paths
from duoscope.evaluation.report.document import Report
from duoscope.tracking.runs import Run, experiment_for

#: Columns whose values belong to one item or one patient.
_PERSONAL = ("id", "group", "image", "title", "caption")


def start_run(name: str, kind: str, job: Mapping[str, Any], collection: Collection, parent: Run | None = None) -> Run:
    """Start a job's run with its settings, and catalogue its items so that `purge` can find them."""
    record_catalogue(name, collection)
    if parent:
        run = parent.child(kind)
    else:
        run = Run.start(experiment_for(name), kind, {"duoscope.kind": kind})
        link_submitted_job(run)
    run.log(params={**hide_paths(job), "data_fingerprint": collection.fingerprint(), "items": len(collection)})
    attach_job(run, "job.yaml", job)
    return run


def attach_job(run: Run, file: str, job: Mapping[str, Any]) -> str:
    """Store a job file that `duoscope run` repeats in this workspace. Returns where it is."""
    return run.attach(file, yaml.safe_dump(hide_paths(job), sort_keys=False, allow_unicode=True))


def link_submitted_job(run: Run) -> None:
    """Make a submitted job and its run each name the other."""
    job_id = os.environ.get(JOB_ID)
    if job_id:
        run.tag("ray.job_id", job_id)
        report_to_submitter(run_id=run.id, run_url=run.address)


def record_results(run: Run, metrics: Mapping[str, Any], report: Report, rows: Collection | None = None) -> str:
    """Log the metrics and attach the report. Returns where the report is.

    Args:
        rows: The collection that `--by` broke down. Its values become metrics' names, which a server cannot erase,
            so only those of ordinary columns are logged.
    """
    scores = metrics.get("classification") or {}
    ordinary = set() if rows is None else set(rows.table.column_names) - {*_PERSONAL, *rows.identifying}
    by = {column: table for column, table in scores.get("by", {}).items() if column in ordinary}
    run.log(metrics={**metrics, "classification": {**scores, "by": by}})
    return run.attach("report.html", report.html())
