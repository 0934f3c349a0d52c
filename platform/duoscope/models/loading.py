"""Opening a stored model of either kind."""

from pathlib import Path
from pkgutil import resolve_name

from duoscope.models.base import Model
from duoscope.storage.model_format import ModelReader

#: Only the class that is needed is imported: a network does not wait for the search kernels.
_KINDS = {"pipeline": "duoscope.models.pipeline:Pipeline", "network": "duoscope.models.network:Network"}


def open_model(folder: Path, name: str | None = None) -> Model:
    """The model in `folder`. Its answers and errors call it `name`, or else by the folder."""
    reader = ModelReader(folder.absolute())
    model: Model = resolve_name(_KINDS[reader.manifest.kind]).load(reader)
    model.name = name or str(folder)
    model.files = reader
    return model
