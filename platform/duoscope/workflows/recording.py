"""What every job leaves in MLflow: one run, its job, its report and a registry version."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from filelock import FileLock, Timeout

from duoscope.cluster.jobs import JOB_ID, tell
from duoscope.data.collection import Collection
from duoscope.data.privacy.catalogue import remember
from duoscope.errors import DeadEnd, DuoscopeError
from duoscope.evaluation.report.document import Report
from duoscope.host.progress import notice
from duoscope.host.workspace import workspace
from duoscope.storage.job_storage import Folder, storage
from duoscope.storage.model_format import fingerprint
from duoscope.tracking import registry
from duoscope.tracking.runs import Run, experiment_for


def start_run(name: str, kind: str, job: Mapping[str, Any], collection: Collection, parent: Run | None = None) -> Run:
    remember(name, collection)
    run = parent.child(kind) if parent else Run.start(experiment_for(name), kind, {"duoscope.kind": kind})
    if parent is None:
        _link(run)
    run.log(params={**job, "data_fingerprint": collection.fingerprint(), "items": len(collection)})
    run.attach("job.yaml", yaml.safe_dump(dict(job), sort_keys=False, allow_unicode=True))
    return run


def _link(run: Run) -> None:
    """A submitted job and its run each name the other."""
    if job := os.environ.get(JOB_ID):
        run.tag("ray.job_id", job)
        tell(run_id=run.id, run_url=run.address)


@contextmanager
def resumable_run(
    key: str, job: Mapping[str, Any], collection: Collection, parent: Run | None = None, *, twins: bool = False
) -> Iterator[tuple[Run, Folder]]:
    """A run, and a folder for its progress, that a killed job with the same `key` gets back.

    The folder is removed when the job ends well, or in a way that running it again would not mend. While the
    very same job is running, this one is refused; with `twins`, it runs beside it.
    """
    for twin in itertools.count():
        name = fingerprint(key, parent and parent.id, twin)
        folder, lock = storage("checkpoints", name), FileLock(workspace("locks") / name)
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
        if not twins:
            raise DuoscopeError(f"The very same job, {job['name']}, is running in this workspace already.")
    try:
        if (marker := folder.read("run-id")) and (run := Run.reopen(marker.decode())):
            notice(f"Resuming run {run.id}.")
            _link(run)
        else:
            folder.remove()
            run = start_run(job["name"], job["kind"], job, collection, parent)
            folder.write("run-id", run.id.encode())
        with run.active():
            yield run, folder
        folder.remove()
    except DeadEnd:
        folder.remove()
        raise
    finally:
        lock.release()


def record_results(run: Run, metrics: Mapping[str, Any], report: Report) -> str:
    """Returns where the report is."""
    scores = metrics.get("classification") or {}
    # A metric's name can never be erased, so none may hold a patient's.
    by = {column: rows for column, rows in scores.get("by", {}).items() if column not in ("id", "group")}
    run.log(metrics={**metrics, "classification": scores | {"by": by}})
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
