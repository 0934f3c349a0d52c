"""Each item belongs to exactly one class."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from scipy.special import softmax

from duoscope.data.collection import Collection
from duoscope.tasks.base import NO_ANSWER, UNKNOWN, Decided, Estimates, OneVersusRest, Task
from duoscope.tasks.calibration import fit_temperature
from duoscope.tasks.ranking import class_rankings, macro_auroc

if TYPE_CHECKING:
    from torch import Tensor


class Multiclass(Task):
    """Targets and decisions are (n,) positions in `classes`."""

    name = "multiclass"
    exclusive = True
    metric = "macro_f1"
    paired_metric = "accuracy"
    headlines: ClassVar[tuple[str, ...]] = ("accuracy", "macro_f1")

    def targets(self, rows: Collection) -> np.ndarray:
        return rows.targets(self.classes)

    def indicators(self, targets: np.ndarray) -> np.ndarray:
        indicators = (targets[:, None] == np.arange(len(self.classes))).astype(np.int8)
        indicators[targets < 0] = UNKNOWN
        return indicators

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def class_weights(self, targets: np.ndarray) -> np.ndarray:
        """The OCT paper's Eq. 6: the largest class's size over each class's own. A class without rows weighs 1."""
        counts = np.bincount(targets, minlength=len(self.classes)).astype(np.float32)
        return np.divide(counts.max(), counts, out=np.ones_like(counts), where=counts > 0)

    @staticmethod
    def loss(logits: "Tensor", targets: "Tensor", weights: "Tensor") -> "Tensor":
        """The OCT paper's Eq. 5: weighted cross-entropy."""
        from torch.nn import functional

        return functional.cross_entropy(logits.to(weights.dtype), targets, weights, reduction="none")

    def calibrated(self, logits: np.ndarray, targets: np.ndarray) -> tuple[Self, float]:
        return self, fit_temperature(logits, targets)

    def probabilities(self, logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
        return softmax(logits.astype(float) / temperature, axis=1)

    def decide(self, probabilities: np.ndarray, abstain: np.ndarray | None = None) -> np.ndarray:
        if not self.classes:
            return np.full(len(probabilities), NO_ANSWER)
        likeliest = probabilities.argmax(axis=1)
        return likeliest if abstain is None else np.where(abstain, NO_ANSWER, likeliest)

    def answers(self, probabilities: np.ndarray, abstain: np.ndarray | None = None) -> list[Decided]:
        decisions = self.decide(probabilities, abstain).tolist()
        return [Decided(label=None if decision == NO_ANSWER else self.classes[decision]) for decision in decisions]

    def is_right(self, targets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        return decisions == targets

    def score(self, targets: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
        """`macro_f1` is over the classes that some row has or is given, as scikit-learn takes it."""
        decisions = self.decide(probabilities)
        right = self.is_right(targets, decisions)
        hits = self._count(targets[right])
        actual_and_called = self._count(targets) + self._count(decisions)
        occurs = actual_and_called > 0
        f1 = 2 * hits[occurs] / actual_and_called[occurs]
        return {"accuracy": float(right.mean()), "macro_f1": float(f1.mean())}

    def row_scores(self, targets: np.ndarray, probabilities: np.ndarray, abstain: np.ndarray) -> np.ndarray:
        return self.is_right(targets, self.decide(probabilities, abstain)).astype(float)

    def estimates(self, targets: np.ndarray, probabilities: np.ndarray, groups: np.ndarray) -> Estimates:
        # A row of some other class is a negative for each of these.
        rankings = class_rankings(probabilities, self.indicators(targets).clip(0), groups)
        return {"macro_auroc": macro_auroc(rankings) if rankings else None}

    def one_versus_rest(self, targets: np.ndarray, decisions: np.ndarray, position: int) -> OneVersusRest:
        positive = targets == position
        called = decisions == position
        return OneVersusRest(positive, ~positive, called, ruled_out=~called & (decisions != NO_ANSWER))

    def forecasts(self, targets: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's highest probability."""
        return probabilities.max(axis=1), self.is_right(targets, self.decide(probabilities))

    def confusion(self, targets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        count = len(self.classes)
        confusion = np.zeros((count, count + 1), int)
        np.add.at(confusion, (targets, np.where(decisions == NO_ANSWER, count, decisions)), 1)
        return confusion

    def scoring_unknown(self, labels: Sequence[str]) -> Self:
        """Each is one more class, which the model never gets right."""
        return type(self)([*self.classes, *labels])

    def _count(self, positions: np.ndarray) -> np.ndarray:
        """(m,) how often each class occurs in targets or decisions."""
        return np.bincount(positions[positions >= 0], minlength=len(self.classes))
