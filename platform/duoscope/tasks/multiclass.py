"""Each item belongs to exactly one class."""

from typing import TYPE_CHECKING

import numpy as np

from duoscope.data.collection import Collection
from duoscope.tasks.base import OneVersusRest, Task

if TYPE_CHECKING:
    from torch import Tensor

#: The decision of a model that abstains. It differs from -1, the target of a row that has none of the classes.
NO_ANSWER = -2


class Multiclass(Task):
    """Targets and decisions are (n,) positions in `classes`."""

    name = "multiclass"

    def targets(self, rows: Collection) -> np.ndarray:
        return rows.targets(self.classes)

    def class_weights(self, targets: np.ndarray) -> np.ndarray:
        """The OCT paper's Eq. 6: the largest class's size over each class's own. A class without rows weighs 1."""
        counts = np.bincount(targets, minlength=len(self.classes)).astype(np.float32)
        return np.divide(counts.max(), counts, out=np.ones_like(counts), where=counts > 0)

    @staticmethod
    def loss(logits: "Tensor", targets: "Tensor", weights: "Tensor") -> "Tensor":
        """The OCT paper's Eq. 5: weighted cross-entropy."""
        from torch.nn import functional

        return functional.cross_entropy(logits.to(weights.dtype), targets, weights, reduction="none")

    def probabilities(self, logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
        from scipy.special import softmax

        return softmax(logits.astype(float) / temperature, axis=1)

    def decide(self, probabilities: np.ndarray, abstain: np.ndarray | None = None) -> np.ndarray:
        if not self.classes:
            return np.full(len(probabilities), NO_ANSWER)
        likeliest = probabilities.argmax(axis=1)
        return likeliest if abstain is None else np.where(abstain, NO_ANSWER, likeliest)

    def labels(self, decisions: np.ndarray) -> list[str | None]:
        return [None if decision == NO_ANSWER else self.classes[decision] for decision in decisions.tolist()]

    def is_right(self, targets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        return decisions == targets

    def scores(self, targets: np.ndarray, decisions: np.ndarray) -> dict[str, float]:
        """`accuracy`, and `macro_f1` over the classes that some row has or is given, as scikit-learn takes it."""
        right = self.is_right(targets, decisions)
        hits = self._count(targets[right])
        actual_and_called = self._count(targets) + self._count(decisions)
        occurs = actual_and_called > 0
        f1 = 2 * hits[occurs] / actual_and_called[occurs]
        return {"accuracy": float(right.mean()), "macro_f1": float(f1.mean())}

    def one_versus_rest(self, targets: np.ndarray, decisions: np.ndarray, position: int) -> OneVersusRest:
        positive = targets == position
        called = decisions == position
        return OneVersusRest(positive, ~positive, called, ruled_out=~called & (decisions != NO_ANSWER))

    def confusion(self, targets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        count = len(self.classes)
        confusion = np.zeros((count, count + 1), int)
        np.add.at(confusion, (targets, np.where(decisions == NO_ANSWER, count, decisions)), 1)
        return confusion

    def _count(self, positions: np.ndarray) -> np.ndarray:
        """(m,) how often each class occurs in targets or decisions."""
        return np.bincount(positions[positions >= 0], minlength=len(self.classes))
