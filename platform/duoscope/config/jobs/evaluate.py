"""The settings of an `evaluate`."""

import re
from collections.abc import Mapping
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
    topic_columns: dict[str, str] = {}
    """The header or XML element of a topic's part, where it is one that we do not know."""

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


class LabelMatching(Settings):
    """What to make of the data's labels that are not among the model's classes."""

    labels: dict[str, str] = {}
    """The model's class for each label that the data names otherwise. Several labels may have one class."""
    unknown: Annotated[list[str], Listed] = []
    """Labels for which the model has no class. Their rows count as mistakes."""

    @field_validator("labels", mode="before")
    @classmethod
    def _read_pairs(cls, labels: object) -> object:
        if isinstance(labels, Mapping):
            return _with_dotted_keys(labels)
        if isinstance(labels, str):
            return _parse_pairs(labels.split(","))
        if isinstance(labels, list | tuple):
            return _parse_pairs([str(pair) for pair in labels])
        return labels


def _parse_pairs(pairs: list[str]) -> dict[str, str]:
    """`LABEL=CLASS` texts as a mapping. The sign in a label such as `grade>=3` does not end it."""
    labels: dict[str, str] = {}
    for pair in pairs:
        sides = [side.strip() for side in re.split(r"(?<![<>])=", pair, maxsplit=1)]
        if len(sides) != 2 or not all(sides):
            raise ValueError(f"write '{pair}' as LABEL=CLASS, such as NO=NORMAL")
        label, name = sides
        if labels.setdefault(label, name) != name:
            raise ValueError(f"'{label}' is mapped to both '{labels[label]}' and '{name}'")
    return labels


def _with_dotted_keys(labels: Mapping[str, object]) -> dict[str, object]:
    """Settings take a dot in a key for a level of nesting, but in a label such as `H35.3` it is text."""
    flat: dict[str, object] = {}
    for key, value in labels.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{rest}": name for rest, name in _with_dotted_keys(value).items()}
        else:
            flat[key] = value
    return flat


class Evaluation(JudgedTopics, LabelMatching):
    data: DataSettings | None = None
    """Without it, the model's own test rows."""
    fusion: Fusion = DEFAULT_FUSION
    threshold: PositiveFloat | None = None
    by: Annotated[list[str], Listed] = []
    """Columns to break accuracy down by."""
