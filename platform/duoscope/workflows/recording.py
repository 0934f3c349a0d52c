"""What every job leaves in MLflow: one run, its job, its report and a registry version."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from duoscope.data.collection import Collection
from duoscope.evaluation.report import Report
from duoscope.tracking import registry
from duoscope.tracking.runs import Run, experiment_for
from duoscope.workspace import workspace


def start_run(name: str, kind: str, job: Mapping[str, Any], collection: Collection) -> Run:
    run = Run.start(experiment_for(name), kind, {"duoscope.kind": kind, "duoscope.data": collection.fingerprint()})
    run.log(params={**job, "data_fingerprint": collection.fingerprint(), "items": len(collection)})
    run.attach("job.yaml", yaml.safe_dump(dict(job), sort_keys=False, allow_unicode=True))
    return run


def record_results(run: Run, metrics: Mapping[str, Any], report: Report) -> str:
    """Returns where the report is."""
    run.log(metrics=metrics)
    return run.attach("report.html", report.html())


def register_model(run: Run, name: str, save: Callable[[Path], None], tags: Mapping[str, Any]) -> dict[str, str]:
    """Returns the new version, the version that `name` stands for, and the run."""
    with TemporaryDirectory(dir=workspace("scratch")) as scratch:
        save(Path(scratch))
        version = registry.register(run, name, Path(scratch), {key: str(value) for key, value in tags.items()})
    return {"model": str(version), "champion": str(registry.resolve(name)), "run_id": run.id}


def headline_tags(kind: str, metrics: Mapping[str, Any]) -> dict[str, Any]:
    accuracy = (metrics.get("classification") or {}).get("accuracy")
    return {"kind": kind} | ({} if accuracy is None else {"accuracy": f"{accuracy:.4f}"})
