"""The folder that holds the MLflow store, artifacts, caches and logs."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from duoscope.errors import DuoscopeError


def workspace(*parts: str) -> Path:
    """A folder under `DUOSCOPE_HOME`, made on first use. Only its owner can read a new workspace."""
    home = Path(os.environ.get("DUOSCOPE_HOME") or "~/.duoscope").expanduser().absolute()
    folder = home.joinpath(*parts)
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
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
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)
