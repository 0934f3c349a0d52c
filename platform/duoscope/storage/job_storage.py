"""Where caches and checkpoints are kept: the workspace, or for a cluster, storage that all its nodes reach."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from duoscope.config.locations import as_location
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import DiskError, atomically, workspace
from duoscope.storage.filesystems import filesystem, is_remote, unreachable

VARIABLE = "DUOSCOPE_STORAGE"
#: The folder of a node's workspace that holds its copies of remote files, until the job ends.
MIRROR = "mirror"


@dataclass(frozen=True)
class Folder:
    """A local or `s3://` folder of files that appear whole or not at all.

    A file that cannot be read is never taken for an absent one: every failure is a `DuoscopeError`.
    """

    location: str

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.location}/{name}")

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def is_remote(self) -> bool:
        return is_remote(self.location)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self.is_remote:
                raise unreachable(self.location, error) from error
            raise DiskError.of(error, self.location) from error

    def sizes(self, *, below: bool = False) -> dict[str, int | None]:
        """Each entry's name and bytes, which a folder has none of. With `below`, those of its folders too."""
        from pyarrow.fs import FileSelector

        system, path = filesystem(self.location)
        with self._explained():
            found = system.get_file_info(FileSelector(path, allow_not_found=True, recursive=below))
        found.sort(key=lambda entry: entry.path)
        return {entry.path.removeprefix(f"{path}/"): entry.size for entry in found}

    def names(self, start: str = "", end: str = "") -> list[str]:
        """The entries whose names start and end so, without the hidden ones that are still being written."""
        visible = [name for name in self.sizes() if not name.startswith(".")]
        return [name for name in visible if name.startswith(start) and name.endswith(end)]

    def open(self, name: str) -> BinaryIO:
        """Open a file to read parts of it. Unlike the other methods, this raises the system's own `OSError`."""
        if not self.is_remote:
            return Path(self.location, name).open("rb")
        system, path = filesystem(self.location)
        return system.open_input_file(f"{path}/{name}")

    def read(self, name: str) -> bytes | None:
        """The file's content, or None if there is no such file."""
        with self._explained():
            try:
                with self.open(name) as file:
                    return file.read()
            except FileNotFoundError:
                if not self.is_remote and Path(self.location, name).is_symlink():  # to a disk that is not mounted
                    raise
                return None

    def contents(self, start: str) -> list[bytes]:
        """The contents of the files whose names start so."""
        contents = [self.read(name) for name in self.names(start)]
        return [content for content in contents if content is not None]

    def write(self, name: str, content: bytes | memoryview, *, private: bool = False) -> None:
        """With `private`, only its owner can read it. In S3 that is up to the bucket's policy."""
        with self._explained():
            if self.is_remote:
                system, path = filesystem(self.location)
                with system.open_output_stream(f"{path}/{name}", compression=None) as file:
                    file.write(content)
            else:
                with atomically(Path(self.location, name)) as scratch:
                    _write_new_file(scratch, content, private=private)

    def create(self, name: str, content: bytes, *, private: bool = False) -> bool:
        """Write the file unless it is there, and return whether it was written.

        Of two processes that do so at once, the first one's stays; in S3, which cannot tell, the last one's.
        """
        if self.read(name) is not None:
            return False
        if self.is_remote:
            self.write(name, content)
            return True
        scratch = Path(self.location, f".{name}.{uuid.uuid4().hex}.partial")
        with self._explained():
            try:
                _write_new_file(scratch, content, private=private)
                _name_unless_taken(scratch, Path(self.location, name))
            except FileExistsError:
                return False
            finally:
                scratch.unlink(missing_ok=True)
        return True

    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""
        system, path = filesystem(self.location)
        with self._explained(), suppress(FileNotFoundError):
            system.delete_file(f"{path}/{name}")

    def remove(self) -> None:
        """Delete the folder and all in it, if it is there."""
        with self._explained():
            if not self.is_remote:
                shutil.rmtree(self.location, onerror=lambda action, path, raised: _raise_unless_a_race(raised[1]))
            elif self.sizes():
                system, path = filesystem(self.location)
                system.delete_dir(path)

    def on_this_node(self, name: str) -> Path:
        """The file, fetched once for all of the node's processes if it is remote. It must never change."""
        if not self.is_remote:
            return Path(self.location, name)
        copy = workspace(MIRROR, self.name) / name
        if not copy.exists():
            try:
                with self.open(name) as file, atomically(copy) as scratch, scratch.open("wb") as target:
                    shutil.copyfileobj(file, target, 2**24)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                    raise DiskError.of(error, copy) from error
                raise unreachable(f"{self.location}/{name}", error) from error
        return copy


def _write_new_file(path: Path, content: bytes | memoryview, *, private: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if private:
        path.touch(0o600)
    path.write_bytes(content)


def _name_unless_taken(file: Path, name: Path) -> None:
    """Only a hard link refuses to replace a file. SMB and mounted buckets have none, so there the last one's stays."""
    try:
        name.hardlink_to(file)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        file.replace(name)


def _raise_unless_a_race(error: BaseException) -> None:
    """Another process may be deleting the folder too, or on NFS may still have one of its files open."""
    if not (isinstance(error, OSError) and error.errno in (errno.ENOENT, errno.ENOTEMPTY, errno.EBUSY)):
        raise error


def storage(*parts: str) -> Folder:
    """A folder under `DUOSCOPE_STORAGE`, or if that is not set, in the workspace."""
    given = os.environ.get(VARIABLE)
    try:
        root = as_location(given) if given else None
    except DuoscopeError as error:
        raise DuoscopeError(f"{VARIABLE}: {error}.") from None
    return Folder("/".join([str(root or workspace()), *parts]))


def is_shared() -> bool:
    """Whether other workspaces may be using the storage too."""
    return storage().location != str(workspace())
