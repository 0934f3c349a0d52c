"""The shapes of a model's measurements, and of what `evaluate`, `embed` and a TREC run return."""

from typing import Literal, NotRequired, TypedDict

#: The lower and the upper end of a 95% confidence interval.
Interval = list[float]

#: What people call each metric that sums up a classifier.
METRIC_TITLES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "macro_auroc": "Mean AUROC",
    "macro_average_precision": "Mean AP",
    "quadratic_kappa": "Kappa",
    "mean_absolute_error": "Mean error",
}


class ClassMetrics(TypedDict):
    """One class against the rest. A metric and its interval are None where the rows do not define it."""

    precision: float | None
    precision_interval: Interval | None
    recall: float | None
    recall_interval: Interval | None
    f1: float | None
    f1_interval: Interval | None
    specificity: float | None
    specificity_interval: Interval | None
    auroc: float | None
    auroc_interval: Interval | None
    average_precision: float | None
    average_precision_interval: Interval | None
    #: How many rows have the class.
    rows: int


#: The rows whose probability is in the tenth that begins at `from`, its mean, and how often it is right.
ReliabilityBin = TypedDict("ReliabilityBin", {"from": float, "rows": int, "confidence": float, "accuracy": float})


class Subgroup(TypedDict):
    """The rows that have one value in a column."""

    rows: int
    accuracy: float
    #: The task's own metric, for a multi-label or an ordinal one.
    macro_auroc: NotRequired[float | None]
    quadratic_kappa: NotRequired[float | None]


class TaskMetrics(TypedDict, total=False):
    """The metrics that depend on the task. They score the best answer, even where the model would abstain.

    One is None where the rows do not define it.
    """

    #: Every task: the mean over the classes, each against the rest.
    macro_auroc: float | None
    macro_auroc_interval: Interval | None
    #: Multi-label.
    macro_average_precision: float | None
    macro_average_precision_interval: Interval | None
    #: Ordinal. The error is in the grades' own numbers, if they are numbers.
    quadratic_kappa: float | None
    quadratic_kappa_interval: Interval | None
    mean_absolute_error: float | None
    mean_absolute_error_interval: Interval | None


class ClassificationMetrics(TaskMetrics):
    task: str
    #: The keys of the metrics that say most about this task, the chief one first.
    headlines: list[str]
    #: An abstention counts as a mistake. A multi-label row is right only if each of its known findings is.
    accuracy: float
    accuracy_interval: Interval
    #: Macro averages are over the classes that the rows have.
    macro_precision: float
    macro_precision_interval: Interval
    macro_recall: float
    macro_recall_interval: Interval
    macro_f1: float
    macro_f1_interval: Interval
    rows: int
    #: How many independent units the rows are. A row without a group is one by itself.
    groups: int
    #: Whether any row has a group, such as its patient. If none has, the figures take all rows to be independent.
    named_groups: bool
    #: The share of rows that the model answers.
    coverage: float
    #: The accuracy of the likeliest class, had the model never abstained.
    forced_accuracy: float
    calibration_error: float
    reliability: list[ReliabilityBin]
    #: The model's classes, and then any other labels that the rows have.
    per_class: dict[str, ClassMetrics]
    #: How many rows have each label that is not one of the model's classes. They count as mistakes, except in a
    #: multi-label task, where such a finding is not scored.
    unknown_labels: dict[str, int]
    #: True class by answer, in the order of `per_class`. The last column counts abstentions. None if multi-label.
    confusion: list[list[int]] | None
    #: For each column that was asked for, the rows that have each value.
    by: dict[str, dict[str, Subgroup]]
    #: For a pipeline: the accuracy (if multi-label, mean AUROC) of each SVM alone, and of each way to combine them.
    svms: NotRequired[dict[str, float | None]]
    combiners: NotRequired[dict[str, dict[str, float | None]]]


class RetrievalMeasures(TypedDict):
    """trec_eval's measures, each a mean over the topics."""

    map: float
    gmap: float
    rprec: float
    bpref: float
    p5: float
    p10: float
    p20: float
    #: MAP with the unjudged items left out of the rankings.
    judged_map: float


class SystemComparison(TypedDict):
    """The chosen fusion against another system, by average precision on each topic."""

    lead: float
    wins: int
    losses: int
    #: Adjusted for there being several comparisons.
    p: float


class RetrievalMetrics(RetrievalMeasures):
    """The measures of the chosen `fusion`, beside those of every other system."""

    map_interval: Interval
    fusion: str
    topics: int
    systems: dict[str, RetrievalMeasures]
    comparisons: dict[str, SystemComparison]
    #: For each topic, its id under `topic`, and each system's average precision.
    by_topic: list[dict[str, str | float]]
    #: Whether relevance comes from the user's judgments, or from sharing a held-out item's class.
    judgments: Literal["given", "same class"]


class HeldOutMetrics(TypedDict):
    """What `build`, `train` and `evaluate` measure. Each is None where the model or the data does not allow it."""

    classification: ClassificationMetrics | None
    retrieval: RetrievalMetrics | None


class EvaluateResult(HeldOutMetrics):
    model: str
    run_id: str
    #: Where the HTML report is.
    report: str
    #: How many rows were left out because the model was fitted on their image or group.
    left_out: int
    #: What a reader must know before trusting the figures, as at the top of the report.
    notes: list[str]


class EmbedResult(TypedDict):
    model: str
    items: int
    #: The columns that follow `id`.
    features: list[str]
    #: How many inputs were not in the cache.
    extracted: int
    file: str


class TrecRunResult(TypedDict):
    model: str
    topics: int
    #: The file.
    run: str
