"""What `inspect` returns."""

from typing import Any, Literal, NotRequired, TypedDict

from duoscope.results.privacy import PrivacySummary


class Reading(TypedDict):
    """Where each part of the items came from, as a phrase."""

    images: str
    text: str
    labels: str
    groups: str
    splits: str
    passed_over: str


class Range(TypedDict):
    min: int
    median: int
    max: int


class Sizes(TypedDict):
    #: In pixels. Both are missing where there are no images.
    width: NotRequired[Range]
    height: NotRequired[Range]
    distinct: int
    #: Images by `WIDTH x HEIGHT`.
    commonest: dict[str, int]


class DuplicateCounts(TypedDict):
    """How many images repeat an earlier one."""

    exact: int
    near: int


class Shortcut(TypedDict):
    """How well a trait that is not the picture's content predicts the class of other groups' items."""

    trait: str
    #: Balanced accuracy, and what guessing gives.
    accuracy: float
    chance: float
    #: Whether it is too far above chance to be an accident.
    strong: bool
    example: str


class ListedProblem(TypedDict):
    kind: Literal["image", "row", "leak", "note"]
    message: str
    id: str | None
    row: int | None


class Inspection(PrivacySummary):
    reading: Reading
    #: The `data` settings that read the collection this way, as a job file has them.
    settings: dict[str, Any]
    items: int
    images: int
    volumes: int
    captions: int
    #: `multiclass`, `multilabel` or `ordinal`; None without labels.
    task: str | None
    #: Items by class, finding or grade.
    labels: dict[str, int]
    groups: int
    #: Items by split and class.
    splits: dict[str, dict[str, int]]
    #: The groups that are in more than one split.
    split_groups: list[str]
    #: The columns that have values.
    columns: list[str]
    sizes: Sizes
    #: Images by format and mode.
    formats: dict[str, int]
    duplicates: DuplicateCounts
    shortcuts: list[Shortcut]
    notes: list[str]
    problems: list[ListedProblem]
    #: The path of the HTML report.
    report: str
    #: The path of the job file, if one was asked for.
    job: NotRequired[str]
