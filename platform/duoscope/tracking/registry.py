"""Models as versions in MLflow's registry."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from duoscope.errors import DuoscopeError, redacted, suggest
from duoscope.host.workspace import atomically, link_or_copy, workspace
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.pyfunc import write_flavour
from duoscope.tracking.runs import Run, local_folder
from duoscope.tracking.store import client, every_page, store_lock, tracking_uri

CHAMPION = "champion"
_REVISION, _EARLIER = "revision", "duoscope.earlier_champions"


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    source: str
    run_id: str
    tags: dict[str, str]

    @classmethod
    def of(cls, found: ModelVersion) -> "Version":
        return cls(found.name, int(found.version), str(found.source), str(found.run_id), dict(found.tags))

    def __str__(self) -> str:
        return f"{self.name}:{self.number}"

    @property
    def revision(self) -> str:
        """Changes when `purge` has rewritten the version's files."""
        return self.tags.get(_REVISION, "")

    @property
    def key(self) -> str:
        """Names its download."""
        return fingerprint(tracking_uri(), self.source, self.revision)

    def folder(self, downloads: Path | None = None) -> Path:
        """The model's files on this machine, downloaded once if they are kept elsewhere."""
        if folder := local_folder(self.source):
            return folder
        folder = (downloads or downloads_folder()) / self.key
        with FileLock(workspace("locks") / self.key):
            if not folder.exists():
                with atomically(folder) as scratch:
                    download_artifacts(self.source, dst_path=str(scratch), tracking_uri=tracking_uri())
        return next(path.parent for path in sorted(folder.rglob("MLmodel")))


_downloads: ContextVar[Path | None] = ContextVar("downloads", default=None)


def downloads_folder() -> Path:
    return _downloads.get() or workspace("cache", "models")


@contextmanager
def leaving_no_downloads() -> Iterator[None]:
    with TemporaryDirectory(dir=workspace("downloads")) as folder:
        token = _downloads.set(Path(folder))
        try:
            yield
        finally:
            _downloads.reset(token)


def register(run: Run, name: str, folder: Path, tags: dict[str, str]) -> Version:
    """Make `folder` the next version of `name`, and its champion if it has none."""
    connection = client()
    write_flavour(folder)
    _upload(folder, f"{run.artifacts}/model")  # the version exists only once its files are whole
    with store_lock():
        try:
            connection.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        found = connection.create_model_version(name, f"{run.artifacts}/model", run.id, tags=tags)
        if CHAMPION not in connection.get_registered_model(name).aliases:
            connection.set_registered_model_alias(name, CHAMPION, found.version)
    return Version.of(found)


def _upload(folder: Path, source: str) -> None:
    """On this machine the files are linked, so that versions go on sharing the ones that they have in common."""
    if (target := local_folder(source)) is None:
        get_artifact_repository(source, tracking_uri()).log_artifacts(str(folder))
        return
    for file in filter(Path.is_file, folder.rglob("*")):
        (path := target / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        with atomically(path) as scratch:  # writing over a linked file would change another version's too
            link_or_copy(file, scratch)


def replace_files(version: Version, folder: Path) -> None:
    """Give the version the files in `folder`, and no others."""
    write_flavour(folder)
    _upload(folder, version.source)
    store = get_artifact_repository(version.source, tracking_uri())
    entries = store.list_artifacts()
    while entries:
        if (entry := entries.pop()).is_dir:
            entries += store.list_artifacts(entry.path)
        elif not (folder / entry.path).exists():
            store.delete_artifacts(entry.path)
    client().set_model_version_tag(version.name, str(version.number), _REVISION, uuid.uuid4().hex)


def resolve(reference: str) -> Version:
    """The version that `NAME`, `NAME:3` or `NAME@alias` stands for."""
    parsed = re.fullmatch(r"([\w.-]+)(?::(\d{1,9})|@([\w-]+))?", reference)
    if parsed is None:
        raise DuoscopeError(f"'{reference}' is not a model. Give NAME, NAME:3, NAME@alias or an exported folder.")
    name, number, alias = parsed.groups()
    try:
        if number:
            return Version.of(client().get_model_version(name, number))
        return Version.of(client().get_model_version_by_alias(name, alias or CHAMPION))
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise DuoscopeError(f"The MLflow registry did not answer: {redacted(error.message)}") from error
    rows = listing()
    if numbers := [str(row["version"]) for row in rows if row["name"] == name]:
        raise DuoscopeError(f"There is no {reference}. The versions of {name} are {', '.join(numbers)}.")
    raise DuoscopeError(f"There is no model '{name}'. {suggest(name, dict.fromkeys(row['name'] for row in rows))}")


def latest(name: str) -> Version | None:
    found = client().search_model_versions(f"name = '{name}'", max_results=1, order_by=["version_number DESC"])
    return Version.of(found[0]) if found else None


def _every_version() -> Iterator[tuple[RegisteredModel, ModelVersion]]:
    """Oldest first within each name."""
    for model in sorted(every_page(client().search_registered_models), key=lambda model: model.name):
        found = every_page(partial(client().search_model_versions, f'name = "{model.name}"'))
        yield from ((model, version) for version in sorted(found, key=lambda version: int(version.version)))


def versions() -> list[Version]:
    """Duoscope's own: a server may hold other models too."""
    return [Version.of(found) for _, found in _every_version() if found.tags.get("kind") in ("pipeline", "network")]


def listing() -> list[dict[str, Any]]:
    return [
        {
            "name": model.name,
            "version": int(version.version),
            "aliases": sorted(alias for alias, number in model.aliases.items() if int(number) == int(version.version)),
            "created": datetime.fromtimestamp(version.creation_timestamp / 1000, UTC).isoformat(timespec="seconds"),
            "run_id": version.run_id,
            "tags": dict(version.tags),
        }
        for model, version in _every_version()
    ]


def earlier_champions(name: str) -> list[int]:
    """The versions that `rollback` goes back through, the most recent last."""
    return list(map(int, client().get_registered_model(name).tags.get(_EARLIER, "").split()))


def set_champion(version: Version, earlier: list[int]) -> None:
    """Make `version` the champion, after those."""
    client().set_registered_model_tag(version.name, _EARLIER, " ".join(map(str, earlier[-100:])))
    client().set_registered_model_alias(version.name, CHAMPION, str(version.number))


def delete(version: Version) -> None:
    """The version and its files. Its run stays."""
    client().delete_model_version(version.name, str(version.number))
    get_artifact_repository(version.source, tracking_uri()).delete_artifacts()
    if latest(version.name) is None:
        client().delete_registered_model(version.name)
