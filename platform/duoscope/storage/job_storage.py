"""Where caches and checkpoints are kept: the workspace, or for a cluster, storage that all its nodes reach."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from duoscope.config.locations import as_location
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import atomically, workspace
from duoscope.storage import files

VARIABLE = "DUOSCOPE_STORAGE"
#: The folder of a node's workspace that holds its copies of remote files, until the job ends.
MIRROR = "mirror"


@dataclass(frozen=True)
class Folder:
    """A local or `s3://` folder of files that appear whole or not at all."""

    location: str

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.location}/{name}")

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def is_remote(self) -> bool:
        return files.is_remote(self.location)

    def sizes(self, *, below: bool = False) -> dict[str, int | None]:
        """Each entry's name and bytes, which a folder has none of. With `below`, those of its folders too."""
        from pyarrow.fs import FileSelector

        system, path = files.filesystem(self.location)
        with files.naming(self.location), files.explained(self.location):
            found = system.get_file_info(FileSelector(path, allow_not_found=True, recursive=below))
        return {entry.path.removeprefix(f"{path}/"): entry.size for entry in sorted(found, key=lambda one: one.path)}

    def names(self, start: str = "", end: str = "") -> list[str]:
        return [name for name in self.sizes() if name.startswith(start) and name.endswith(end) and name[0] != "."]

    def read(self, name: str) -> bytes | None:
        with suppress(files.Unreadable), files.open_file(f"{self.location}/{name}") as file:
            return file.read()
        return None

    def contents(self, start: str) -> list[bytes]:
        """Those of the files whose names begin so."""
        return [content for name in self.names(start) if (content := self.read(name)) is not None]

    def write(self, name: str, content: bytes | memoryview) -> None:
        if self.is_remote:
            system, path = files.filesystem(self.location)
            with (
                files.naming(self.location),
                files.explained(self.location),
                system.open_output_stream(f"{path}/{name}", compression=None) as file,
            ):
                file.write(content)
            return
        Path(self.location).mkdir(parents=True, exist_ok=True)
        with atomically(Path(self.location, name)) as scratch:
            scratch.write_bytes(content)

    def delete(self, name: str) -> None:
        system, path = files.filesystem(self.location)
        with suppress(FileNotFoundError):
            system.delete_file(f"{path}/{name}")

    def remove(self) -> None:
        if not self.is_remote:
            shutil.rmtree(self.location, ignore_errors=True)
        elif self.sizes():
            system, path = files.filesystem(self.location)
            system.delete_dir(path)

    def on_this_node(self, name: str) -> Path:
        """The file, fetched once for all of the node's processes if it is remote. It must never change."""
        if not self.is_remote:
            return Path(self.location, name)
        copy = workspace(MIRROR, self.name) / name
        if not copy.exists():
            with (
                files.naming(self.location),
                files.open_file(f"{self.location}/{name}") as file,
                atomically(copy) as scratch,
                scratch.open("wb") as target,
            ):
                shutil.copyfileobj(file, target, 2**24)
        return copy


def storage(*parts: str) -> Folder:
    if not (given := os.environ.get(VARIABLE)):
        return Folder("/".join([str(workspace()), *parts]))
    try:
        return Folder("/".join([str(as_location(given)), *parts]))
    except DuoscopeError as error:
        raise DuoscopeError(f"{VARIABLE}: {error}.") from None
