"""The settings of an `index`."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from duoscope.config.jobs.base import DataSettings, check_model_name
from duoscope.config.search import Several
from duoscope.config.settings import Settings


class IndexJob(Settings):
    kind: Literal["index"] = "index"
    model: str
    """The pipeline whose classifiers, and with `append` or `remove` whose items, the new version has."""
    name: Annotated[str, AfterValidator(check_model_name)] | None = None
    """By default the model's own, when it is changed."""
    data: DataSettings | None = None
    append: bool = False
    replace: bool = False
    """Let an appended item take the place of a different one with the same id."""
    remove: Annotated[list[str], Several] = []
    seed: int = 0

    @property
    def changes_own_index(self) -> bool:
        """Whether it adds to the model's items or removes some, rather than indexing another collection."""
        return self.append or self.data is None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.data is None and (self.append or not self.remove):
            raise ValueError("give the collection to index or to --append, or ids to --remove")
        if self.data and not self.append and (self.remove or self.replace):
            raise ValueError("with a collection, --remove and --replace need --append")
        if self.data and not self.append and not self.name:
            raise ValueError(
                "give --name for an index of this collection alone, or add it to the model's with --append"
            )
        return self
