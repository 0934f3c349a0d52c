"""Each item has any number of findings, and for some of them it may not be known."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import expit

from duoscope.data.collection import Collection
from duoscope.errors import DuoscopeError
from duoscope.tasks.base import NO_ANSWER, UNKNOWN, Decided, Estimates, OneVersusRest, Task
from duoscope.tasks.calibration import fit_sigmoid
from duoscope.tasks.ranking import class_rankings, macro_auroc, macro_average_precision

if TYPE_CHECKING:
    from torch import Tensor

#: F1 is highest for a finding that the model cannot see if it is called everywhere. This keeps it from that.
_LOWEST_THRESHOLD = 0.1


class Multilabel(Task):
    """Targets and decisions are (n, m) int8: 1 for a finding that is there, and 0 for one that is not.

    A target may also be `UNKNOWN`, which no loss, fit or metric reads. An abstention is a row of `NO_ANSWER`.

    Args:
        thresholds: The probability from which each finding is called.
        slopes: With `offsets`, each finding's calibration: its probability is sigmoid(slope * logit + offset).
    """

    name = "multilabel"
    exclusive = False
    metric = "macro_auroc"
    paired_metric = "macro_auroc"
    headlines = ("macro_auroc", "macro_average_precision", "macro_f1")

    def __init__(
        self,
        classes: Sequence[str],
        thresholds: Sequence[float] | None = None,
        slopes: Sequence[float] | None = None,
        offsets: Sequence[float] | None = None,
    ) -> None:
        super().__init__(classes)
        self.thresholds = list(thresholds or [0.5] * len(classes))
        self.slopes = list(slopes or [1.0] * len(classes))
        self.offsets = list(offsets or [0.0] * len(classes))

    def stored(self) -> dict[str, Any]:
        return {"name": self.name, "thresholds": self.thresholds, "slopes": self.slopes, "offsets": self.offsets}

    def joined(self, other: Task) -> Self:
        """Its own findings keep their calibration and thresholds."""
        task = super().joined(other)
        for own, name in enumerate(self.classes):
            position = task.classes.index(name)
            task.thresholds[position] = self.thresholds[own]
            task.slopes[position] = self.slopes[own]
            task.offsets[position] = self.offsets[own]
        return task

    @classmethod
    def learnable_classes(cls, rows: Collection) -> list[str]:
        """A finding that no row is known to lack would be learned as always there."""
        findings = list(rows.label_counts)
        learnable = [findings[position] for position in _fittable(rows.finding_targets(findings))]
        if findings and not learnable:
            raise DuoscopeError(
                f"{rows.source}: no training row is known to lack any finding. A blank cell means unknown, "
                "so write 0 where a finding is absent."
            )
        return learnable

    def targets(self, rows: Collection) -> np.ndarray:
        return rows.finding_targets(self.classes)

    def indicators(self, targets: np.ndarray) -> np.ndarray:
        return np.maximum(targets, UNKNOWN).astype(np.int8)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """A row's rarest finding among these rows, or m if it has none."""
        positive = targets == 1
        rarest = np.where(positive, positive.sum(axis=0), np.inf).argmin(axis=1)
        return np.where(positive.any(axis=1), rarest, len(self.classes))

    def class_weights(self, targets: np.ndarray) -> np.ndarray:
        """What each finding's positives weigh: the root of how far the negatives outnumber them, and at least 1."""
        positives = np.maximum((targets == 1).sum(axis=0), 1)
        negatives = (targets == 0).sum(axis=0)
        return np.sqrt(np.maximum(negatives / positives, 1)).astype(np.float32)

    @staticmethod
    def loss(logits: "Tensor", targets: "Tensor", weights: "Tensor") -> "Tensor":
        """The mean of the findings' binary cross-entropies. An unknown finding adds nothing."""
        from torch.nn import functional

        each = functional.binary_cross_entropy_with_logits(
            logits.to(weights.dtype), (targets == 1).to(weights.dtype), pos_weight=weights, reduction="none"
        )
        return (each * (targets >= 0)).mean(dim=1)

    def calibrated(self, logits: np.ndarray, targets: np.ndarray) -> tuple[Self, float]:
        """Each finding gets a sigmoid of its own, which also undoes the class weights. The temperature stays 1.

        One that lacks positive or negative rows keeps the sigmoid and the threshold that it has.
        """
        task = type(self)(self.classes, self.thresholds, self.slopes, self.offsets)
        for position in _fittable(targets):
            known = targets[:, position] != UNKNOWN
            slope, offset = fit_sigmoid(logits[known, position].astype(float), targets[known, position] == 1)
            task.slopes[position] = slope
            task.offsets[position] = offset
        return task.with_decision_rule(task.probabilities(logits), targets), 1.0

    def with_decision_rule(self, probabilities: np.ndarray, targets: np.ndarray) -> Self:
        thresholds = list(self.thresholds)
        for position in _fittable(targets):
            thresholds[position] = _threshold(probabilities[:, position], targets[:, position])
        return type(self)(self.classes, thresholds, self.slopes, self.offsets)

    def probabilities(self, logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
        return expit(logits.astype(float) / temperature * self.slopes + self.offsets)

    def decide(self, probabilities: np.ndarray, abstain: np.ndarray | None = None) -> np.ndarray:
        decisions = (probabilities >= self.thresholds).astype(np.int8)
        if abstain is not None:
            decisions[abstain] = NO_ANSWER
        return decisions

    def answers(self, probabilities: np.ndarray, abstain: np.ndarray | None = None) -> list[Decided]:
        answers = []
        for row, decision in zip(probabilities, self.decide(probabilities, abstain), strict=True):
            likeliest_first = np.argsort(-row, kind="stable")
            labels = [self.classes[position] for position in likeliest_first if decision[position] == 1]
            answers.append(Decided(label=None, labels=None if NO_ANSWER in decision else labels))
        return answers

    def is_right(self, targets: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        agrees = (decisions == targets) | (targets == UNKNOWN)
        return (agrees & (decisions != NO_ANSWER)).all(axis=1)

    def score(self, targets: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
        """`accuracy` is the share of rows with every finding right. Means are over the findings that define them."""
        decisions = self.decide(probabilities)
        positive = targets == 1
        called = (decisions == 1) & (targets != UNKNOWN)
        occurs = (positive | called).any(axis=0)
        f1 = 2 * (positive & called).sum(axis=0)[occurs] / (positive.sum(axis=0) + called.sum(axis=0))[occurs]
        rankings = class_rankings(probabilities, targets)
        return {
            "accuracy": float(self.is_right(targets, decisions).mean()),
            "macro_f1": _mean(f1.tolist(), default=0.0),
            "macro_auroc": _mean([ranking.auroc for ranking in rankings], default=0.5),
            "macro_average_precision": _mean([ranking.average_precision for ranking in rankings], default=0.0),
        }

    def row_scores(self, targets: np.ndarray, probabilities: np.ndarray, abstain: np.ndarray) -> np.ndarray:
        """They vary as in DeLong's test. An abstention ranks last for every finding."""
        rankings = class_rankings(np.where(abstain[:, None], 0, probabilities), targets)
        if not rankings:
            return np.full(len(targets), 0.5)
        influences = np.zeros(len(targets))
        for ranking in rankings:
            for rows, placements in zip((ranking.positive, ranking.negative), ranking.placements, strict=True):
                influences[rows] += (placements - ranking.auroc) / rows.mean()
        return (sum(ranking.auroc for ranking in rankings) + influences) / len(rankings)

    def estimates(self, targets: np.ndarray, probabilities: np.ndarray, groups: np.ndarray) -> Estimates:
        rankings = class_rankings(probabilities, targets, groups)
        if not rankings:
            return {"macro_auroc": None, "macro_average_precision": None}
        return {"macro_auroc": macro_auroc(rankings), "macro_average_precision": macro_average_precision(rankings)}

    def one_versus_rest(self, targets: np.ndarray, decisions: np.ndarray, position: int) -> OneVersusRest:
        truths = targets[:, position]
        answers = np.where(truths == UNKNOWN, NO_ANSWER, decisions[:, position])
        return OneVersusRest(truths == 1, truths == 0, answers == 1, answers == 0)

    def forecasts(self, targets: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probability of every finding of every row, where the truth is known."""
        known = targets != UNKNOWN
        return probabilities[known], targets[known] == 1


def _fittable(targets: np.ndarray) -> list[int]:
    """The positions of the findings that have both positive and negative rows."""
    return np.flatnonzero((targets == 1).any(axis=0) & (targets == 0).any(axis=0)).tolist()


def _threshold(probabilities: np.ndarray, truths: np.ndarray) -> float:
    """The threshold for the highest F1, from one finding's calibrated `probabilities` and targets, both (n,).

    That is half of the highest F1 itself (Lipton, Elkan and Naryanaswamy, 2014), which on a few rows is far
    steadier than the place where it happens to be reached.
    """
    known = truths != UNKNOWN
    positive = truths[known] == 1
    order = np.argsort(-probabilities[known])
    ranked = probabilities[known][order]
    f1 = 2 * positive[order].cumsum() / (positive.sum() + np.arange(1, len(order) + 1))
    ends_of_ties = np.append(ranked[1:] < ranked[:-1], True)
    return max(float(f1[ends_of_ties].max()) / 2, _LOWEST_THRESHOLD)


def _mean(values: Sequence[float], default: float) -> float:
    return float(np.mean(values)) if values else default
