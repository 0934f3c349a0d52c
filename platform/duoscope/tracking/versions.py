"""One version of a registered model, and how to get at its files."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from uuid import uuid4

from mlflow.entities.model_registry import ModelVersion

from duoscope.errors import DuoscopeError
from duoscope.host.workspace import home, is_read_only, locked, remove, workspace, workspace_or_temporary
from duoscope.storage.model_format import MANIFEST, fingerprint
from duoscope.tracking import artifacts
from duoscope.tracking.addresses import local_folder
from duoscope.tracking.store import current_address, tracking_uri

#: The tag that changes whenever a version's files do, and its value while they are being replaced.
REVISION = "revision"
REWRITING = "rewriting"

_downloads: ContextVar[Path | None] = ContextVar("downloads", default=None)


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    #: The address of its files.
    source: str
    run_id: str
    tags: dict[str, str]

    @classmethod
    def of(cls, found: ModelVersion) -> Self:
        source = current_address(str(found.source))
        return cls(found.name, int(found.version), source, str(found.run_id), dict(found.tags))

    def __str__(self) -> str:
        return f"{self.name}:{self.number}"

    @property
    def revision(self) -> str:
        """Changes when `purge` has rewritten the version's files."""
        return self.tags.get(REVISION, "")

    @property
    def key(self) -> str:
        """The name of its download."""
        return fingerprint(tracking_uri(), self.source, self.revision)

    @property
    def staged_files(self) -> Path:
        """Where `purge` keeps the version's new files until all the old ones have been replaced."""
        return home() / "rewrites" / f"{self.name}.{self.number}"

    def folder(self, downloads: Path | None = None) -> Path:
        """The model's files on this machine, downloaded once if they are kept elsewhere."""
        if self.revision == REWRITING or self.staged_files.exists():
            raise DuoscopeError(
                f"A purge has not finished rewriting {self}. If it was stopped, run the same `duoscope purge` again, "
                "in the same workspace."
            )
        return local_folder(self.source) or self._downloaded(downloads or downloads_folder())

    def _downloaded(self, downloads: Path) -> Path:
        folder = downloads / self.key
        with nullcontext() if is_read_only() else locked(self.key):
            if not folder.exists():
                downloads.mkdir(parents=True, exist_ok=True)
                artifacts.download(self.source, folder)
        manifests = sorted(folder.rglob(MANIFEST))
        if not manifests:
            remove(folder)
            raise DuoscopeError(f"The MLflow server has no Duoscope model at {self}. Restore its files, or delete it.")
        return manifests[0].parent


def downloads_folder() -> Path:
    return _downloads.get() or workspace_or_temporary("cache", "models")


@contextmanager
def leaving_no_downloads() -> Iterator[None]:
    """Delete what the block downloads. The folder is made on first use, since `gc` must run on a full disk."""
    folder = workspace() / "downloads" / uuid4().hex
    token = _downloads.set(folder)
    try:
        yield
    finally:
        _downloads.reset(token)
        remove(folder)
