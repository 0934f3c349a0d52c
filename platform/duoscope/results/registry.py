"""What the commands over the registry return. Each is a plain dict, just as `--json` prints it."""

from typing import TypedDict

from duoscope.results.privacy import PrivacySummary


class Registered(TypedDict):
    #: The new version, as `NAME:3`.
    model: str
    #: The version that the plain name stands for.
    champion: str
    run_id: str


class IndexResult(Registered, PrivacySummary):
    items: int
    added: int
    removed: int
    #: How many images and texts were not in the cache.
    extracted: int


class ListedVersion(TypedDict):
    name: str
    version: int
    aliases: list[str]
    #: In ISO 8601, and UTC.
    created: str
    run_id: str
    tags: dict[str, str]


class Comparison(TypedDict):
    """Two versions' scores on the same rows, by their task's `paired_metric`."""

    rows: int
    candidate: float
    champion: float
    #: Of a paired test over groups.
    p: float
    #: Whether the candidate is significantly worse.
    worse: bool


class RollbackResult(TypedDict):
    #: The champion now.
    model: str
    previous: str


class PromotionResult(RollbackResult):
    #: None if they were not compared. The note then says why.
    comparison: Comparison | None
    note: str


class DeletionResult(TypedDict):
    deleted: str


class GcResult(TypedDict):
    #: Bytes, by kind: `cache`, `models`, `scratch` and `checkpoints`.
    freed: dict[str, int]
    bytes: int
    dry_run: bool
    #: The folders of models that the store does not list, and that nothing shows to have been deleted.
    kept: list[str]
    #: What is wrong with each model that could not be read.
    damaged: dict[str, str]
