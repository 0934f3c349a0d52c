"""The interface through which training, models, promotion and evaluation handle labels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NotRequired, Self, TypedDict

import numpy as np

from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import Collection, normalise_label
from duoscope.tasks.intervals import Estimate

if TYPE_CHECKING:
    from torch import Tensor

#: The target of a row whose label is none of the classes, or of a finding that was not recorded.
UNKNOWN = -1
#: The decision of a model that abstains.
NO_ANSWER = -2

#: Metrics by name. One is None where the rows do not define it.
Estimates = dict[str, Estimate | None]


class Decided(TypedDict):
    """The part of an answer that the task decides."""

    #: None for an abstention, and for a task whose items may have several findings.
    label: str | None
    #: Multi-label only: the findings that reach their thresholds, the likeliest first. None for an abstention.
    labels: NotRequired[list[str] | None]
    #: Ordinal only: the expected grade. None for an abstention.
    grade: NotRequired[float | None]


class OneVersusRest(NamedTuple):
    """One class as a yes-or-no question. Each mask is (n,), and a row may be in neither of a pair."""

    #: The truth. A row for which it is unknown is in none of the four masks.
    positive: np.ndarray
    negative: np.ndarray
    #: The model's answer. An abstention is neither.
    called: np.ndarray
    ruled_out: np.ndarray


class Task(ABC):
    """What the labels of a data set mean.

    Shapes below are for n rows and m classes. *Targets* are the true labels and *decisions* are a model's answers.
    Both have one entry a row, in a form that is the task's own business: other code selects rows of them and hands
    them back to the task. Logits and probabilities are (n, m) for every task.
    """

    name: ClassVar[str]
    #: Whether an item has exactly one class, so that its probabilities add up to 1.
    exclusive: ClassVar[bool]
    #: Whether the classes are grades, lowest first.
    ordered: ClassVar[bool] = False
    #: The key in `score` by which one fit is chosen over another.
    metric: ClassVar[str]
    #: The metric whose parts `row_scores` gives.
    paired_metric: ClassVar[str]
    #: The metrics that a summary shows, the chief one first.
    headlines: ClassVar[tuple[str, ...]]

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)

    def stored(self) -> dict[str, Any]:
        """Its name, and whatever it has fitted, as JSON for a model's manifest. `load_task` reads it."""
        return {"name": self.name}

    def joined(self, other: "Task") -> Self:
        """For fine-tuning: this task with the classes that only `other` has as well. Its own keep their spelling."""
        return type(self)(sorted([*self.classes, *self._lacking(other)]))

    def _lacking(self, other: "Task") -> list[str]:
        own = set(map(normalise_label, self.classes))
        return [name for name in other.classes if normalise_label(name) not in own]

    def reading(self, data: DataSettings) -> DataSettings:
        """Settings that read more data for a model of this task. A few rows may not show the task by themselves."""
        if data.task or data.order or not self.classes:
            return data
        # Grades are matched to the model's by name, so their order need not be known again.
        return data.model_copy(update={"task": "multiclass" if self.exclusive else self.name})

    # Targets

    @classmethod
    def learnable_classes(cls, rows: Collection) -> list[str]:
        """The classes that training `rows` can teach, in their order."""
        return list(rows.label_counts)

    @abstractmethod
    def targets(self, rows: Collection) -> np.ndarray:
        """Encode the labels of `rows`."""

    @abstractmethod
    def indicators(self, targets: np.ndarray) -> np.ndarray:
        """(n, m) int8 from targets or decisions: 1 where a row has the class, 0 where not, and -1 for not known."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """(n,) one number from 0 to m for each labelled row, for whatever samples or sorts rows by a single class."""

    # Training

    @abstractmethod
    def class_weights(self, targets: np.ndarray) -> np.ndarray:
        """(m,) float32 weights for `loss` that make up for the imbalance of the training `targets`."""

    @staticmethod
    @abstractmethod
    def loss(logits: "Tensor", targets: "Tensor", weights: "Tensor") -> "Tensor":
        """(n,) each row's training loss, given the class `weights` (m,)."""

    @abstractmethod
    def calibrated(self, logits: np.ndarray, targets: np.ndarray) -> tuple[Self, float]:
        """Fit the way from a network's logits to its decisions, on held-out rows.

        Returns:
            The fitted task, and the temperature to give its `probabilities`.
        """

    def with_decision_rule(self, probabilities: np.ndarray, targets: np.ndarray) -> Self:
        """The task with its decision rule fitted, on held-out `probabilities` that are calibrated already."""
        return self

    # Answering

    @abstractmethod
    def probabilities(self, logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
        """Probabilities from a network's logits."""

    @abstractmethod
    def decide(self, probabilities: np.ndarray, abstain: np.ndarray | None = None) -> np.ndarray:
        """The decisions for `probabilities`. The rows marked in `abstain` (n,) get no answer."""

    @abstractmethod
    def answers(self, probabilities: np.ndarray, abstain: np.ndarray | None = None) -> list[Decided]:
        """Each row's decision, as users see it."""

    # Measuring

    @abstractmethod
    def is_right(self, targets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """(n,) whether each decision agrees with all that is known of its row. An abstention never does."""

    @abstractmethod
    def score(self, targets: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
        """The figures by which fits are compared: `accuracy`, `macro_f1` and the task's own. Higher is better."""

    @abstractmethod
    def row_scores(self, targets: np.ndarray, probabilities: np.ndarray, abstain: np.ndarray) -> np.ndarray:
        """(n,) each row's part in `paired_metric`, which is their mean, for a paired test of two models."""

    @abstractmethod
    def estimates(self, targets: np.ndarray, probabilities: np.ndarray, groups: np.ndarray) -> Estimates:
        """The metrics that sum up this task and not every other.

        They score the model's best answer, even where it would abstain. `groups` (n,) numbers each row's group.
        """

    @abstractmethod
    def one_versus_rest(self, targets: np.ndarray, decisions: np.ndarray, position: int) -> OneVersusRest:
        """The outcomes for the class at `position`, from which its precision, recall and the like are measured."""

    @abstractmethod
    def forecasts(self, targets: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities by which calibration is judged, and for each, whether what it forecast was so."""

    def confusion(self, targets: np.ndarray, decisions: np.ndarray) -> np.ndarray | None:
        """(m, m + 1) counts of the rows by true class and by answer, if there is such a table. Abstentions are last."""
        return None

    def scoring_unknown(self, labels: Sequence[str]) -> Self:
        """The task by which to measure rows that also have these `labels`, for which the model has no class."""
        return self
