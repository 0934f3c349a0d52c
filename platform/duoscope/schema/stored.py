"""A stored model: safetensors, Arrow and JSON files under a manifest with their checksums."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ValidationError
from safetensors.numpy import load_file, save

from duoscope.errors import DuoscopeError
from duoscope.schema.settings import explain

FORMAT = 1
MANIFEST = "duoscope.json"

Arrays = dict[str, np.ndarray]
Kind = Literal["pipeline", "network"]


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


def write_table(table: pa.Table, path: Path) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def map_table(path: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


class ModelWriter:
    """Writes a model's files; the manifest comes last, so an unfinished folder never opens."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: list[str] = []

    def _path(self, name: str) -> Path:
        self._files.append(name)
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        self._path(f"{name}.safetensors").write_bytes(save(contiguous))

    def table(self, name: str, table: pa.Table) -> None:
        write_table(table, self._path(f"{name}.arrow"))

    def json(self, name: str, value: Any) -> None:
        self._path(f"{name}.json").write_text(json.dumps(value), encoding="utf-8")

    def finish(self, kind: Kind, model: dict[str, Any]) -> None:
        files = {name: file_digest(self.folder / name) for name in sorted(self._files)}
        manifest = Manifest(format=FORMAT, kind=kind, model=model, files=files)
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

    def _path(self, name: str) -> Path:
        path = self.folder / name
        if not path.is_file() or file_digest(path) != self.manifest.files.get(name):
            raise DuoscopeError(f"{path} is missing or does not match its checksum. Copy the model again.")
        return path

    def verify(self) -> None:
        for name in self.manifest.files:
            self._path(name)

    def arrays(self, name: str) -> Arrays:
        return load_file(self._path(f"{name}.safetensors"))

    def table(self, name: str) -> pa.Table:
        return map_table(self._path(f"{name}.arrow"))

    def json(self, name: str) -> Any:
        return json.loads(self._path(f"{name}.json").read_bytes())
