"""Models as versions in MLflow's registry."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from duoscope.errors import DuoscopeError, suggest
from duoscope.schema.stored import fingerprint
from duoscope.tracking.pyfunc import write_flavour
from duoscope.tracking.runs import Run
from duoscope.tracking.store import client, store_lock, tracking_uri
from duoscope.workspace import atomically, workspace

CHAMPION = "champion"


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    source: str

    @classmethod
    def of(cls, found: ModelVersion) -> "Version":
        return cls(found.name, int(found.version), str(found.source))

    def __str__(self) -> str:
        return f"{self.name}:{self.number}"

    def folder(self) -> Path:
        """The model's files on this machine, downloaded once if they are kept elsewhere."""
        if is_local_uri(self.source, is_tracking_or_registry_uri=False):
            return Path(local_file_uri_to_path(self.source))
        folder = workspace("cache", "models") / fingerprint(tracking_uri(), self.source)
        with store_lock():
            if not folder.exists():
                with atomically(folder) as scratch:
                    download_artifacts(self.source, dst_path=str(scratch), tracking_uri=tracking_uri())
        return next(path.parent for path in sorted(folder.rglob("MLmodel")))


def register(run: Run, name: str, folder: Path, tags: dict[str, str]) -> Version:
    """Make `folder` the next version of `name`, and its champion if it has none."""
    connection = client()
    write_flavour(folder)
    connection.log_artifacts(run.id, str(folder), "model")  # the version exists only once its files are whole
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
            raise DuoscopeError(f"The MLflow registry did not answer: {error.message}") from error
    rows = listing()
    if numbers := [str(row["version"]) for row in rows if row["name"] == name]:
        raise DuoscopeError(f"There is no {reference}. The versions of {name} are {', '.join(numbers)}.")
    raise DuoscopeError(f"There is no model '{name}'. {suggest(name, dict.fromkeys(row['name'] for row in rows))}")


def latest(name: str) -> Version | None:
    found = client().search_model_versions(f"name = '{name}'", max_results=1, order_by=["version_number DESC"])
    return Version.of(found[0]) if found else None


def listing() -> list[dict[str, Any]]:
    """Every version, oldest first within each name."""
    rows = []
    for model in client().search_registered_models(max_results=1000):
        for version in client().search_model_versions(f'name = "{model.name}"'):
            created = datetime.fromtimestamp(version.creation_timestamp / 1000, UTC)
            aliases = sorted(alias for alias, number in model.aliases.items() if int(number) == int(version.version))
            rows.append(
                {
                    "name": model.name,
                    "version": int(version.version),
                    "aliases": aliases,
                    "created": created.isoformat(timespec="seconds"),
                    "run_id": version.run_id,
                    "tags": dict(version.tags),
                }
            )
    return sorted(rows, key=lambda row: (row["name"], row["version"]))


def set_alias(version: Version, alias: str) -> None:
    try:
        client().set_registered_model_alias(version.name, alias, str(version.number))
    except MlflowException as error:
        raise DuoscopeError(error.message) from error
