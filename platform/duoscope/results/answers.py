"""The shapes of a model's answers, the same in Python, on the command line and over HTTP."""

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12


class Prediction(TypedDict):
    #: None if the input is unfamiliar.
    label: str | None
    probabilities: dict[str, float]
    unfamiliar: bool


class Classification(Prediction):
    id: str
    #: The version that answered.
    model: str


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
    #: How much `blend` favoured each class, for what the text named or the images showed.
    classes: dict[str, float] | None
    hits: list[Hit]
    #: Whether there is another page.
    more: bool


class Explanation(TypedDict):
    model: str
    #: JPEGs in base64. There is no heat map unless the model is a network, or has one as a feature.
    image: str
    heat_map: str | None


class Failure(TypedDict):
    status: int
    message: str


class Error(TypedDict):
    error: Failure
