"""What every kind of job has: a name, data and a seed."""

import re
from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from duoscope.config.locations import Location
from duoscope.config.settings import Settings, refuse_unknown_keys

#: `record` is the XML element that holds one item.
Column = Literal["id", "image", "title", "caption", "label", "group", "split", "record"]


def check_model_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise ValueError(f"'{name}' cannot name a model: use up to 100 letters, digits, '.', '_' and '-'")
    return name


class DataSettings(Settings):
    #: A folder, a zip or a manifest: a path or an s3:// address.
    path: Location
    #: Our column name to the manifest's header or XML element, where it is one that we do not know.
    columns: dict[Column, str] = {}
    #: `folders` reads a folder's images alone, whatever captions, articles or metadata lie beside them.
    layout: Literal["auto", "folders"] = "auto"
    #: Sets this data's groups apart from another site's that have the same names, such as patients 1, 2, 3.
    site: str | None = None
    #: Leave out the rows whose image is missing, corrupt or too large, instead of stopping.
    skip_bad: bool = False
    #: What to do when a supplied split has a group or an image on both sides.
    leaks: Literal["stop", "drop", "keep"] = "stop"
    #: Shares of the labelled rows, where the data has no split.
    val: float = Field(0.1, ge=0, lt=1)
    test: float = Field(0.2, ge=0, lt=1)
    #: The split has a seed of its own, so that jobs with different seeds are scored on the same rows.
    split_seed: int = 0

    @field_validator("columns", mode="before")
    @classmethod
    def _name_the_nearest_column(cls, columns: Any) -> Any:
        refuse_unknown_keys(columns, get_args(Column))
        return columns

    @model_validator(mode="after")
    def _leave_rows_to_train_on(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError("val and test together leave no rows to train on")
        return self


class Job(Settings):
    kind: str
    name: str
    data: DataSettings
    seed: int = Field(0, ge=0, lt=2**31)

    _check_name = field_validator("name")(check_model_name)
