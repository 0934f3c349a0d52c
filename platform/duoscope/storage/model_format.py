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
from duoscope.host.workspace import disk_errors, home, link_or_copy, workspace

FORMAT = 3
MANIFEST = "duoscope.json"
_ALWAYS_HASHED_BYTES = 2**20

Arrays = dict[str, np.ndarray]
Kind = Literal["pipeline", "network"]


class DamagedFile(DuoscopeError):
    """A file that was read, but whose content is not what was written."""


class Manifest(BaseModel):
    """The content of `duoscope.json`."""

    format: int
    kind: Kind
    #: Whatever the kind needs besides its files.
    model: dict[str, Any]
    #: Each file's path in the folder to its SHA-256.
    files: dict[str, str]


def file_digest(path: Path) -> str:
    """The file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: object) -> str:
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
    """The table as an Arrow file."""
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
    """The table in an Arrow file, mapped into memory rather than read."""
    return pa.ipc.open_file(pa.memory_map(str(path))).read_all()


@dataclass(frozen=True)
class StoredFile:
    """One of a model's files, and the SHA-256 that its manifest gives it."""

    path: Path
    digest: str

    def check(self) -> Path:
        """The path, if the file is whole. A large one is hashed once on each machine, and again if it is touched."""
        with disk_errors(self.path):
            is_whole = self.path.exists() and (self._is_verified() or file_digest(self.path) == self.digest)
        if not is_whole:
            raise DamagedFile(f"{self.path} is missing or does not match its checksum. {_mend_for(self.path)}")
        self.mark_verified()
        return self.path

    def mark_verified(self) -> None:
        """Spare the next reader the hashing. With no workspace to write to, it is hashed each time."""
        with suppress(OSError, DuoscopeError):
            mark = self._mark()
            if mark and not mark.exists():
                workspace("cache", "verified")
                mark.touch()

    def _is_verified(self) -> bool:
        mark = self._mark()
        return mark is not None and os.path.exists(mark)  # noqa: PTH110 (Path's may raise)

    def _mark(self) -> Path | None:
        """The empty file that says that this one has been hashed as it is now. A small file has none."""
        status = self.path.stat()
        if status.st_size < _ALWAYS_HASHED_BYTES:
            return None
        identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        return home() / "cache" / "verified" / fingerprint(self.digest, identity)


def _mend_for(damaged: Path) -> str:
    """What to do depends on whether the model is a registered version, a download of one, or an export."""
    if damaged.resolve().is_relative_to(home().resolve() / "artifacts"):
        return "Restore it from a backup, or remove its version with `duoscope models delete`."
    if damaged.resolve().is_relative_to(home().resolve() / "cache"):
        return f"Delete {home() / 'cache' / 'models'}, and the model will be downloaded again."
    return "Copy the model again."


class ModelWriter:
    """Writes a model's files; the manifest comes last, so an unfinished folder never opens.

    A file that the `earlier` model has too becomes a hard link to that one's.
    """

    def __init__(self, folder: Path, earlier: "ModelReader | None" = None) -> None:
        self.folder = folder
        self._digests: dict[str, str] = {}
        earlier_files = [earlier.file(name) for name in earlier.manifest.files] if earlier else []
        self._earlier_by_digest = {file.digest: file for file in earlier_files}

    def arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        contiguous = {key: np.asarray(array, order="C") for key, array in arrays.items()}
        self._write(f"{name}.safetensors", save(contiguous))

    def table(self, name: str, table: pa.Table) -> None:
        self._write(f"{name}.arrow", table_bytes(table))

    def json(self, name: str, value: object) -> None:
        self._write(f"{name}.json", json.dumps(value).encode())

    def share(self, name: str, file: StoredFile) -> None:
        """Take another model's file as it is."""
        with disk_errors(self.folder):
            link_or_copy(file.check(), self._new_path(name))
        self._digests[name] = file.digest

    def finish(self, kind: Kind, model: dict[str, Any]) -> None:
        """Write the manifest."""
        manifest = Manifest(format=FORMAT, kind=kind, model=model, files=dict(sorted(self._digests.items())))
        with disk_errors(self.folder):
            (self.folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")

    def _write(self, name: str, content: bytes | memoryview) -> None:
        digest = hashlib.sha256(content).hexdigest()
        if digest in self._earlier_by_digest:
            self.share(name, self._earlier_by_digest[digest])
            return
        with disk_errors(self.folder):
            path = self._new_path(name)
            path.write_bytes(content)
        self._digests[name] = digest
        StoredFile(path, digest).mark_verified()

    def _new_path(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


class ModelReader:
    """Reads a model's files on demand, checking each against the manifest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = _read_manifest(folder)

    def file(self, name: str) -> StoredFile:
        return StoredFile(self.folder / name, self.manifest.files.get(name, ""))

    def verify(self) -> None:
        """Check every file now."""
        for name in self.manifest.files:
            self.file(name).check()

    def arrays(self, name: str) -> Arrays:
        with disk_errors(self.folder):
            return load_file(self.file(f"{name}.safetensors").check())

    def table(self, name: str) -> pa.Table:
        with disk_errors(self.folder):
            return map_table(self.file(f"{name}.arrow").check())

    def json(self, name: str) -> Any:
        with disk_errors(self.folder):
            return json.loads(self.file(f"{name}.json").check().read_bytes())


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    with disk_errors(path):
        try:
            content = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            mend = _mend_for(path) if folder.is_relative_to(home().resolve()) else "Give an exported folder."
            raise DuoscopeError(f"{folder} is not a Duoscope model: it has no {MANIFEST}. {mend}") from None
    try:
        values = json.loads(content)
        _refuse_newer_format(folder, values)
        return Manifest.model_validate(values)
    except (json.JSONDecodeError, UnicodeDecodeError, ValidationError) as error:
        reason = explain(error) if isinstance(error, ValidationError) else error
        raise DamagedFile(f"{folder} is not a Duoscope model: {MANIFEST}: {reason}. {_mend_for(path)}") from None


def _refuse_newer_format(folder: Path, manifest: object) -> None:
    """Before validating: a newer manifest may have another shape."""
    number = manifest.get("format") if isinstance(manifest, dict) else None
    if isinstance(number, int) and number > FORMAT:
        raise DuoscopeError(
            f"{folder} is in stored format {number}, and this Duoscope reads up to {FORMAT}. Upgrade Duoscope."
        )
