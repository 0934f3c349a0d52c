"""The settings of an `evaluate`."""

from typing import Annotated, Any, Self

from pydantic import PositiveFloat, field_validator, model_validator

from duoscope.config.jobs.base import DataSettings
from duoscope.config.locations import Location
from duoscope.config.search import DEFAULT_FUSION, Fusion
from duoscope.config.settings import Listed, Settings, refuse_unknown_keys


class JudgedTopics(Settings):
    """Topics and their TREC judgments, for the report's retrieval table."""

    topics: Location | None = None
    qrels: Location | None = None
    #: The header or XML element of a topic's part, where it is one that we do not know.
    topic_columns: dict[str, str] = {}

    @field_validator("topic_columns", mode="before")
    @classmethod
    def _name_the_nearest_part(cls, columns: Any) -> Any:
        refuse_unknown_keys(columns, ("id", "text", "images", "record"))
        return columns

    @model_validator(mode="after")
    def _topics_need_judgments(self) -> Self:
        if (self.topics is None) != (self.qrels is None):
            raise ValueError("give topics and qrels together")
        return self


class Evaluation(JudgedTopics):
    #: Without it, the model's own test rows.
    data: DataSettings | None = None
    fusion: Fusion = DEFAULT_FUSION
    threshold: PositiveFloat | None = None
    #: Columns to break accuracy down by.
    by: Annotated[list[str], Listed] = []
