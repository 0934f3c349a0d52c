"""The shapes of a model's answers, the same in Python, on the command line and over HTTP."""

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12


class Prediction(TypedDict):
    #: None if the input is unfamiliar, and for a multi-label model.
    label: str | None
    #: Multi-label only: the findings that reach their thresholds, the likeliest first. None if it is unfamiliar.
    labels: NotRequired[list[str] | None]
    #: Ordinal only: the expected grade. None if it is unfamiliar.
    grade: NotRequired[float | None]
    probabilities: dict[str, float]
    unfamiliar: bool


class Classification(Prediction):
    id: str
    #: The version that answered.
    model: str
    #: Of a volume only: the ids of the frames behind its label.
    frames: NotRequired[list[str]]
    #: Of a volume only: each finding that several frames show confidently, with their ids. The strongest is first.
    findings: NotRequired[dict[str, list[str]]]


class Hit(TypedDict):
    id: str
    score: float
    #: Each feature's share. They add up to the score.
    contributions: dict[str, float]
    title: str | None
    caption: str | None
    #: The label that the collection gives the item, and the one that the model predicts. Findings are joined by `|`.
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


class Description(TypedDict):
    model: str
    #: `pipeline` or `network`.
    kind: str
    classes: list[str]
    #: `multiclass`, `multilabel` or `ordinal`.
    task: str
    #: The manifest columns that it reads besides an image and its text.
    columns: list[str]
    #: Whether it can show where in an image it looked.
    heat_map: bool
    #: Of a network only.
    architecture: NotRequired[dict[str, Any]]
    #: The rest are of a pipeline only.
    features: NotRequired[list[str]]
    items: NotRequired[int]
    #: What it can be searched by: `image`, `text` or both.
    searches: NotRequired[list[str]]
    #: The values of each column that has few enough to choose from.
    filters: NotRequired[dict[str, list[str]]]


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
