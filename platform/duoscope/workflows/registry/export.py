"""`models export`: a model as a folder that works anywhere, and what of its users' data goes with it."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from duoscope.errors import DuoscopeError
from duoscope.host.workspace import writing
from duoscope.models.base import Model
from duoscope.models.loading import open_model
from duoscope.models.pipeline import Pipeline
from duoscope.workflows.registry.resolve import load


def export(reference: str | Path, out: str | Path, *, index: bool = True) -> dict[str, Any]:
    """Copy a model to the new folder `out`, which loads with no registry and no network."""
    model, out = load(reference), Path(out).absolute()
    model.files.verify()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise DuoscopeError(f"{out} already exists. Export to a new or empty folder.")
    with writing(out) as scratch:
        if index or not isinstance(model, Pipeline):
            shutil.copytree(model.files.folder, scratch)
        else:
            model.keep_only(model.index.emptied())
            model.save(scratch)
            for file in {"MLmodel", "requirements.txt"} & {path.name for path in model.files.folder.iterdir()}:
                shutil.copyfile(model.files.folder / file, scratch / file)
    return {"model": model.name, "folder": str(out), "carries": user_data(open_model(out))}


def user_data(model: Model) -> list[str]:
    found = []
    if isinstance(model, Pipeline) and len(index := model.index):
        columns = [name for name in index.fields if index.items.has(name).any()]
        found.append(f"{len(index):,} items, with their vectors and their {', '.join(columns)}")
        if images := int(np.sum(index.items.has("image"))):
            found.append(f"the thumbnails and file paths of {images:,} images")
    if isinstance(model, Pipeline) and model.ensemble:
        found.append(f"the vectors of {model.ensemble.references.count:,} training rows")
    if isinstance(model, Pipeline) and "text" in model.parts and model.feature("text").settings["terms"]:
        found.append("the words of the captions that it was fitted on")
    if not isinstance(model, Pipeline):
        found.append("weights trained on your images")
    return [*found, "hashes of the images and groups in each split, and the job with its paths"]
