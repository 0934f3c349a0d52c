"""The folder that holds the MLflow store, artifacts, caches and logs."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from duoscope.errors import DuoscopeError


def home() -> Path:
    return Path(os.environ.get("DUOSCOPE_HOME") or "~/.duoscope").expanduser().absolute()


def workspace(*parts: str) -> Path:
    """A folder under `DUOSCOPE_HOME`, made on first use. Only its owner can read a new workspace."""
    folder = home().joinpath(*parts)
    try:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DuoscopeError(
            f"Cannot use {folder} as the workspace: {error.strerror}. Set DUOSCOPE_HOME to a writable folder."
        ) from error
    return folder


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `path` only if the block ends well."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        remove(scratch)


@contextmanager
def writing(path: Path, inputs: Iterable[str | Path] = ()) -> Iterator[Path]:
    """`atomically`, for a place that the user chose. It never replaces one of the `inputs`, or a file within one."""
    if path.exists() and any(path.resolve().is_relative_to(Path(given).resolve()) for given in inputs):
        raise DuoscopeError(f"{path} is part of the input, and would be lost. Write to another file.")
    try:
        if not path.absolute().parent.is_dir():
            path.absolute().parent.mkdir(parents=True)
        with atomically(path.absolute()) as scratch:
            yield scratch
    except OSError as error:
        raise DuoscopeError(f"{path} cannot be written: {error.strerror or error}.") from None


def remove(path: Path) -> None:
    """A file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For files that never change."""
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without hard links
        shutil.copyfile(source, target)


@contextmanager
def job_lock() -> Iterator[None]:
    """Held by every job, so that nothing is erased from under it."""
    with (workspace("locks") / "jobs").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


@contextmanager
def exclusive_lock() -> Iterator[None]:
    with (workspace("locks") / "jobs").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DuoscopeError(f"A job is running in {home()}. Try again once it has ended.") from None
        yield
