"""The interface through which training, models, promotion and evaluation handle labels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from duoscope.data.collection import Collection

if TYPE_CHECKING:
    from torch import Tensor


class OneVersusRest(NamedTuple):
    """One class as a yes-or-no question. Each mask is (n,), and a row may be in neither of a pair."""

    #: The truth.
    positive: np.ndarray
    negative: np.ndarray
    #: The model's answer. An abstention is neither.
    called: np.ndarray
    ruled_out: np.ndarray


class Task(ABC):
    """What the labels of a data set mean.

    Shapes below are for n rows and m classes. *Targets* are the true labels and *decisions* are a model's answers.
    Both have one entry a row, in a form that is the task's own business: other code selects rows of them and hands
    them back to the task.
    """

    name: ClassVar[str]

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)

    def with_classes(self, more: Sequence[str]) -> Self:
        """The same kind of task, with `more` classes after its own."""
        return type(self)([*self.classes, *more])

    @abstractmethod
    def targets(self, rows: Collection) -> np.ndarray:
        """Encode the labels of `rows`."""

    @abstractmethod
    def class_weights(self, targets: np.ndarray) -> np.ndarray:
        """(m,) float32 weights for `loss` that make up for the imbalance of the training `targets`."""

    @staticmethod
    @abstractmethod
    def loss(logits: "Tensor", targets: "Tensor", weights: "Tensor") -> "Tensor":
        """(n,) each row's training loss, from `logits` (n, m) and the class `weights` (m,)."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
        """(n, m) probabilities from a network's `logits` (n, m)."""

    @abstractmethod
    def decide(self, probabilities: np.ndarray, abstain: np.ndarray | None = None) -> np.ndarray:
        """The decisions for `probabilities` (n, m). The rows marked in `abstain` (n,) get no answer."""

    @abstractmethod
    def labels(self, decisions: np.ndarray) -> list[str | None]:
        """Each decision as the `label` of an answer, which is None for an abstention."""

    @abstractmethod
    def is_right(self, targets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """(n,) whether each decision is the true label. An abstention never is."""

    @abstractmethod
    def scores(self, targets: np.ndarray, decisions: np.ndarray) -> dict[str, float]:
        """The few figures by which fits are compared, such as those of cross-validation. Higher is better."""

    @abstractmethod
    def one_versus_rest(self, targets: np.ndarray, decisions: np.ndarray, position: int) -> OneVersusRest:
        """The outcomes for the class at `position`, from which its precision, recall and the like are measured."""

    @abstractmethod
    def confusion(self, targets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """(m, m + 1) counts of the rows by true class and by answer. The last column is for abstentions."""
