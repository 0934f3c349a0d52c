"""What `Model.answer_all` takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from duoscope.config.search import SearchOptions
from duoscope.features.base import Picture
from duoscope.results.answers import Classification, SearchResult

Answer = list[Classification] | SearchResult


@dataclass
class Request:
    """A decoded request. It has a row for each image, or one for a text alone, or none for a search by item."""

    ids: list[str]
    pictures: list[Picture | None]
    texts: list[str]
    #: None to classify.
    search: SearchOptions | None = None


@dataclass
class Batch:
    """The rows of several requests, end to end."""

    pictures: list[Picture | None]
    texts: list[str]
    #: Each request's rows.
    rows: list[np.ndarray]

    @classmethod
    def of(cls, requests: Sequence[Request]) -> "Batch":
        batch = cls([], [], [])
        for request in requests:
            batch.rows.append(len(batch.texts) + np.arange(len(request.texts)))
            batch.pictures += request.pictures
            batch.texts += request.texts
        return batch


class SearchKeywords(TypedDict, total=False):
    """The further keywords of `Model.search`. `SearchOptions` describes and checks them."""

    offset: int
    where: str | Sequence[str] | Mapping[str, Any]
    item: str | None
    liked: str | Sequence[str]
    disliked: str | Sequence[str]
    collapse: str | Sequence[str]
