"""A stored model: safetensors, Arrow and JSON files under a manifest with their checksums."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ValidationError
from safetensors.numpy import load_file, save

from duoscope.config.settings import explain
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import home, link_or_copy, workspace

FORMAT = 2
MANIFEST = "duoscope.json"
_ALWAYS_HASHED_BYTES = 2**20

Arrays = dict[str, np.ndarray]
Kind = Literal["pipeline", "network"]


class DamagedFile(DuoscopeError):
    """A file that was read, but whose content is not what was written."""


class Manifest(BaseModel):
    format: int
    kind: Kind
    #: Whatever the kind needs besides its files.
    model: dict[str, Any]
    #: Each file's path in the folder to its SHA-256.
    files: dict[str, str]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: Any) -> str:
    """A digest of arrays and JSON values, for cache keys."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(json.dumps(part, sort_keys=True).encode() + b"\n")
    return digest.hexdigest()[:32]


def table_bytes(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return memoryview(sink.getvalue())


def read_table(content: bytes | pa.Buffer) -> pa.Table:
    """The table in an Arrow file's bytes, checked so that using it cannot fail later."""
    try:
        table = pa.ipc.open_file(content).read_all()
        table.validate(full=True)
        _ = table.column_names  # decodes them
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DamagedFile(f"the file is damaged or cut short ({error})") from None
    return table


def map_table(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


@dataclass(frozen=True)
class StoredFile:
    path: Path
    digest: str

    def check(self) -> Path:
        """The path, if the file is whole. A large one is hashed once on each machine, and again if it is touched."""
        if not self.path.is_file() or not (self._is_known() or file_digest(self.path) == self.digest):
            raise DuoscopeError(f"{self.path} is missing or does not match its checksum. Copy the model again.")
        self.remember()
        return self.path

    def _mark(self) -> Path | None:
        status = self.path.stat()
        if status.st_size < _ALWAYS_HASHED_BYTES:
            return None
        identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        return home() / "cache" / "verified" / fingerprint(self.digest, identity)

    def _is_known(self) -> bool:
        return (mark := self._mark()) is not None and os.path.exists(mark)  # noqa: PTH110 (Path's may raise)

    def remember(self) -> None:
        if (mark := self._mark()) and not self._is_known():
            with suppress(OSError, DuoscopeError):  # with no workspace to write to, it is hashed each time
                workspace("cache", "verified")
                mark.touch()


class ModelWriter:
    """Writes a model's files; the manifest comes last, so an unfinished folder never opens.

    A file that the `earlier` model has too becomes a hard link to that one's.
    """

    def __init__(self, folder: Path, earlier: "ModelReader | None" = None) -> None:
        self.folder = folder
        self._files: dict[str, str] = {}
        self._earlier = {file.digest: file for file in map(earlier.file, earlier.manifest.files)} if earlier else {}

    def _path(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _write(self, name: str, content: bytes | memoryview) -> None:
        if (digest := hashlib.sha256(content).hexdigest()) in self._earlier:
            return self.share(name, self._earlier[digest])
        (path := self._path(name)).write_bytes(content)
        self._files[name] = digest
        return StoredFile(path, digest).remember()

    def share(self, name: str, file: StoredFile) -> None:
        link_or_copy(file.check(), self._path(name))
        self._files[name] = file.digest

    def arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        self._write(f"{name}.safetensors", save(contiguous))

    def table(self, name: str, table: pa.Table) -> None:
        self._write(f"{name}.arrow", table_bytes(table))

    def json(self, name: str, value: Any) -> None:
        self._write(f"{name}.json", json.dumps(value).encode())

    def finish(self, kind: Kind, model: dict[str, Any]) -> None:
        manifest = Manifest(format=FORMAT, kind=kind, model=model, files=dict(sorted(self._files.items())))
        (self.folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")


class ModelReader:
    """Reads a model's files on demand, checking each against the manifest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            values = json.loads((folder / MANIFEST).read_bytes())
            if isinstance(values, dict) and isinstance(values.get("format"), int) and values["format"] > FORMAT:
                raise DuoscopeError(
                    f"{folder} is in stored format {values['format']}, and this Duoscope reads up to {FORMAT}. "
                    "Upgrade Duoscope."
                )
            self.manifest = Manifest.model_validate(values)
        except (OSError, json.JSONDecodeError, UnicodeDecodeError, ValidationError) as error:
            reason = explain(error) if isinstance(error, ValidationError) else error
            raise DuoscopeError(f"{folder} is not a Duoscope model: {MANIFEST}: {reason}") from None

    def file(self, name: str) -> StoredFile:
        return StoredFile(self.folder / name, self.manifest.files.get(name, ""))

    def _path(self, name: str) -> Path:
        return self.file(name).check()

    def verify(self) -> None:
        for name in self.manifest.files:
            self._path(name)

    def arrays(self, name: str) -> Arrays:
        return load_file(self._path(f"{name}.safetensors"))

    def table(self, name: str) -> pa.Table:
        return map_table(self._path(f"{name}.arrow"))

    def json(self, name: str) -> Any:
        return json.loads(self._path(f"{name}.json").read_bytes())
