"""What every job leaves in MLflow: one run, its job and its report."""

import os
from collections.abc import Mapping
from typing import Any

import yaml

from duoscope.cluster.jobs import JOB_ID, report_to_submitter
from duoscope.data.collection import Collection
from duoscope.data.privacy.catalogue import record_catalogue
from duoscope.evaluation.report.document import Report
from duoscope.tracking.runs import Run, experiment_for


def start_run(name: str, kind: str, job: Mapping[str, Any], collection: Collection, parent: Run | None = None) -> Run:
    record_catalogue(name, collection)
    run = parent.child(kind) if parent else Run.start(experiment_for(name), kind, {"duoscope.kind": kind})
    if parent is None:
        link_submitted_job(run)
    run.log(params={**job, "data_fingerprint": collection.fingerprint(), "items": len(collection)})
    run.attach("job.yaml", yaml.safe_dump(dict(job), sort_keys=False, allow_unicode=True))
    return run


def link_submitted_job(run: Run) -> None:
    """A submitted job and its run each name the other."""
    if job := os.environ.get(JOB_ID):
        run.tag("ray.job_id", job)
        report_to_submitter(run_id=run.id, run_url=run.address)


def record_results(run: Run, metrics: Mapping[str, Any], report: Report) -> str:
    """Returns where the report is."""
    scores = metrics.get("classification") or {}
    # A metric's name can never be erased, so none may hold a patient's.
    by = {column: rows for column, rows in scores.get("by", {}).items() if column not in ("id", "group")}
    run.log(metrics={**metrics, "classification": scores | {"by": by}})
    return run.attach("report.html", report.html())
