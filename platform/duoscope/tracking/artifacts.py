"""The files that a run keeps, in a folder on this machine or behind an MLflow server."""

from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.artifacts import download_artifacts
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from duoscope.host.workspace import atomically, disk_errors, link_or_copy, remove
from duoscope.storage.model_format import MANIFEST
from duoscope.tracking.addresses import local_folder
from duoscope.tracking.store import reading, tracking_uri, writing


def _repository(address: str) -> ArtifactRepository:
    """By address: MLflow's client remembers one for each run id, which a workspace and its copy have in common."""
    return get_artifact_repository(address, tracking_uri())


def write_text(address: str, name: str, text: str) -> None:
    with TemporaryDirectory() as folder, disk_errors(folder):
        Path(folder, name).write_text(text, encoding="utf-8")
        upload(Path(folder), address)


def read_text(address: str, name: str) -> str | None:
    """The file's text, or None if there is no such file."""
    folder = local_folder(address)
    if folder:
        with disk_errors(folder):
            return (folder / name).read_text(encoding="utf-8", errors="replace") if (folder / name).exists() else None
    with reading(), TemporaryDirectory() as scratch:
        repository = _repository(address)
        if name not in (entry.path for entry in repository.list_artifacts()):
            return None
        return Path(repository.download_artifacts(name, scratch)).read_text(encoding="utf-8", errors="replace")


def upload(folder: Path, address: str) -> None:
    """Add the files in `folder` to those at `address`.

    On this machine they are linked, so that versions go on sharing the files that they have in common.
    """
    target = local_folder(address)
    if target is None:
        with writing():
            _repository(address).log_artifacts(str(folder))
        return
    files = [path for path in folder.rglob("*") if path.is_file()]
    files.sort(key=lambda file: file.name == MANIFEST)  # last, so that a model cut short has none
    with disk_errors(target):
        for file in files:
            path = target / file.relative_to(folder)
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomically(path) as scratch:  # writing over a linked file would change another version's too
                link_or_copy(file, scratch)


def replace(folder: Path, address: str) -> None:
    """Leave the files in `folder` at `address`, and no others."""
    upload(folder, address)
    with writing():
        repository = _repository(address)
        entries = repository.list_artifacts()
        while entries:
            entry = entries.pop()
            if entry.is_dir:
                entries += repository.list_artifacts(entry.path)
            elif not (folder / entry.path).exists():
                repository.delete_artifacts(entry.path)


def download(address: str, folder: Path) -> None:
    """Make `folder`, whole or not at all."""
    with reading(), atomically(folder) as scratch:
        download_artifacts(address, dst_path=str(scratch), tracking_uri=tracking_uri())


def delete(address: str) -> None:
    folder = local_folder(address)
    if folder:
        with disk_errors(folder):
            remove(folder)
    else:
        with writing():
            _repository(address).delete_artifacts()


def tombstone(model_folder: Path) -> Path:
    """The file that `models delete` leaves beside a model's folder: the proof that `gc` may finish its work."""
    return model_folder.with_name("model-deleted")
