"""From what a user calls a model to the model: `NAME`, `NAME:3`, `NAME@alias` or an exported folder."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, cast

from duoscope.data.splits import SplitRecord
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.host.workspace import home
from duoscope.models.base import Model
from duoscope.models.loading import open_model
from duoscope.results.registry import ListedVersion
from duoscope.storage.model_format import MANIFEST

if TYPE_CHECKING:
    from duoscope.models.network import Network
    from duoscope.models.pipeline import Pipeline


def is_folder(reference: str | Path, here: Path = Path()) -> bool:
    """Whether a reference means an exported folder, and not a registered model.

    A path, such as `./figures`, always does. A bare name does only if no registered model has that name: an export is
    frozen, so promotions and purges would never reach those who use the name.

    Args:
        here: Where to look for a folder with a bare name.
    """
    if isinstance(reference, Path) or Path(reference).expanduser().name != reference:
        return True
    return os.path.isfile(here / reference / MANIFEST) and not _is_registered(reference)  # noqa: PTH113 (never raises)


def _is_registered(reference: str) -> bool:
    """Where there is no store, none is made, and MLflow is not imported."""
    if not (os.environ.get("MLFLOW_TRACKING_URI") or os.path.lexists(home() / "mlflow.db")):
        return False
    from duoscope.tracking import registry
    from duoscope.tracking.database import StoreError

    try:
        return registry.has_name(reference)
    except StoreError as error:
        raise StoreError(f"{error} To use the folder {reference}, write ./{reference}.") from error


def locate(reference: str | Path) -> tuple[Path, str]:
    """A model's folder and its exact name. A path is followed without MLflow."""
    if is_folder(reference):
        folder = Path(reference).expanduser()
        if folder.name == reference:
            notice(f"No registered model is named {reference}, so this is the export in ./{reference}.")
        return folder, str(reference)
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
    if threshold is not None:
        model.threshold = threshold
    return model


def load_pipeline(reference: str | Path, threshold: float | None = None) -> "Pipeline":
    """As `load`, but a network is refused."""
    model = load(reference, threshold)
    if not model.has_index:
        model.require_index()
    return cast("Pipeline", model)


def load_network(reference: str | Path) -> "Network":
    """As `load`, but a pipeline is refused."""
    model = load(reference)
    if model.kind != "network":
        raise DuoscopeError(f"{model.name} is a {model.kind}. Give a network, which `duoscope train` makes.")
    return cast("Network", model)


def previous_splits(name: str) -> SplitRecord:
    """The split that the versions of `name` gave each image and group."""
    from duoscope.tracking import registry
    from duoscope.tracking.database import StoreError

    version = registry.latest(name)
    if version is None:
        return SplitRecord()
    try:
        return SplitRecord(open_model(version.folder()).splits.assigned)
    except StoreError:
        raise
    except DuoscopeError as error:
        raise DuoscopeError(f"A new version keeps the split of {version}, which cannot be read. {error}") from error


def list_models() -> list[ListedVersion]:
    from duoscope.tracking import registry

    return registry.listing()
