"""Search spaces: which settings to vary, and over what."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat, model_validator

from duoscope.config.jobs.build import SvmSettings
from duoscope.config.settings import Settings, find_preset, read_yaml
from duoscope.errors import DuoscopeError

SVM_KEYS = {"svm.C", "svm.gamma"}


class Dimension(Settings):
    """Exactly one of these. A range is its lowest and highest value."""

    grid: list[Any] | None = Field(None, min_length=1)
    """Each value is tried, in turn; a `choice` is left to the sampler."""
    choice: list[Any] | None = Field(None, min_length=1)
    uniform: tuple[float, float] | None = None
    log_uniform: tuple[PositiveFloat, PositiveFloat] | None = None
    integer: tuple[int, int] | None = None

    @model_validator(mode="before")
    @classmethod
    def _hyphen_too(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {str(key).replace("-", "_"): value for key, value in values.items()}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("give exactly one of grid, choice, uniform, log_uniform and integer")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("write a range as [lowest, highest]")
        return self

    @property
    def options(self) -> list[Any] | None:
        return self.grid or self.choice

    @property
    def range(self) -> tuple[float, float] | None:
        return self.uniform or self.log_uniform or self.integer

    def examples(self) -> list[Any]:
        """Values that, if a setting takes them all, show that it takes the whole dimension."""
        if self.options or self.integer:
            return list(self.options or self.integer or ())
        assert self.range
        lowest, highest = self.range
        not_whole = lowest + (highest - lowest) / math.pi
        return [lowest, highest, not_whole]


class Space(Settings):
    """A space file."""

    job: dict[str, Any] = {}
    """Settings for every trial, below those that the user gives."""
    parameters: dict[str, Dimension] = Field(min_length=1)
    """A job setting's dotted key to its values."""
    baseline: dict[str, Any] = {}
    """The first trial, which is never pruned. A parameter left out keeps the job's own value."""

    @model_validator(mode="after")
    def _baseline_is_in_the_space(self) -> Self:
        others = self.baseline.keys() - self.parameters.keys()
        if others:
            raise ValueError(f"baseline: '{min(others)}' is not one of the parameters")
        return self

    @classmethod
    def read(cls, name: str | Path) -> Self:
        file = find_preset(name, "tune_spaces")
        return cls.parse(read_yaml(file), file)

    def grid_points(self) -> Iterator[dict[str, Any]]:
        """Each combination of the `grid` parameters' values. With no such parameter, there is one empty point."""
        grids = {key: dimension.grid for key, dimension in self.parameters.items() if dimension.grid}
        return (dict(zip(grids, values, strict=True)) for values in itertools.product(*grids.values()))

    @property
    def is_grid(self) -> bool:
        return all(dimension.grid for dimension in self.parameters.values())

    @property
    def is_fusion_search(self) -> bool:
        return all(key.startswith("fusion.") for key in self.parameters)

    @property
    def is_svm_search(self) -> bool:
        """Whether `build` can search it by itself, for each feature apart."""
        if self.parameters.keys() != SVM_KEYS:
            return False
        return all(dimension.grid or dimension.log_uniform for dimension in self.parameters.values())


def fill_svm_grid(svm: SvmSettings) -> SvmSettings:
    """`svm` with C and gamma taken from its space where they are not set. A range is refined; a list is not."""
    values = svm.model_dump()
    unset = [key for key in ("C", "gamma") if values[key] is None]
    ranges = 0
    if unset:
        space = Space.read(svm.space)
        if not space.is_svm_search:
            raise DuoscopeError(f"svm.space: '{svm.space}' must give svm.C and svm.gamma, each as grid or log_uniform.")
        for key in unset:
            dimension = space.parameters[f"svm.{key}"]
            if dimension.log_uniform:
                values[key] = _in_steps_of_four(*dimension.log_uniform)
                ranges += 1
            else:
                values[key] = dimension.grid
    if svm.refine is None:
        values["refine"] = ranges == 2
    return SvmSettings.parse(values)


def _in_steps_of_four(lowest: float, highest: float) -> list[float]:
    steps = round(math.log(highest / lowest, 4))
    return [lowest * 4**step for step in range(steps + 1)]
