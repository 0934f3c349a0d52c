"""What `build`, `train`, `tune` and `compare` return. Each is a plain dict, just as `--json` prints it."""

from typing import Any, NotRequired, TypedDict

from duoscope.results.metrics import HeldOutMetrics
from duoscope.results.privacy import PrivacySummary
from duoscope.results.registry import Registered
from duoscope.results.trial import TrialState


class NewModel(Registered, HeldOutMetrics, PrivacySummary):
    """What every job that fits a model returns."""

    #: Where the HTML report is.
    report: str


class BuildMetrics(HeldOutMetrics, total=False):
    """A build without labels has none of these further keys."""

    #: The combiner's out-of-fold scores on the training rows, and under `svms`, each SVM's accuracy.
    cross_validation: dict[str, Any]
    #: Each SVM's `gamma` and `C`.
    best: dict[str, dict[str, float]]
    #: How many trials the search of those took.
    trials: int


class BuildResult(NewModel, BuildMetrics):
    items: int
    #: How many images and texts were not in the cache.
    extracted: int


class TrainResult(NewModel):
    #: The figures of the epoch that was kept, on the val rows.
    validation: dict[str, float]


class TuneResult(NewModel):
    """It also has the keys of the winner's own `BuildResult` or `TrainResult`."""

    #: The winner's searched settings.
    best: dict[str, Any]
    trials: int
    #: A job file that repeats the winner.
    job_file: str
    #: How many trials were complete, pruned and failed.
    states: NotRequired[dict[TrialState, int]]
    score: NotRequired[float | None]
    #: A sentence on whether the winner beat the baseline.
    verdict: NotRequired[str]


class Spread(TypedDict):
    """One metric over several seeds."""

    mean: float
    #: None with a single seed.
    sd: float | None
    values: list[float]


class CompareResult(TypedDict):
    run_id: str
    report: str
    #: Each variant's metrics.
    variants: dict[str, dict[str, Spread]]
