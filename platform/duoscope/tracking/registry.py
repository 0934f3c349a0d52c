"""MLflow's model registry: names, their numbered versions, and the champion that a plain name stands for."""

import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from duoscope.errors import DuoscopeError, suggest
from duoscope.host.workspace import locked, remove
from duoscope.results.registry import ListedVersion
from duoscope.tracking import artifacts
from duoscope.tracking.addresses import artifacts_folder, local_folder
from duoscope.tracking.pyfunc import write_flavour
from duoscope.tracking.runs import Run
from duoscope.tracking.store import every_page, flush, is_absent, is_in_workspace, reading, writing
from duoscope.tracking.versions import REVISION, REWRITING, Version

CHAMPION = "champion"
_REFERENCE = re.compile(r"(?P<name>[\w.-]+)(:(?P<number>\d{1,9})|@(?P<alias>[\w-]+))?")
#: A name's tag for the versions that `rollback` goes back through, and how many it keeps.
_EARLIER_CHAMPIONS = "duoscope.earlier_champions"
_MOST_EARLIER_CHAMPIONS = 100


def find(reference: str) -> Version | None:
    """The version that `NAME`, `NAME:3` or `NAME@alias` stands for, if there is one."""
    parsed = _REFERENCE.fullmatch(reference)
    if parsed is None:
        return None
    with reading() as store:
        try:
            if parsed["number"]:
                return Version.of(store.get_model_version(parsed["name"], parsed["number"]))
            return Version.of(store.get_model_version_by_alias(parsed["name"], parsed["alias"] or CHAMPION))
        except MlflowException as error:
            if not is_absent(error):
                raise
            return None


def resolve(reference: str) -> Version:
    """As `find`, but if there is no such version the error says what there is."""
    version = find(reference)
    if version:
        return version
    parsed = _REFERENCE.fullmatch(reference)
    if parsed is None:
        raise DuoscopeError(f"'{reference}' is not a model. Give NAME, NAME:3, NAME@alias or an exported folder.")
    name = parsed["name"]
    rows = listing()
    numbers = [str(row["version"]) for row in rows if row["name"] == name]
    if numbers:
        raise DuoscopeError(f"There is no {reference}. The versions of {name} are {', '.join(numbers)}.")
    unlisted = sorted((artifacts_folder() / name).glob("*/artifacts/model")) if is_in_workspace() else []
    if unlisted:
        raise DuoscopeError(
            f"The store lists no model '{name}', but the workspace has the files of one. If mlflow.db was lost or is "
            f"an old copy, restore it, or give the model as its folder: {unlisted[0]}"
        )
    raise DuoscopeError(f"There is no model '{name}'. {suggest(name, dict.fromkeys(row['name'] for row in rows))}")


def has_name(reference: str) -> bool:
    """Whether the name in a reference has any version."""
    parsed = _REFERENCE.fullmatch(reference)
    return parsed is not None and latest(parsed["name"]) is not None


def latest(name: str) -> Version | None:
    with reading() as store:
        found = store.search_model_versions(f"name = '{name}'", max_results=1, order_by=["version_number DESC"])
    return Version.of(found[0]) if found else None


def versions_of(name: str) -> list[Version]:
    """Oldest first."""
    return [Version.of(found) for found in _records_of(name)]


def versions() -> list[Version]:
    """Duoscope's own: a server may hold other models too."""
    return [Version.of(found) for _, found in _every_record() if found.tags.get("kind") in ("pipeline", "network")]


def listing() -> list[ListedVersion]:
    return [
        ListedVersion(
            name=model.name,
            version=int(found.version),
            aliases=sorted(alias for alias, number in model.aliases.items() if int(number) == int(found.version)),
            created=datetime.fromtimestamp(found.creation_timestamp / 1000, UTC).isoformat(timespec="seconds"),
            run_id=str(found.run_id),
            tags=dict(found.tags),
        )
        for model, found in _every_record()
    ]


def _records_of(name: str) -> list[ModelVersion]:
    with reading() as store:
        found = every_page(partial(store.search_model_versions, f'name = "{name}"'))
    return sorted(found, key=lambda version: int(version.version))


