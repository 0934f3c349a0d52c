"""Writing to a place that the user chose, without losing a file of theirs or leaving half of ours."""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from duoscope.errors import DuoscopeError
from duoscope.host.workspace import remove

#: Such as `s3://bucket/key`, of which `Path` keeps one slash.
_ADDRESS = re.compile(r"[a-z][a-z0-9]+:/", re.IGNORECASE)
_PARTIAL_NAME = re.compile(r"\..+\.[0-9a-f]{32}\.partial")
#: The file in a partial folder that its writer keeps locked for as long as it lives.
_LOCK = "lock"


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that a command writes, such as a TREC run."""

    #: What messages call it: "a TREC run".
    description: str
    #: The extensions that it may have, in lower case, with the usual one first.
    extensions: tuple[str, ...]
    #: Whether an existing file holds such an output and nothing more. A ValueError means that it does not.
    recognise: Callable[[Path], bool]
    #: For a format without an extension of its own: any will do, except these, which promise another format.
    any_extension_but: tuple[str, ...] = ()


def check_output(path: Path, kind: OutputKind, inputs: Iterable[str | Path] = (), *, force: bool = False) -> None:
    """Refuse a `path` that must not be written.

    Args:
        inputs: The files and folders that the command reads. Neither they nor a file within them is ever replaced.
        force: Allow replacing a file that is not an earlier output of this `kind`.
    """
    if _ADDRESS.match(str(path)):
        raise DuoscopeError("An output is written on this machine. Give a path, not an address.")
    with _explaining_failure(path):
        if path.exists() and any(_is_within(path, Path(given)) for given in inputs):
            raise DuoscopeError(f"{path} is part of the input, and would be lost. Write to another file.")
        if path.is_symlink():
            raise DuoscopeError(f"{path} is a link to {path.readlink()}. Name the file itself, or another.")
        if path.exists() and not path.is_file():
            raise DuoscopeError(f"{path} is not a file. Name a file, such as {path / 'out'}{kind.extensions[0]}.")
        _check_extension(path, kind)
        if path.exists() and not force and not _is_replaceable(path, kind):
            raise DuoscopeError(
                f"{path} already exists, and is not {kind.description} as Duoscope wrote it. "
                "Write to another file, or add --force to replace it."
            )


@contextmanager
def output_file(
    path: Path, kind: OutputKind, inputs: Iterable[str | Path] = (), *, force: bool = False
) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` if the block ends well. See `check_output` for what is refused.

    Enter it before the long work, so that a refusal costs the user no time.
    """
    inputs = list(inputs)
    check_output(path, kind, inputs, force=force)
    with _explaining_failure(path), _scratch_beside(path) as scratch:
        yield scratch
        check_output(path, kind, inputs, force=force)  # the user may have saved a file there in the meantime
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)


@contextmanager
def output_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch path at which to make a folder, which becomes the new or empty folder `path` at the end."""
    with _explaining_failure(path):
        if path.is_symlink() or (path.exists() and (not path.is_dir() or any(path.iterdir()))):
            raise DuoscopeError(f"{path} already exists. Write to a new or empty folder.")
        with _scratch_beside(path) as scratch:
            yield scratch
            scratch.replace(path.absolute())


def clear_abandoned(folder: Path) -> None:
    """Remove the hidden partial outputs that killed writers left in `folder`, since they hold users' data."""
    with _locked_folder(folder):
        _remove_abandoned(folder)


def _is_within(path: Path, given: Path) -> bool:
    """Files are compared, not names, so that no link or change of case can disguise an input."""
    if not os.path.exists(given):  # noqa: PTH110 (unlike Path.exists, it takes any text, such as a long address)
        return False
    real = path.resolve()
    return any(place.samefile(given) for place in (real, *real.parents))


def _check_extension(path: Path, kind: OutputKind) -> None:
    extension = path.suffix.lower()
    if extension in kind.extensions or (kind.any_extension_but and extension not in kind.any_extension_but):
        return
    raise DuoscopeError(f"{path} is the wrong name for {kind.description}. Name a {' or '.join(kind.extensions)} file.")


def _is_replaceable(path: Path, kind: OutputKind) -> bool:
    try:
        return path.stat().st_size == 0 or kind.recognise(path)
    except ValueError:  # not even in the format
        return False


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DuoscopeError(f"{path} cannot be written: {error.strerror or error}.") from None


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    """Yield an unused path in a private, hidden folder beside `path`, from which a rename is atomic."""
    path = path.absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex}.partial")
    with ExitStack() as stack:
        # With the parent locked, no other writer can take our folder for abandoned before its own lock is held.
        with _locked_folder(path.parent):
            _remove_abandoned(path.parent)
            partial.mkdir(mode=0o700)
            stack.callback(shutil.rmtree, partial, ignore_errors=True)
            lock = stack.enter_context((partial / _LOCK).open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield partial / f"output{path.suffix}"


@contextmanager
def _locked_folder(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned(folder: Path) -> None:
    for partial in folder.glob(".*.partial"):
        if _PARTIAL_NAME.fullmatch(partial.name) and not partial.is_symlink():
            with suppress(PermissionError, FileNotFoundError):  # another user's, or its writer has just ended
                if not _has_live_writer(partial):
                    remove(partial)


def _has_live_writer(partial: Path) -> bool:
    if not (partial / _LOCK).is_file():
        return False
    with (partial / _LOCK).open("r+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
