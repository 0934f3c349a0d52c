"""Finding, registering and managing models."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from duoscope.data.splits import SplitRecord
from duoscope.errors import DuoscopeError
from duoscope.models.base import Model
from duoscope.models.loading import open_model
from duoscope.schema.stored import MANIFEST, ModelReader
from duoscope.workspace import atomically

if TYPE_CHECKING:
    from duoscope.models.network import Network
    from duoscope.models.pipeline import Pipeline


def locate(reference: str | Path) -> tuple[Path, str]:
    """A model's folder and its exact name. An exported folder is found without MLflow."""
    path = Path(reference).expanduser()
    # A plain name means the registry, even beside a folder of images with that name.
    if (path / MANIFEST).is_file() or isinstance(reference, Path) or path.name != reference:
        return path, str(reference)
    from duoscope.tracking import registry

    version = registry.resolve(reference)
    return version.folder(), str(version)


def load(reference: str | Path, threshold: float | None = None) -> Model:
    """Open `NAME` (its champion), `NAME:3`, `NAME@alias` or an exported folder.

    Args:
        threshold: Above 1, fewer images are unfamiliar than by default; below 1, more.
    """
    if threshold is not None and not threshold > 0:
        raise DuoscopeError("The threshold must be above 0. The default is 1.")
    model = open_model(*locate(reference))
    model.threshold = threshold or model.threshold
    return model


def load_pipeline(reference: str | Path, threshold: float | None = None) -> "Pipeline":
    from duoscope.models.pipeline import Pipeline

    model = load(reference, threshold)
    if not isinstance(model, Pipeline):
        raise DuoscopeError(
            f"{model.name} is a network, which has no index. Make one with "
            f"`duoscope build DATA --name NAME --features network/{model.name}`."
        )
    return model


def load_network(reference: str | Path) -> "Network":
    from duoscope.models.network import Network

    model = load(reference)
    if not isinstance(model, Network):
        raise DuoscopeError(f"{model.name} is a pipeline. Give a network, which `duoscope train` makes.")
    return model


def earlier_splits(name: str) -> SplitRecord:
    """The split that the versions of `name` gave each image and group."""
    from duoscope.tracking import registry

    version = registry.latest(name)
    return SplitRecord(open_model(version.folder()).splits.assigned) if version else SplitRecord()


def list_models() -> list[dict[str, Any]]:
    from duoscope.tracking import registry

    return registry.listing()


def promote(reference: str) -> dict[str, Any]:
    """Make a version the champion: the one that its plain name stands for."""
    from duoscope.tracking import registry

    version = registry.resolve(reference)
    registry.set_alias(version, registry.CHAMPION)
    return {"model": str(version)}


def export(reference: str | Path, out: str | Path) -> dict[str, Any]:
    """Copy a model to the new folder `out`, which loads anywhere with no registry and no network."""
    folder, name = locate(reference)
    ModelReader(folder).verify()
    out = Path(out).absolute()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise DuoscopeError(f"{out} already exists. Export to a new or empty folder.")
    try:
        with atomically(out) as scratch:
            shutil.copytree(folder, scratch)
    except OSError as error:
        raise DuoscopeError(f"{out} cannot be written: {error}") from None
    return {"model": name, "folder": str(out)}
