"""Giving a job that was stopped its run and its progress back."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from duoscope.data.collection import Collection
from duoscope.errors import DuoscopeError, UnresumableError
from duoscope.host.progress import notice
from duoscope.host.workspace import locked
from duoscope.storage.job_storage import Folder, is_shared, storage
from duoscope.storage.lease import lease
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run, find_record
from duoscope.workflows.recording import link_submitted_job, start_run

#: The file that says which run a folder of progress belongs to.
_RUN_ID = "run-id"


@contextmanager
def resumable_run(
    key: str, job: Mapping[str, Any], collection: Collection, parent: Run | None = None, *, twins: bool = False
) -> Iterator[tuple[Run, Folder]]:
    """A run, and a folder for its progress, that a killed job with the same `key` gets back.

    The folder is removed when the job ends well, or in a way that running it again would not mend.

    Args:
        twins: While the very same job is running, run beside it instead of being refused.
    """
    with _own_folder(key, job["name"], parent, twins=twins) as folder:
        run = _resumed_run(folder)
        if run is None:
            folder.remove()
            run = start_run(job["name"], job["kind"], job, collection, parent)
            folder.write(_RUN_ID, run.id.encode())
        try:
            with run.active():
                yield run, folder
        except UnresumableError:
            _discard(folder)
            raise
        _discard(folder)


@contextmanager
def _own_folder(key: str, name: str, parent: Run | None, *, twins: bool) -> Iterator[Folder]:
    """The first of the job's folders of progress that is neither in use nor another store's."""
    for number in itertools.count():
        folder = storage("checkpoints", fingerprint(key, parent and parent.id, number))
        with _claimed(folder) as rival:
            if rival and not twins:
                raise DuoscopeError(f"The very same job, {name}, is running {rival} already.")
            if not rival and not _is_foreign(folder):
                yield folder
                return


@contextmanager
def _claimed(folder: Folder) -> Iterator[str | None]:
    """Keep other jobs out of the folder. If one is in it already, yield where that one runs."""
    with locked(folder.name, wait=False) as is_locked:
        if not is_locked:
            yield "in this workspace"
        elif is_shared():
            with lease(storage("leases", folder.name)) as is_leased:
                yield None if is_leased else "in another workspace on this storage"
        else:
            yield None


def _run_id(folder: Folder) -> str:
    return (folder.read(_RUN_ID) or b"").decode(errors="replace")


def _is_foreign(folder: Folder) -> bool:
    """Progress whose run this store does not know is not ours to delete: its own workspace may come back for it."""
    run_id = _run_id(folder)
    return bool(run_id) and find_record(run_id) is None


def _resumed_run(folder: Folder) -> Run | None:
    """The run of the stopped job, unless there was none or the user has deleted it."""
    run_id = _run_id(folder)
    run = Run.reopen(run_id) if run_id else None
    if run:
        notice(f"Resuming run {run.id}.")
        link_submitted_job(run)
    return run


def _discard(folder: Folder) -> None:
    """The run's id goes first, so that a kill half-way leaves nothing that looks fit to resume."""
    try:
        folder.delete(_RUN_ID)
        folder.remove()
    except DuoscopeError as error:  # the job's outcome stands
        notice(f"The job's checkpoints were not removed, as `duoscope gc --checkpoints` would. {error}")
