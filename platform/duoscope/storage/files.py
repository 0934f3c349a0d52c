"""Every read of a user's file: local, in S3-compatible storage, or inside a zip in either.

A location is an absolute path or an `s3://` URI. A zip is a folder: `/data/set.zip/train/a.png`.
"""

import io
import os
import posixpath
import re
import stat
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from duoscope.config.locations import as_s3, is_address
from duoscope.errors import DuoscopeError
from duoscope.host.environment import environment
from duoscope.host.lru import SharedLru
from duoscope.storage import archives
from duoscope.storage.archives import Unreadable

MISSING = "the file is missing"
_directories: SharedLru[archives.Directory] = SharedLru(8)


def absolute(path: str | Path) -> str:
    """The location of a path or address as a user gave it."""
    text = str(path)
    return as_s3(text) or (text if is_address(text) else str(Path(text).absolute()))


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


def beside(location: str, name: str) -> str:
    """The location of `name` as the file at `location` wrote it: relative to that file, unless it is absolute."""
    name = name.replace("\\", "/")
    if name.startswith("/") or is_address(name):
        return absolute(name)
    folder = location.rpartition("/")[0]
    if is_remote(location):
        bucket, _, key = folder.removeprefix("s3://").partition("/")
        return f"s3://{bucket}{posixpath.normpath(f'/{key}/{name}'.replace('//', '/'))}"
    return str(Path(f"{folder}/{name}")) if "./" in name or "//" in name else f"{folder}/{name}"


def suffix(location: str) -> str:
    return posixpath.splitext(location)[1].lower()


def aws_environment() -> dict[str, str]:
    """Keeps an AWS client from asking the cloud's metadata address for credentials, unless the user allows it."""
    return {"AWS_EC2_METADATA_DISABLED": os.environ.get("AWS_EC2_METADATA_DISABLED") or "true"}


def filesystem(location: str) -> tuple[Any, str]:
    """The pyarrow file system that holds `location`, and the path within it."""
    from pyarrow import fs

    if not is_remote(location):
        return fs.LocalFileSystem(), location
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return _s3(endpoint or None, region), location.removeprefix("s3://")


@lru_cache
def _s3(endpoint: str | None, region: str) -> Any:
    from pyarrow import fs

    with environment(aws_environment()):  # the client reads it once, as it is made
        return fs.S3FileSystem(endpoint_override=endpoint, region=region, connect_timeout=10, request_timeout=60)


def unreachable(location: str, error: OSError) -> DuoscopeError:
    """The error for a failed request to object storage."""
    return DuoscopeError(
        f"{location} cannot be reached: {error}. Check AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID "
        "and AWS_SECRET_ACCESS_KEY."
    )


@contextmanager
def naming(location: str | Path) -> Iterator[None]:
    """Say which file an `Unreadable` was about."""
    try:
        yield
    except Unreadable as error:
        raise DuoscopeError(f"{location}: {error}.") from None


