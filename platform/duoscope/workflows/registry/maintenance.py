"""What `purge` and `gc` share: having the workspace to themselves, and telling models from files that nobody owns."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from duoscope.errors import DuoscopeError
from duoscope.host.workspace import atomically, entries, exclusive_lock, generated_entries, home, remove, workspace
from duoscope.models.base import Model
from duoscope.models.loading import open_model
from duoscope.storage.job_storage import MIRROR, VARIABLE, is_shared
from duoscope.storage.model_format import MANIFEST
from duoscope.tracking import artifacts, registry
from duoscope.tracking.pyfunc import write_flavour
from duoscope.tracking.runs import find_record, job_runs
from duoscope.tracking.store import is_in_workspace
from duoscope.tracking.versions import Version, downloads_folder, leaving_no_downloads

_RUN_ID = re.compile(r"[0-9a-f]{32}")
#: `NAME.VERSION` or `NAME.RUN_ID`, perhaps hidden and partial.
_STAGED_NAME = re.compile(r".+\.(\d+|[0-9a-f]{32})(\.partial)?")


@contextmanager
def exclusive_access(*, force: bool) -> Iterator[None]:
    """Refuse to go on beside a job.

    The lock covers this workspace's jobs. Other machines' are known only by their runs, which `force` ignores.
    """
    if is_shared() and is_in_workspace() and not force:
        raise DuoscopeError(
            f"{VARIABLE} is set, but MLFLOW_TRACKING_URI is not, so the models that use that storage may be unknown "
            "here. Set both, or if this workspace alone uses it, add --force."
        )
    with exclusive_lock(), leaving_no_downloads():
        if not force and not is_in_workspace():
            _refuse_running_jobs()
        yield


def _refuse_running_jobs() -> None:
    for job in job_runs():
        if job.running:
            raise DuoscopeError(
                f"Run {job.run.id} of {job.model} is still going. Try again once it has ended, or if its process is "
                "gone, add --force."
            )


@dataclass(frozen=True)
class StoredModel:
    """A registered version, or a model in the workspace that the store does not list."""

    #: `NAME:3`, or the folder of an unlisted model.
    name: str
    #: The name that it was made under.
    family: str
    version: Version | None

    def open(self) -> Model:
        return open_model(self.version.folder() if self.version else Path(self.name), self.name)

    def rewrite(self, save: Callable[[Path], None]) -> None:
        """Replace its files with those that `save` writes.

        They are replaced one by one, so the new ones are kept whole in the workspace until that is done.
        """
        place = self.version.number if self.version else _run_id(Path(self.name))
        with atomically(workspace("rewrites") / f"{self.family}.{place}") as staged:
            save(staged)
        finish_rewrites()


def finish_rewrites() -> None:
    """Complete each `StoredModel.rewrite`, also those of a process that was killed."""
    for staged in entries("rewrites"):
        if not _STAGED_NAME.fullmatch(staged.name):
            continue
        if not staged.name.startswith("."):  # a hidden one was never whole, or is done with
            _put_in_place(staged)
            staged = staged.rename(staged.with_name(f".{staged.name}"))
        remove(staged)


def _put_in_place(staged: Path) -> None:
    """The model may have been deleted since its new files were staged."""
    family, _, place = staged.name.rpartition(".")
    if _RUN_ID.fullmatch(place):
        folder = home() / "artifacts" / family / place / "artifacts" / "model"
        if folder.exists():
            write_flavour(staged)
            artifacts.replace(staged, folder.as_uri())
        return
    version = registry.find(f"{family}:{place}")
    if version:
        registry.replace_files(version, staged)


def stored_models() -> list[StoredModel]:
    """Every model that has to be kept. The store may be new or an old copy, so its silence proves nothing."""
    listed = [StoredModel(str(version), version.name, version) for version in registry.versions()]
    unlisted = [folder for folder in _unlisted_folders() if not _is_given_up(folder)]
    return listed + [StoredModel(str(folder), folder.parents[2].name, None) for folder in unlisted]


def stray_models(keeping: Sequence[StoredModel]) -> list[Path]:
    """The folders of deleted or abandoned models, and the downloads of any version but those in `keeping`."""
    keys = {model.version.key for model in keeping if model.version}
    downloads = [*entries("cache", "models"), *filter(Path.is_dir, generated_entries("serving"))]
    given_up = [folder for folder in _unlisted_folders() if _is_given_up(folder)]
    return given_up + [folder for folder in downloads if folder.name not in keys]


def unlisted_reports() -> list[Path]:
    """The reports in the workspace of runs that the store does not know."""
    known = {job.run.id for job in job_runs()}
    return [report for report in _artifacts_named("report.html") if _run_id(report) not in known]


def scratch() -> list[Path]:
    """What killed jobs may have left half-made."""
    partial_caches = home().glob("cache/features/*/.*.partial")
    downloads = [folder for folder in generated_entries("downloads") if folder != downloads_folder()]
    return [*entries("scratch"), *entries(MIRROR), *partial_caches, *downloads]


def _artifacts_named(name: str) -> list[Path]:
    """Each `artifacts/EXPERIMENT/RUN_ID/artifacts/NAME`."""
    found = []
    for experiment in entries("artifacts"):
        for run in entries("artifacts", experiment.name):
            path = run / "artifacts" / name
            if _RUN_ID.fullmatch(run.name) and path.exists():
                found.append(path)
    return found


def _run_id(artifact: Path) -> str:
    return artifact.parents[1].name


def _unlisted_folders() -> list[Path]:
    """The workspace's models that no version has. MLflow's `MLmodel` alone may be another program's."""
    listed = {row["run_id"] for row in registry.listing()}
    folders = [folder for folder in _artifacts_named("model") if _run_id(folder) not in listed]
    return [folder for folder in folders if (folder / MANIFEST).exists() or folder.with_name("job.yaml").exists()]


def _is_given_up(folder: Path) -> bool:
    """Whether there is proof that an unlisted model was deleted, or that its job never registered it."""
    manifest = folder / MANIFEST
    if artifacts.tombstone(folder).exists():
        return True
    record = find_record(_run_id(folder))
    if not manifest.exists():
        return record is not None  # its upload was cut short, so it can never open
    if record is None or record.info.end_time is None:
        return False
    # A job registers before its run finishes, so the store has seen the version, and then its deletion.
    if record.info.status == "FINISHED":
        return True
    # A stopped job may have been resumed, and have finished, after this copy of the store was taken.
    was_written_by_then = manifest.stat().st_mtime * 1000 <= record.info.end_time
    return record.info.status in ("FAILED", "KILLED") and was_written_by_then
