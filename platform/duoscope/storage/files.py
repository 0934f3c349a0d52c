"""Every read of a user's file: local, in S3-compatible storage, or inside a zip in either.

A location is an absolute path or an `s3://` URI. A zip is a folder: `/data/set.zip/train/a.png`.
"""

import errno
import io
import os
import posixpath
import re
import stat
import time
import zipfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from duoscope.config.locations import as_s3, is_address
from duoscope.errors import DuoscopeError
from duoscope.host.lru import SharedLru
from duoscope.storage import archives
from duoscope.storage.archives import Unreadable
from duoscope.storage.filesystems import filesystem, is_remote, unreachable

FileKind = Literal["file", "folder", "other"]

MISSING = "the file is missing"
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)
_LOCAL_KINDS: dict[int, FileKind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}
_REMOTE_KINDS: dict[str, FileKind] = {"File": "file", "Directory": "folder"}
#: How long what object storage has said of a file is believed.
_STATUS_SECONDS = 30
_LITTER = re.compile(r"(^|/)(\.|__MACOSX|(Thumbs\.db|desktop\.ini)$)")

_directories: SharedLru[archives.Directory] = SharedLru(8)


def absolute(path: str | Path) -> str:
    """The location of a path or address as a user gave it."""
    text = str(path)
    return as_s3(text) or (text if is_address(text) else str(Path(text).absolute()))


def beside(location: str, name: str) -> str:
    """The location of `name` as the file at `location` wrote it: relative to that file, unless it is absolute."""
    name = name.replace("\\", "/")
    if name.startswith("/") or is_address(name):
        return absolute(name)
    folder = location.rpartition("/")[0]
    if is_remote(location):
        bucket, _, key = folder.removeprefix("s3://").partition("/")
        return f"s3://{bucket}{posixpath.normpath(f'/{key}/{name}'.replace('//', '/'))}"
    joined = f"{folder}/{name}"
    needs_tidying = "./" in name or "//" in name  # a Path for each of a million rows would be slow
    return str(Path(joined)) if needs_tidying else joined


def suffix(location: str) -> str:
    return posixpath.splitext(location)[1].lower()


@contextmanager
def naming(location: str | Path) -> Iterator[None]:
    """Say which file an `Unreadable` was about."""
    try:
        yield
    except Unreadable as error:
        raise DuoscopeError(f"{location}: {error}.") from None


@contextmanager
def explained(location: str) -> Iterator[None]:
    """Turn an `OSError` from reading `location` into its reason."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise Unreadable(MISSING) from None
    except OSError as error:
        if is_remote(location):  # not `Unreadable`: an outage must stop a job, not have its images skipped
            raise unreachable(location, error) from None
        raise Unreadable(f"the file cannot be read ({error.strerror or error})") from None


class _Status(NamedTuple):
    #: None if nothing is there.
    kind: FileKind | None
    #: Changes when the content does.
    version: Hashable


def _status(location: str) -> _Status:
    """What is at a location that is not inside a zip."""
    if is_remote(location):
        return _remote_status(location, int(time.monotonic() / _STATUS_SECONDS))
    try:
        found = os.stat(location)  # noqa: PTH116 (a Path costs more than the call)
    except ValueError:  # no file has such a name
        return _Status(None, None)
    except OSError as error:
        # What cannot be looked at is not absent. As a file, it gives its reason when it is opened.
        return _Status(None if error.errno in _ABSENT else "file", None)
    kind = _LOCAL_KINDS.get(stat.S_IFMT(found.st_mode), "other")
    return _Status(kind, (location, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


@lru_cache(256)
def _remote_status(location: str, period: int) -> _Status:
    """Asked once a `period`, rather than for each member of an archive."""
    system, path = filesystem(location)
    with explained(location):
        found = system.get_file_info(path)
    return _Status(_REMOTE_KINDS.get(found.type.name), (location, found.size, found.mtime_ns))


class _InZip(NamedTuple):
    archive: str
    #: The path within the archive, which for the archive itself is `.`.
    member: str


def _in_zip(location: str) -> _InZip | None:
    """Where in which zip the location is, if it is in one."""
    for match in re.finditer(r"\.zip/", location, re.IGNORECASE):
        archive = location[: match.end() - 1]
        if _status(archive).kind == "file":
            return _InZip(archive, posixpath.normpath(location[match.end() :]))
    return None


def is_archived(location: str) -> bool:
    return _in_zip(location) is not None


def _directory(archive: str) -> archives.Directory:
    """A zip's list of members, read once for as long as it is in use."""

    def load() -> archives.Directory:
        with open_file(archive) as file:
            return archives.read_directory(file)

    return _directories.get(_status(archive).version, load)


