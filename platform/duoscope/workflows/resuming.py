"""Giving a job that was stopped its run and its progress back."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from duoscope.data.collection import Collection
from duoscope.errors import DuoscopeError, UnresumableError
from duoscope.host.progress import notice
from duoscope.host.workspace import workspace
from duoscope.storage.job_storage import Folder, storage
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.recording import link_submitted_job, start_run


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
            link_submitted_job(run)
        else:
            folder.remove()
            run = start_run(job["name"], job["kind"], job, collection, parent)
            folder.write("run-id", run.id.encode())
        with run.active():
            yield run, folder
        folder.remove()
    except UnresumableError:
        folder.remove()
        raise
    finally:
        lock.release()
