"""What `purge` and `gc` share: having the workspace to themselves, and finding the files that no version owns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from duoscope.errors import DuoscopeError
from duoscope.host.workspace import exclusive_lock, workspace
from duoscope.storage.job_storage import MIRROR, VARIABLE, storage
from duoscope.tracking import registry
from duoscope.tracking.runs import job_runs
from duoscope.tracking.store import is_in_workspace


@contextmanager
def exclusive_access(*, force: bool) -> Iterator[None]:
    """The lock covers this workspace's jobs. Other machines' are known only by their runs, which `force` ignores."""
    shared = storage().location != str(workspace())
    if shared and is_in_workspace() and not force:
        raise DuoscopeError(
            f"{VARIABLE} is set, but MLFLOW_TRACKING_URI is not, so the models that use that storage may be unknown "
            "here. Set both, or if this workspace alone uses it, add --force."
        )
    with exclusive_lock(), registry.leaving_no_downloads():
        if not (force or is_in_workspace()) and (running := [(name, run) for name, run, on in job_runs() if on]):
            raise DuoscopeError(
                f"Run {running[0][1].id} of {running[0][0]} is still going. Try again once it has ended, or if its "
                "process is gone, add --force."
            )
        yield


def stray_models(keeping: Sequence[registry.Version]) -> list[Path]:
    """Downloads of any version but those, and the models of runs that have no version."""
    keys = {version.key for version in keeping}
    downloads = [*workspace("cache", "models").iterdir(), *filter(Path.is_dir, workspace("serving").iterdir())]
    # By run, not by path: the store may spell the workspace's path another way. Only it is known to keep them here.
    registered = {row["run_id"] for row in registry.listing()}
    stored = workspace("artifacts").glob("*/*/artifacts/model") if is_in_workspace() else ()
    orphans = [path for path in stored if path.parents[1].name not in registered]
    return orphans + [path for path in downloads if path.name not in keys]


def scratch() -> list[Path]:
    """What killed jobs may have left half-made."""
    partial = workspace("cache", "features").glob("*/.*.partial")
    own = registry.downloads_folder()
    return [workspace("scratch"), workspace(MIRROR), *partial, *(set(workspace("downloads").iterdir()) - {own})]
