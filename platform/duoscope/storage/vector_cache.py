"""What was derived from images and captions, kept by their content."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from duoscope.storage import files
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import map_table, table_bytes
from duoscope.storage.parallel_reads import map_files


class VectorCache:
    """One array an input, in a folder named by a key that covers all that shapes the array besides the input.

    A write adds a whole new file and changes none, so jobs can share a cache, and be killed, without locks.
    Of a remote file only the digests are read, until one of its arrays is asked for.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._entries: dict[str, tuple[str, int]] = {}
        self._listed: set[str] = set()
        self._values: dict[str, Any] = {}
        self.refresh()

    def refresh(self) -> None:
        """Take in what others have added since."""
        names = [name for name in self.folder.names(end=".arrow") if name not in self._listed]
        for name, digests in zip(names, self._digests_in(names), strict=True):
            self._list(name, digests)

    def _digests_in(self, names: Sequence[str]) -> Iterable[list[str]]:
        def read(location: str) -> list[str]:
            try:
                with suppress(files.Unreadable), files.open_file(location) as file:
                    options = pa.ipc.IpcReadOptions(included_fields=[0])
                    return pa.ipc.open_file(file, options=options).read_all()["digest"].to_pylist()
            except pa.ArrowInvalid:  # cut short by a power failure; its inputs are simply extracted again
                self.folder.delete(location.rpartition("/")[2])
            return []

        return map_files(read, [f"{self.folder.location}/{name}" for name in names])

    def _list(self, name: str, digests: Sequence[str]) -> None:
        self._listed.add(name)
        self._entries.update({digest: (name, row) for row, digest in enumerate(digests)})

    def __contains__(self, digest: str) -> bool:
        return digest in self._entries

    def add(self, digests: Sequence[str], values: np.ndarray) -> None:
        """Store `values`: (n, ...) numbers, or (n,) objects that are bytes."""
        if values.dtype == object:
            column = pa.array(values, pa.binary())
        else:
            column = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(values))
        self._write(pa.table({"digest": digests, "value": column}))

    def _write(self, table: pa.Table) -> None:
        self.folder.write(name := f"{uuid.uuid4().hex}.arrow", table_bytes(table))
        self._list(name, table["digest"].to_pylist())

    def _open(self, name: str) -> Any:
        if name not in self._values:
            values = map_table(self.folder.on_this_node(name))["value"].chunk(0)
            self._values[name] = values if pa.types.is_binary(values.type) else values.to_numpy_ndarray()
        return self._values[name]

    def get(self, digests: Iterable[str]) -> np.ndarray:
        found = [self._open(name)[row] for name, row in map(self._entries.__getitem__, digests)]
        if isinstance(found[0], pa.Scalar):
            return np.array([value.as_py() for value in found], dtype=object)
        return np.stack(found)

    def erase(self, unwanted: Callable[[str], bool], *, dry_run: bool = False) -> tuple[int, int]:
        """Returns how many entries that is, and about how many bytes. No job may be using the cache."""
        sizes, names = self.folder.sizes(), self.folder.names(end=".arrow")
        entries = freed = 0
        for name, digests in zip(names, list(self._digests_in(names)), strict=True):
            if (gone := np.array(list(map(unwanted, digests)), bool)).any():
                entries, freed = entries + int(gone.sum()), freed + int((sizes[name] or 0) * gone.mean())
                if not dry_run:
                    if not gone.all():
                        table = pa.ipc.open_file(self.folder.read(name)).read_all()
                        self._write(table.filter(pa.array(~gone)))
                    self.folder.delete(name)
        return entries, freed
