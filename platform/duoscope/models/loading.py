"""Opening a stored model of either kind."""

from pathlib import Path
from pkgutil import resolve_name

from duoscope.models.base import Model
from duoscope.storage.model_format import ModelReader

_KINDS = {"pipeline": "duoscope.models.pipeline:Pipeline", "network": "duoscope.models.network:Network"}


def open_model(folder: Path, name: str | None = None) -> Model:
    reader = ModelReader(folder.absolute())
    model = resolve_name(_KINDS[reader.manifest.kind]).load(reader)
    model.name, model.files = name or str(folder), reader
    return model
