"""Lets `mlflow.pyfunc.load_model` open a stored model. The model's folder holds no code."""

import platform
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from duoscope.data.cells import with_cells
from duoscope.data.inputs import Item, expanded
from duoscope.errors import DuoscopeError
from duoscope.models.loading import open_model
from duoscope.models.predictions import Predictions
from duoscope.version import VERSION

if TYPE_CHECKING:
    import pandas as pd

#: Of these, a table has those that the model's task gives.
_ANSWER_COLUMNS = ["label", "labels", "grade", "probabilities", "unfamiliar"]


def write_flavour(folder: Path) -> None:
    """Add the files by which MLflow knows a model, which name this module as its loader."""
    flavour = {"loader_module": __name__, "python_version": platform.python_version()}
    (folder / "MLmodel").write_text(yaml.safe_dump({"flavors": {"python_function": flavour}}))
    (folder / "requirements.txt").write_text(f"duoscope>={VERSION}\n")


class Predictor:
    """A model behind MLflow's `predict`."""

    def __init__(self, folder: Path) -> None:
        self.model = open_model(folder)

    def predict(self, model_input: object, params: object = None) -> "pd.DataFrame":
        """A table of `image` (bytes or a path) and/or `text`, to one of `label`, `probabilities`, `unfamiliar`.

        A multi-label model adds `labels`, and an ordinal one `grade`. A model that reads columns finds them here.
        A row that holds a volume gets the whole volume's answer.
        """
        import pandas as pd

        frame = pd.DataFrame(model_input)
        if not {"image", "text"} & set(frame.columns):
            raise DuoscopeError("Give a table with an `image` column (bytes or paths), a `text` column, or both.")
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
        ids = [str(number) for number in range(len(rows))]
        items = (expanded(self._item(name, row)) for name, row in zip(ids, rows, strict=True))
        answers = {answer["id"]: answer for answer in self.model.classify_items(chain.from_iterable(items))}
        [example] = Predictions(np.zeros((1, len(self.model.classes))), np.ones(1, bool)).answers(self.model.task)
        columns = [name for name in _ANSWER_COLUMNS if name in example]
        return pd.DataFrame([answers[name] for name in ids], index=frame.index, columns=columns)

    def _item(self, name: str, row: dict[Any, Any]) -> Item:
        cells = {str(header): value for header, value in row.items()}
        return name, row.get("image"), with_cells(row.get("text") or "", cells)


def _load_pyfunc(path: str) -> Predictor:
    """MLflow calls this by name."""
    return Predictor(Path(path))
