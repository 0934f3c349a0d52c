"""Finding, registering and managing models."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from duoscope.data.splits import SplitRecord
from duoscope.errors import DuoscopeError
from duoscope.models.base import Model
from duoscope.models.loading import open_model
from duoscope.storage.model_format import MANIFEST

if TYPE_CHECKING:
    from duoscope.models.network import Network
    from duoscope.models.pipeline import Pipeline


def is_folder(reference: str | Path) -> bool:
    """A plain name means the registry, even beside a folder of images with that name."""
    path = Path(reference).expanduser()
    return (path / MANIFEST).is_file() or isinstance(reference, Path) or path.name != reference


def locate(reference: str | Path) -> tuple[Path, str]:
    """A model's folder and its exact name. An exported folder is found without MLflow."""
    if is_folder(reference):
        return Path(reference).expanduser(), str(reference)
    from duoscope.tracking import registry

    version = registry.resolve(str(reference))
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


def previous_splits(name: str) -> SplitRecord:
    """The split that the versions of `name` gave each image and group."""
    from duoscope.tracking import registry

    version = registry.latest(name)
    return SplitRecord(open_model(version.folder()).splits.assigned) if version else SplitRecord()


def list_models() -> list[dict[str, Any]]:
    from duoscope.tracking import registry

    return registry.listing()
