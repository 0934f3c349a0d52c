"""Search spaces: which settings to vary, and over what."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from duoscope.errors import DuoscopeError
from duoscope.schema.build import SvmSettings
from duoscope.schema.settings import Settings, find_preset, read_yaml


class Dimension(Settings):
    grid: list[Any] = Field(min_length=1)


class Space(Settings):
    #: A job setting's dotted key to its values.
    parameters: dict[str, Dimension]

    @classmethod
    def read(cls, name: str | Path) -> Self:
        file = find_preset(name, "tune_spaces")
        return cls.parse(read_yaml(file), file)


def fill_svm_grid(svm: SvmSettings) -> SvmSettings:
    """`svm` with C and gamma taken from its space where they are not set."""
    values = svm.model_dump()
    for key in ("C", "gamma"):
        if values[key] is None:
            dimension = Space.read(svm.space).parameters.get(f"svm.{key}")
            if dimension is None:
                raise DuoscopeError(f"The space '{svm.space}' has no grid for svm.{key}. Add one.")
            values[key] = dimension.grid
    return SvmSettings.parse(values)
