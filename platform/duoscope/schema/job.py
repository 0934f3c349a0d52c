"""What every kind of job has: a name, data and a seed."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from duoscope.schema.settings import Settings, UserPath


def check_model_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise ValueError(f"'{name}' cannot name a model: use up to 100 letters, digits, '.', '_' and '-'")
    return name


class DataSettings(Settings):
    path: UserPath
    #: Our column name to the manifest's, where the manifest uses one that we do not know.
    columns: dict[Literal["id", "image", "title", "caption", "label", "group", "split"], str] = {}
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

    @model_validator(mode="after")
    def _leave_rows_to_train_on(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError("val and test together leave no rows to train on")
        return self


class Job(Settings):
    kind: str = "index"
    name: str
    data: DataSettings
    seed: int = Field(0, ge=0, lt=2**31)

    _check_name = field_validator("name")(check_model_name)
