"""What was derived from images, kept by their content."""

import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from duoscope.schema.stored import map_table, write_table
from duoscope.workspace import atomically


class VectorCache:
    """One array an image, in a folder named by a key that covers all that shapes the array besides the image.

    A write adds a whole new file and changes none, so jobs can share a cache, and be killed, without locks.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._entries: dict[str, tuple[pa.Array, int]] = {}
        self._files: set[Path] = set()
        self.refresh()

    def refresh(self) -> None:
        """Take in what others have added since."""
        for file in sorted(set(self.folder.glob("*.arrow")) - self._files):
            try:
                self._open(file)
            except pa.ArrowInvalid:  # cut short by a power failure; its images are simply extracted again
                file.unlink(missing_ok=True)

    def _open(self, file: Path) -> None:
        self._files.add(file)
        for batch in map_table(file).to_batches():
            values = batch["value"]
            if not pa.types.is_binary(values.type):
                values = values.to_numpy_ndarray()
            self._entries.update({digest: (values, row) for row, digest in enumerate(batch["digest"].to_pylist())})

    def __contains__(self, digest: str) -> bool:
        return digest in self._entries

    def add(self, digests: Sequence[str], values: np.ndarray) -> None:
        """Store `values`: (n, ...) numbers, or (n,) objects that are bytes."""
        if values.dtype == object:
            column = pa.array(values, pa.binary())
        else:
            column = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(values))
        file = self.folder / f"{uuid.uuid4().hex}.arrow"
        with atomically(file) as scratch:
            write_table(pa.table({"digest": digests, "value": column}), scratch)
        self._open(file)

    def get(self, digests: Iterable[str]) -> np.ndarray:
        found = [values[row] for values, row in map(self._entries.__getitem__, digests)]
        if isinstance(found[0], pa.Scalar):
            return np.array([value.as_py() for value in found], dtype=object)
        return np.stack(found)