@contextmanager
def explained(location: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise Unreadable(MISSING) from None
    except OSError as error:
        if is_remote(location):  # not `Unreadable`: an outage must stop a job, not have its images skipped
            raise unreachable(location, error) from None
        raise Unreadable(f"the file cannot be read ({error.strerror or error})") from None


def _status(location: str) -> tuple[str | None, Hashable]:
    """`file`, `folder`, `other` or None, and what changes with the content. Not for what is inside a zip."""
    if is_remote(location):
        return _remote_status(location, int(time.monotonic() / 30))
    try:
        found = os.stat(location)  # noqa: PTH116 (a Path costs more than the call)
    except (OSError, ValueError) as error:
        return "file" if isinstance(error, PermissionError) else None, None
    kind = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}.get(stat.S_IFMT(found.st_mode), "other")
    return kind, (location, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


@lru_cache(256)
def _remote_status(location: str, period: int) -> tuple[str | None, Hashable]:
    """Asked once a `period`, rather than for each member of an archive."""
    system, path = filesystem(location)
    with explained(location):
        found = system.get_file_info(path)
    return {"File": "file", "Directory": "folder"}.get(found.type.name), (location, found.size, found.mtime_ns)


def _archived(location: str) -> tuple[str, str] | None:
    """The zip that `location` is inside, and the rest of the path."""
    for match in re.finditer(r"\.zip/", location, re.IGNORECASE):
        if _status(archive := location[: match.end() - 1])[0] == "file":
            return archive, posixpath.normpath(location[match.end() :])
    return None


def is_archived(location: str) -> bool:
    return _archived(location) is not None


def _directory(archive: str) -> archives.Directory:
    def load() -> archives.Directory:
        with open_file(archive) as file:
            return archives.read_directory(file)

    return _directories.get(_status(archive)[1], load)


def version(location: str) -> Hashable:
    """A key for what is derived from the file. It changes when the file does."""
    inside = _archived(location)
    return location, _status(inside[0] if inside else location)[1]


def kind(location: str) -> str | None:
    """`file`, `folder` (a zip is one), `other`, or None if nothing is there."""
    if not (inside := _archived(f"{location}/")):
        return _status(location)[0]
    directory, member = _directory(inside[0]), inside[1]
    if member in directory:
        return "file"
    return "folder" if member == "." or any(name.startswith(f"{member}/") for name in directory) else None


@contextmanager
def open_file(location: str) -> Iterator[BinaryIO]:
    """For reading parts of a file that is not in a zip."""
    with explained(location):
        if is_remote(location):
            system, path = filesystem(location)
            with system.open_input_file(path) as file:
                yield file
        elif is_address(location):
            raise Unreadable("only paths and s3:// addresses are read; download it first")
        elif (found := _status(location)[0]) != "file":  # opening a pipe would hang
            raise Unreadable("it is not a file" if found else MISSING)
        else:
            with open(location, "rb") as file:  # noqa: PTH123
                yield file


def _member(archive: str, name: str, limit: int) -> bytes:
    if (member := _directory(archive).get(name)) is None:
        raise Unreadable(MISSING)
    check_size(member.file_size, limit)
    with open_file(archive) as file:
        return archives.read_member(file, member, member.file_size)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Unreadable(f"its {size / 2**20:,.0f} MiB are over the limit of {limit // 2**20:,} MiB")


def read_bytes(location: str, limit: int) -> bytes:
    if inside := _archived(location):
        return _member(*inside, limit)
    with open_file(location) as file:
        check_size(file.seek(0, io.SEEK_END), limit)
        file.seek(0)
        return file.read()


def read_start(location: str, count: int) -> bytes:
    inside = _archived(location)
    with open_file(inside[0] if inside else location) as file:
        return archives.read_member(file, _directory(inside[0])[inside[1]], count) if inside else file.read(count)


def walk(folder: str) -> list[str]:
    """The files below `folder`, relative to it and in a fixed order, without hidden ones and archivers' litter."""
    if inside := _archived(f"{folder}/"):
        prefix = "" if inside[1] == "." else f"{inside[1]}/"
        names = [name.removeprefix(prefix) for name in _directory(inside[0]) if name.startswith(prefix)]
    elif is_remote(folder):
        system, path = filesystem(folder)
        from pyarrow.fs import FileSelector

        with explained(folder):
            found = system.get_file_info(FileSelector(path, recursive=True))
        names = [file.path.removeprefix(f"{path}/") for file in found if file.is_file]
    else:
        names = list(_walk_local(folder))
    litter = re.compile(r"(^|/)(\.|__MACOSX|(Thumbs\.db|desktop\.ini)$)")
    names = [name for name in names if not litter.search(name)]
    return sorted(names, key=lambda name: (name.rpartition("/")[0].replace("/", "\0"), name))


def _walk_local(root: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise Unreadable(f"its folder {error.filename} cannot be listed ({error.strerror})")

    seen = set()
    for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith((".", "__MACOSX", "lost+found")))
        prefix = f"{folder[len(root) :]}/".lstrip("/")
        yield from (prefix + name for name in names)