def _every_record() -> Iterator[tuple[RegisteredModel, ModelVersion]]:
    with reading() as store:
        models = every_page(store.search_registered_models)
    for model in sorted(models, key=lambda model: model.name):
        for found in _records_of(model.name):
            yield model, found


@contextmanager
def changing(name: str) -> Iterator[None]:
    """Keep this workspace's other processes from changing a name's versions or champion during the block."""
    with locked(f"model-{name}"):
        yield
    flush()


def register(
    run: Run, name: str, folder: Path, tags: dict[str, str], check: Callable[[list[Version]], None] | None = None
) -> Version:
    """Make `folder` the next version of `name`, and its champion if it has none.

    A run has one version. If it was killed just after registering and has been resumed, it gets that one back.

    Args:
        check: Is given the versions that come before the new one, and may refuse it by raising a `DuoscopeError`.
    """
    version = next((version for version in versions_of(name) if version.run_id == run.id), None)
    address = f"{run.artifacts}/model"
    if version is None:
        _set_tombstone(address, deleted=False)
        write_flavour(folder)
        artifacts.replace(folder, address)  # the version exists only once its files are whole
    with changing(name):
        version = version or _create_version(run, name, address, tags, check or (lambda earlier: None))
        if find(name) is None:
            with writing() as store:
                store.set_registered_model_alias(name, CHAMPION, str(version.number))
    return version


def _create_version(
    run: Run, name: str, address: str, tags: dict[str, str], check: Callable[[list[Version]], None]
) -> Version:
    earlier = versions_of(name)
    try:
        check(earlier)
    except DuoscopeError:
        artifacts.delete(address)
        raise
    with writing() as store:
        try:
            store.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        version = Version.of(store.create_model_version(name, address, run.id, tags=tags))

    # No lock reaches other machines. But the server numbers versions in order, so the later of two can withdraw.
    earlier = [other for other in versions_of(name) if other.number < version.number]
    try:
        check(earlier)
    except DuoscopeError:
        delete(version)
        raise
    return version


def replace_files(version: Version, folder: Path) -> None:
    """Give the version the files in `folder`, and no others. It does not open until that is done."""
    sharing = [other for other in versions_of(version.name) if other.source == version.source]
    _set_revision(sharing, REWRITING)
    write_flavour(folder)
    artifacts.replace(folder, version.source)
    _set_revision(sharing, uuid.uuid4().hex)
    flush()


def _set_revision(versions: list[Version], revision: str) -> None:
    with writing() as store:
        for version in versions:
            store.set_model_version_tag(version.name, str(version.number), REVISION, revision)


def earlier_champions(name: str) -> list[int]:
    """The versions that `rollback` goes back through, the most recent last."""
    with reading() as store:
        numbers = store.get_registered_model(name).tags.get(_EARLIER_CHAMPIONS, "")
    return [int(number) for number in numbers.split()]


def set_champion(version: Version, earlier: list[int]) -> None:
    """Point the champion alias at `version`, and record `earlier` for rollback."""
    numbers = " ".join(map(str, earlier[-_MOST_EARLIER_CHAMPIONS:]))
    with writing() as store:
        store.set_registered_model_tag(version.name, _EARLIER_CHAMPIONS, numbers)
        store.set_registered_model_alias(version.name, CHAMPION, str(version.number))


def delete(version: Version) -> None:
    """Delete the version and its files. Its run stays."""
    others = [other for other in versions_of(version.name) if other.number != version.number]
    # An earlier release, killed at the wrong moment, could register the same files twice.
    owns_files = all(other.source != version.source for other in others)
    with writing() as store:
        store.delete_model_version(version.name, str(version.number))
    remove(version.staged_files)  # a killed purge's, which a later version of that number must not be given
    if owns_files:
        with suppress(OSError):  # on a full disk, deleting the files matters more
            _set_tombstone(version.source, deleted=True)
        artifacts.delete(version.source)
    if latest(version.name) is None:
        with writing() as store:
            store.delete_registered_model(version.name)


def _set_tombstone(address: str, *, deleted: bool) -> None:
    folder = local_folder(address)
    if folder and deleted:
        artifacts.tombstone(folder).touch()
    elif folder:
        artifacts.tombstone(folder).unlink(missing_ok=True)