def _member(inside: _InZip) -> zipfile.ZipInfo:
    member = _directory(inside.archive).get(inside.member)
    if member is None:
        raise Unreadable(MISSING)
    return member


def version(location: str) -> Hashable:
    """A key for what is derived from the file. It changes when the file does."""
    inside = _in_zip(location)
    return location, _status(inside.archive if inside else location).version


def kind(location: str) -> FileKind | None:
    """`file`, `folder` (a zip is one), `other`, or None if nothing is there."""
    inside = _in_zip(f"{location}/")
    if inside is None:
        return _status(location).kind
    directory = _directory(inside.archive)
    if inside.member in directory:
        return "file"
    if inside.member == "." or any(name.startswith(f"{inside.member}/") for name in directory):
        return "folder"
    return None


@contextmanager
def open_file(location: str) -> Iterator[BinaryIO]:
    """Open a file that is not in a zip, to read parts of it."""
    with explained(location):
        if is_remote(location):
            system, path = filesystem(location)
            with system.open_input_file(path) as file:
                yield file
            return
        if is_address(location):
            raise Unreadable("only paths and s3:// addresses are read; download it first")
        found = _status(location).kind
        if found != "file":  # opening a pipe would hang
            raise Unreadable("it is not a file" if found else MISSING)
        with open(location, "rb") as file:  # noqa: PTH123
            yield file


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Unreadable(f"its {size / 2**20:,.0f} MiB are over the limit of {limit // 2**20:,} MiB")


def read_bytes(location: str, limit: int) -> bytes:
    """The whole file. One of more than `limit` bytes is refused unread."""
    inside = _in_zip(location)
    if inside:
        member = _member(inside)
        check_size(member.file_size, limit)
        with open_file(inside.archive) as file:
            return archives.read_member(file, member, member.file_size)
    with open_file(location) as file:
        check_size(file.seek(0, io.SEEK_END), limit)
        file.seek(0)
        return file.read()


def read_start(location: str, count: int) -> bytes:
    """The file's first `count` bytes."""
    inside = _in_zip(location)
    if inside:
        with open_file(inside.archive) as file:
            return archives.read_member(file, _member(inside), count)
    with open_file(location) as file:
        return file.read(count)


def walk(folder: str) -> list[str]:
    """The files below `folder`, relative to it and in a fixed order, without hidden ones and archivers' litter."""
    inside = _in_zip(f"{folder}/")
    if inside:
        names = _walk_zip(inside)
    elif is_remote(folder):
        names = _walk_remote(folder)
    else:
        names = _walk_local(folder)
    return sorted((name for name in names if not _LITTER.search(name)), key=_folder_by_folder)


def _folder_by_folder(name: str) -> tuple[str, str]:
    """A sort key that puts a folder's own files before those of the folders in it."""
    return name.rpartition("/")[0].replace("/", "\0"), name


def _walk_zip(inside: _InZip) -> list[str]:
    prefix = "" if inside.member == "." else f"{inside.member}/"
    return [name.removeprefix(prefix) for name in _directory(inside.archive) if name.startswith(prefix)]


def _walk_remote(folder: str) -> list[str]:
    from pyarrow.fs import FileSelector

    system, path = filesystem(folder)
    with explained(folder):
        found = system.get_file_info(FileSelector(path, recursive=True))
    return [file.path.removeprefix(f"{path}/") for file in found if file.is_file]


def _walk_local(root: str) -> list[str]:
    """Links to folders are followed, but no folder is listed twice."""

    def refuse(error: OSError) -> None:
        raise Unreadable(f"its folder {error.filename} cannot be listed ({error.strerror})")

    found = []
    seen = set()
    for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith((".", "__MACOSX", "lost+found")))
        prefix = f"{folder[len(root) :]}/".lstrip("/")
        found += [prefix + name for name in names]
    return found
