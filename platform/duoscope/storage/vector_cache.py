"""What was derived from images and captions, kept by their content."""

import uuid
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from duoscope.errors import DuoscopeError
from duoscope.host.workspace import disk_errors
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import DamagedFile, read_table, table_bytes
from duoscope.storage.parallel_reads import map_files

_SUFFIX = ".arrow"


class VectorCache:
    """One array an input, in a folder named by a key that covers all that shapes the array besides the input.

    A write adds a whole new file and changes none, so jobs can share a cache, and be killed, without locks.
    Of each file only the digests are read, until one of its arrays is asked for. A damaged file is deleted, and its
    inputs are extracted again. Files are named `RANDOM-CRC32.arrow`; those of earlier releases have no checksum.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        #: Each digest's file and row.
        self._entries: dict[str, tuple[str, int]] = {}
        self._listed: set[str] = set()
        self._values: dict[str, np.ndarray | pa.BinaryArray] = {}
        self.refresh()

    def __contains__(self, digest: str) -> bool:
        return digest in self._entries

    def refresh(self) -> None:
        """Take in what others have added since."""
        names = [name for name in self.folder.names(end=_SUFFIX) if name not in self._listed]
        for name, digests in self._digests_by_file(names).items():
            self._list(name, digests)

    def add(self, digests: Sequence[str], values: np.ndarray) -> None:
        """Store `values`: (n, ...) numbers, or (n,) objects that are bytes."""
        if values.dtype == object:
            column = pa.array(values, pa.binary())
        else:
            column = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(values))
        self._write(pa.table({"digest": digests, "value": column}))

    def get(self, digests: Iterable[str]) -> np.ndarray:
        """(n, ...) the values of inputs that the cache holds."""
        try:
            places = [self._entries[digest] for digest in digests]
        except KeyError:
            raise DuoscopeError(f"The cache {self.folder.location} has lost a file. Run the command again.") from None
        found = [self._open(name)[row] for name, row in places]
        if isinstance(found[0], pa.Scalar):
            return np.array([value.as_py() for value in found], dtype=object)
        return np.stack(found)

    def erase(self, unwanted: Callable[[str], bool], *, dry_run: bool = False) -> tuple[int, int]:
        """Erase the inputs with `unwanted` digests. No job may be using the cache.

        Returns how many entries that is, and about how many bytes.
        """
        sizes = self.folder.sizes()
        by_file = self._digests_by_file(self.folder.names(end=_SUFFIX))
        gone_by_file = {name: np.array(list(map(unwanted, digests)), bool) for name, digests in by_file.items()}
        entries = 0
        freed = 0
        # Files that go whole go first, which on a full disk makes room to rewrite the others.
        for name, gone in sorted(gone_by_file.items(), key=lambda file: not file[1].all()):
            if gone.any():
                entries += int(gone.sum())
                freed += int((sizes[name] or 0) * gone.mean())
                if not dry_run:
                    self._keep_rows(name, ~gone)
        return entries, freed

    def _keep_rows(self, name: str, keep: np.ndarray) -> None:
        if keep.any():
            with suppress(DamagedFile):
                self._write(_checked_table(name, self.folder.read(name) or b"").filter(pa.array(keep)))
        self.folder.delete(name)

    def _write(self, table: pa.Table) -> None:
        content = table_bytes(table)
        name = f"{uuid.uuid4().hex}-{_checksum(content)}{_SUFFIX}"
        self.folder.write(name, content)
        self._list(name, table["digest"].to_pylist())

    def _list(self, name: str, digests: Sequence[str]) -> None:
        self._listed.add(name)
        self._entries.update({digest: (name, row) for row, digest in enumerate(digests)})

    def _digests_by_file(self, names: Sequence[str]) -> dict[str, list[str]]:
        locations = [f"{self.folder.location}/{name}" for name in names]
        return dict(zip(names, map_files(partial(_digests_in, self.folder), locations), strict=True))

    def _open(self, name: str) -> np.ndarray | pa.BinaryArray:
        """A file's values, mapped into memory."""
        if name not in self._values:
            path = self.folder.on_this_node(name)
            with disk_errors(path):
                content = pa.memory_map(str(path)).read_buffer()
            try:
                values = _checked_table(name, content)["value"].chunk(0)
            except DamagedFile:
                self.folder.delete(name)
                path.unlink(missing_ok=True)
                raise DuoscopeError(
                    f"The cache file {self.folder.location}/{name} was damaged, and has been deleted. "
                    "Run the command again."
                ) from None
            self._values[name] = values if pa.types.is_binary(values.type) else values.to_numpy_ndarray()
        return self._values[name]


def _checksum(content: bytes | memoryview | pa.Buffer) -> str:
    return f"{zlib.crc32(content):08x}"


def _checked_table(name: str, content: bytes | pa.Buffer) -> pa.Table:
    checksum = name.removesuffix(_SUFFIX).partition("-")[2]
    if checksum and checksum != _checksum(content):
        raise DamagedFile("the file does not match its checksum")
    table = read_table(content)
    if table.column_names != ["digest", "value"]:
        raise DamagedFile("the file has other columns than a cache's")
    return table


def _digests_in(folder: Folder, location: str) -> list[str]:
    """The digests in one of a cache's files. A damaged file has none, and is deleted."""
    name = location.rpartition("/")[2]
    with suppress(pa.ArrowException, OSError, KeyError, ValueError), folder.open(name) as file:
        first_column = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=[0])).read_all()
        first_column.validate(full=True)
        return first_column["digest"].to_pylist()

    # Arrow's errors do not tell damage from a failed read. Reading the bytes first does.
    content = folder.read(name)
    try:
        return [] if content is None else _checked_table(name, content)["digest"].to_pylist()
    except DamagedFile:
        folder.delete(name)
        return []
