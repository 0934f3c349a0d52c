"""What every kind of job has: a name, data and a seed."""

import json
import re
import shlex
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, field_validator, model_validator

from duoscope.config.locations import Location
from duoscope.config.settings import Listed, Settings, refuse_unknown_keys

#: `record` is the XML element that holds one item.
Column = Literal["id", "image", "title", "caption", "label", "group", "split", "record"]
TaskName = Literal["multiclass", "multilabel", "ordinal"]
Layout = Literal["auto", "folders", "manifest", "roco", "xml", "arrays", "dicomdir"]


def check_model_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise ValueError(f"'{name}' cannot name a model: use up to 100 letters, digits, '.', '_' and '-'")
    return name


def as_option(key: str, value: str | list[str] | None) -> str:
    """The `--set` that gives a setting this value, quoted so that it can be pasted into a shell."""
    if isinstance(value, str) and (value.startswith(("[", "{")) or value == "null"):
        value = [value]  # `--set` would not take it for text
    if isinstance(value, list):
        is_simple = all(re.fullmatch(r"[^\[{,][^,]*", part) and part != "null" for part in value)
        value = ",".join(value) if is_simple else json.dumps(value, ensure_ascii=False)
    return "--set " + shlex.quote(f"{key}={value or ''}")


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"'{pattern}' is not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_check_pattern)]
Words = Annotated[list[str], Listed]


class DataSettings(Settings):
    """Where a collection is, and how to read it. What is left unset is worked out from the data."""

    path: Location
    """A folder, a zip or a manifest: a path or an s3:// address."""
    layout: Layout = "auto"
    """What describes the images. `folders` reads them alone, whatever tables, captions or articles lie beside them."""
    manifest: Words = []
    """The tables to read, by their paths within the folder."""
    images: Location | None = None
    """The folder of the images that a manifest names, where they are not beside or below it."""
    join: Location | None = None
    """A second table, whose columns are added to the manifest's rows."""
    join_on: str | None = None
    """The column that the two tables share, or `MANIFEST'S=OTHER'S` where their headers differ."""
    columns: dict[Column, str | list[str] | None] = {}
    """Our column name to the manifest's header or XML element, or to null for none. Several headers are 0/1
    columns for the label, and are put together for the caption or the group."""
    task: TaskName | None = None
    """Whether an item has one class, any number of findings, or a grade."""
    order: Words = []
    """An ordinal task's grades, lowest first, where their numbers or names do not show it."""
    unlabelled: Words | None = None
    """The label values that mean that an item has no label, such as -1 for "uncertain"."""
    unlisted: bool | None = None
    """Whether the folder's images that the manifest does not list are items too."""
    caption_files: bool | None = None
    """Whether `NAME.txt` is the caption of the image `NAME`."""
    include: Words = []
    """Globs. Only the images whose paths match one are read."""
    exclude: Words | None = None
    """Globs of the images to pass over. Masks and overlays are added, unless the list is empty."""
    label_pattern: Pattern | None = None
    """A regular expression that finds the label in an image's path."""
    group_pattern: Pattern | None = None
    """A regular expression that finds the patient in an image's name or path, such as `person(\\d+)`."""
    split_pattern: Pattern | None = None
    """A regular expression that finds the split in an image's path."""
    dicom_groups: bool | None = None
    """Whether a DICOM file's patient id overrules `group_pattern`. By default it does, unless you gave the pattern."""
    normal: str | None = None
    """The healthy class, where its name does not show it."""
    keep: Words = []
    """Columns to store and serve although they identify a person; `group` keeps the real groups."""
    site: str | None = None
    """Sets this data's groups apart from another site's that have the same names, such as patients 1, 2, 3."""
    skip_bad: bool = False
    """Leave out the rows whose image is missing, corrupt or too large, instead of stopping."""
    leaks: Literal["stop", "drop", "keep"] = "stop"
    """What to do when a supplied split has a group or an image on both sides."""
    val: float = Field(0.1, ge=0, lt=1)
    """The share of the labelled rows to validate on, where the data has no split."""
    test: float = Field(0.2, ge=0, lt=1)
    """The share of the labelled rows to test on, where the data has no split."""
    split_seed: int = 0
    """The split has a seed of its own, so that jobs with different seeds are scored on the same rows."""

    @field_validator("columns", mode="before")
    @classmethod
    def _name_the_nearest_column(cls, columns: object) -> object:
        refuse_unknown_keys(columns, get_args(Column))
        return columns

    @model_validator(mode="after")
    def _only_grades_have_an_order(self) -> Self:
        if self.order and self.task not in (None, "ordinal"):
            raise ValueError(f"order is for an ordinal task, and task is {self.task}")
        return self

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
