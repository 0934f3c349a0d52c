"""The folder that holds the MLflow store, artifacts, caches and logs, and the locks on it."""

import errno
import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from duoscope.errors import DuoscopeError

FREE_SPACE = "Free some space, as `duoscope gc` does, and run the command again."
_MAKE_WRITABLE = "Check its permissions, or set DUOSCOPE_HOME to a folder that can be written."
_MENDS = {
    errno.ENOSPC: FREE_SPACE,
    errno.EDQUOT: FREE_SPACE,
    errno.EFBIG: "Raise the limit on a file's size, or use another file system.",
    errno.EROFS: _MAKE_WRITABLE,
    errno.EACCES: _MAKE_WRITABLE,
    errno.EPERM: _MAKE_WRITABLE,
}
#: The names that jobs give to what they put in the workspace's folders: a hash, a temporary name or a partial file.
_GENERATED_NAME = re.compile(r"[0-9a-f]{32}|table-[0-9a-f]{16}\.parquet|tmp[a-z0-9_]{8}|\..+\.[0-9a-f]{32}\.partial")


class DiskError(DuoscopeError):
    """A file could not be read or written, which says nothing of whether it is there."""

    @classmethod
    def of(cls, error: OSError, place: str | Path | None = None) -> "DiskError":
        """`place` is named if the error names no file itself."""
        reason = os.strerror(error.errno) if error.errno else str(error)
        mend = _MENDS.get(error.errno or 0, "Check it, and run the command again.")
        return cls(f"Cannot use {error.filename or place or home()}: {reason}. {mend}")


@contextmanager
def disk_errors(place: str | Path | None = None) -> Iterator[None]:
    """Raise a `DiskError` in place of an `OSError` from a file system."""
    try:
        yield
    except (ConnectionError, TimeoutError):
        raise
    except OSError as error:
        raise DiskError.of(error, place) from error


def home() -> Path:
    """The workspace's path. It may not exist yet."""
    return Path(os.environ.get("DUOSCOPE_HOME") or "~/.duoscope").expanduser().absolute()


def workspace(*parts: str) -> Path:
    """A folder under `DUOSCOPE_HOME`, made on first use. Only its owner can read a new workspace."""
    folder = home().joinpath(*parts)
    try:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        mend = _MENDS.get(error.errno or 0, "Set DUOSCOPE_HOME to a writable folder.")
        raise DiskError(f"Cannot use {folder} as the workspace: {error.strerror}. {mend}") from error
    return folder


def entries(*parts: str) -> list[Path]:
    """What a folder of the workspace holds. Unlike `glob`, this fails on one that cannot be listed."""
    try:
        return sorted(home().joinpath(*parts).iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def generated_entries(*parts: str) -> list[Path]:
    """The `entries` that jobs made. A user may keep files of their own in a folder such as `exports`."""
    return [path for path in entries(*parts) if _GENERATED_NAME.fullmatch(path.name)]


def is_read_only() -> bool:
    return home().is_dir() and not os.access(home(), os.W_OK)


def workspace_or_temporary(*parts: str) -> Path:
    """`workspace`, for what mere reading has to write. In a read-only one, a folder that ends with this process."""
    return temporary_folder(*parts) if is_read_only() else workspace(*parts)


def temporary_folder(*parts: str) -> Path:
    """A private folder outside the workspace, which is removed when this process ends."""
    with disk_errors("the temporary folder"):
        folder = Path(_temporary_root(home()).name, *parts)
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _temporary_root(for_workspace: Path) -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="duoscope-")


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `path` only if the block ends well."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. A link is deleted, and not what it points to."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Give a file that never changes a second name."""
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without hard links
        shutil.copyfile(source, target)


@contextmanager
def locked(name: str, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold the workspace's lock of that name, and yield whether it was got. A killed process lets go of its locks."""
    path = workspace("locks") / name
    with disk_errors(path):
        file = path.open("a")
    with file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            acquired = True
        except BlockingIOError:
            acquired = False
        yield acquired


@contextmanager
def job_lock() -> Iterator[None]:
    """Held by every job, so that nothing is erased from under it. A failing disk ends the job with a `DiskError`."""
    with locked("jobs", shared=True), disk_errors():
        yield


@contextmanager
def exclusive_lock() -> Iterator[None]:
    """Keep every job out of the workspace, or refuse if one is running."""
    with locked("jobs", wait=False) as acquired, disk_errors():
        if not acquired:
            raise DuoscopeError(f"A job is running in {home()}. Try again once it has ended.")
        yield
