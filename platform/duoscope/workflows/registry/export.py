"""`models export`: a model as a folder that works anywhere, and what of its users' data goes with it."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from duoscope.data.privacy.screening import identifying_columns
from duoscope.errors import DuoscopeError
from duoscope.host.outputs import clear_abandoned, output_folder
from duoscope.host.workspace import atomically, generated_entries, home, workspace
from duoscope.models.base import Model
from duoscope.models.loading import open_model
from duoscope.results.privacy import ExportResult
from duoscope.storage.model_format import MANIFEST
from duoscope.workflows.registry.resolve import load

#: The first stored format that holds no real group, identifying column or absolute path.
_SCREENED_FORMAT = 3
_MLFLOW_FILES = ("MLmodel", "requirements.txt")


def export(reference: str | Path, out: str | Path, *, index: bool = True) -> ExportResult:
    """Copy a model to the new folder `out`, which loads with no registry and no network."""
    model = load(reference)
    model.files.verify()
    out = Path(out).absolute()
    with _noting_export(out), output_folder(out) as folder:
        if model.has_index and not index:
            _save_copy(model.without_index(), folder)
        elif model.files.manifest.format < _SCREENED_FORMAT:
            _save_copy(model, folder)
        else:
            _copy_files(model, [*model.files.manifest.files, MANIFEST], folder)
        _copy_files(model, [name for name in _MLFLOW_FILES if (model.files.folder / name).exists()], folder)
    return {"model": model.name, "folder": str(out), "carries": user_data(open_model(out))}


def _save_copy(model: Model, folder: Path) -> None:
    """Save a model anew, which leaves out what an older format should not have held."""
    model.save(folder)
    # Saving links unchanged blocks to the original's, where a change to the export would reach them.
    for file in list(folder.rglob("*")):
        if file.is_file() and file.stat().st_nlink > 1:
            with atomically(file) as copy:
                shutil.copyfile(file, copy)


def _copy_files(model: Model, names: list[str], folder: Path) -> None:
    for name in names:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise DuoscopeError(f"{model.name} lists a file outside its folder: {name}.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(model.files.folder / name, folder / name)


def user_data(model: Model) -> list[str]:
    """Say what of its users' data a model carries, in a phrase for each kind."""
    carried = []
    items = model.indexed_items
    if items:
        columns = [name for name in model.require_index().fields if items.has(name).any()]
        carried.append(f"{len(items):,} items, with their vectors and their {', '.join(columns)}")
        images = int(items.has("image").sum())
        if images:
            carried.append(f"the thumbnails of {images:,} images")
        kept = identifying_columns(items)
        if kept:
            carried.append(f"columns that may identify a person: {', '.join(kept)}")
    return [*carried, *model.user_data(), "hashes of the images and groups in each split, and the job's settings"]


@contextmanager
def _noting_export(out: Path) -> Iterator[None]:
    """Note where an export is being written, so that its half-made folder can be found if it is killed."""
    note = home() / "exports" / uuid.uuid4().hex
    with suppress(DuoscopeError, OSError):  # a model can be exported from a read-only workspace
        clear_killed_exports()
        workspace("exports")
        note.write_bytes(os.fsencode(out.parent))
    try:
        yield
    finally:
        with suppress(OSError):
            note.unlink()


def clear_killed_exports() -> None:
    """Remove the hidden, half-made folders that killed exports left beside their targets."""
    for note in generated_entries("exports"):
        parent = Path(os.fsdecode(note.read_bytes()))
        if parent.is_absolute() and parent.is_dir():
            clear_abandoned(parent)
            if any(parent.glob(".*.partial")):  # its export is still going
                continue
        note.unlink(missing_ok=True)
