"""The shapes of a model's answers, the same in Python, on the command line and over HTTP."""

from typing import Literal

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Fusion = Literal["mlr", "equal"]
DEFAULT_FUSION: Fusion = "mlr"


class Prediction(TypedDict):
    #: None if the input is unfamiliar.
    label: str | None
    probabilities: dict[str, float]
    unfamiliar: bool


class Classification(Prediction):
    id: str


class Hit(TypedDict):
    id: str
    score: float
    #: Each feature's share. They add up to the score.
    contributions: dict[str, float]
    title: str | None
    caption: str | None
    #: The label that the collection gives the item, and the one that the model predicts.
    label: str | None
    predicted: str | None


class SearchResult(TypedDict):
    model: str
    fusion: str
    #: None if the model has no classifier.
    query: Prediction | None
    weights: dict[str, float]
    hits: list[Hit]
