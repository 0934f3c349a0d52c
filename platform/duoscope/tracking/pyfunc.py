"""Lets `mlflow.pyfunc.load_model` open a stored model. The model's folder holds no code."""

import platform
from pathlib import Path
from typing import Any

import yaml

from duoscope.errors import DuoscopeError
from duoscope.models.loading import open_model
from duoscope.version import VERSION


def write_flavour(folder: Path) -> None:
    flavour = {"loader_module": __name__, "python_version": platform.python_version()}
    (folder / "MLmodel").write_text(yaml.safe_dump({"flavors": {"python_function": flavour}}))
    (folder / "requirements.txt").write_text(f"duoscope>={VERSION}\n")


class Predictor:
    def __init__(self, folder: Path) -> None:
        self.model = open_model(folder)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """A table of `image` (bytes or a path) and/or `text`, to one of `label`, `probabilities`, `unfamiliar`."""
        import pandas as pd

        frame = pd.DataFrame(model_input)
        if not {"image", "text"} & set(frame.columns):
            raise DuoscopeError("Give a table with an `image` column (bytes or paths), a `text` column, or both.")
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
        inputs = ((str(number), row.get("image"), row.get("text") or "") for number, row in enumerate(rows))
        return pd.DataFrame(self.model.classify_items(inputs), index=frame.index).drop(columns=["id", "model"])


def _load_pyfunc(path: str) -> Predictor:
    return Predictor(Path(path))
