"""The settings of an `evaluate`."""

from typing import Annotated, Self

from pydantic import PositiveFloat, model_validator

from duoscope.schema.answers import DEFAULT_FUSION, Fusion
from duoscope.schema.job import DataSettings
from duoscope.schema.settings import Listed, Settings, UserPath


class JudgedTopics(Settings):
    """Topics and their TREC judgments, for the report's retrieval table."""

    topics: UserPath | None = None
    qrels: UserPath | None = None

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
