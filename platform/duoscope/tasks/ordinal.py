"""Each item has one of several grades, which have an order. A near miss is better than a far one."""

from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np

from duoscope.data.collection import normalise_label
from duoscope.errors import DuoscopeError
from duoscope.tasks.base import Decided, Estimates, Task
from duoscope.tasks.intervals import Estimate, Tally, beta_estimate, mean_estimate
from duoscope.tasks.multiclass import Multiclass

if TYPE_CHECKING:
    from torch import Tensor


class Ordinal(Multiclass):
    """`classes` are the grades, lowest first. The decision is the likeliest grade.

    A row whose label is none of the grades has no distance from them, so kappa and the mean error leave it out.
    """

    name = "ordinal"
    ordered = True
    metric = "quadratic_kappa"
    paired_metric = "quadratic_kappa"
    headlines = ("quadratic_kappa", "mean_absolute_error", "accuracy")

    @cached_property
    def grades(self) -> np.ndarray:
        """(m,) the classes' own numbers, if they are numbers that rise or fall; or else their positions from 0."""
        numbers = _numbers(self.classes)
        if numbers is not None and ((np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all()):
            return numbers
        return np.arange(len(self.classes), dtype=float)

    def joined(self, other: Task) -> Self:
        """The grades of both, in the order of the one that has them all, or else in that of their numbers."""
        grades = [*self.classes, *self._lacking(other)]
        spelling = {normalise_label(name): name for name in grades}
        theirs = [spelling[normalise_label(name)] for name in other.classes]
        numbers = _numbers(grades)
        by_number = [] if numbers is None else [grades[position] for position in np.argsort(numbers)]
        for order in (self.classes, theirs, by_number):
            if len(order) == len(grades) and _agrees(self.classes, order) and _agrees(theirs, order):
                return type(self)(order)
        raise DuoscopeError(
            f"The model's grades are {', '.join(self.classes)}, and the data's are {', '.join(theirs)}. "
            "Set data.order to all of them, with the model's in the order that they have."
        )

    @staticmethod
    def loss(logits: "Tensor", targets: "Tensor", weights: "Tensor") -> "Tensor":
        """The mean of the grade's cross-entropy, and the summed cross-entropies of "is it above k?" for each k.

        Probability on a far grade answers more of those questions wrongly than on a near one. Both are proper
        scoring rules, so the true probabilities still give the lowest loss.
        """
        import torch

        log_probabilities = logits.to(weights.dtype).log_softmax(dim=1)
        log_at_most = log_probabilities.logcumsumexp(dim=1)[:, :-1]
        log_above = log_probabilities.flip(1).logcumsumexp(dim=1).flip(1)[:, 1:]
        is_above = targets[:, None] > torch.arange(logits.shape[1] - 1, device=logits.device)
        by_order = -torch.where(is_above, log_above, log_at_most).sum(dim=1)
        by_grade = -log_probabilities.gather(1, targets[:, None])[:, 0]
        return weights[targets] * (by_grade + by_order) / 2

    def answers(self, probabilities: np.ndarray, abstain: np.ndarray | None = None) -> list[Decided]:
        answers = super().answers(probabilities, abstain)
        for answer, expected in zip(answers, (probabilities @ self.grades).tolist(), strict=True):
            answer["grade"] = None if answer["label"] is None else expected
        return answers

    def score(self, targets: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
        graded = targets >= 0
        agreement = _Agreement(targets[graded], self.decide(probabilities)[graded])
        return super().score(targets, probabilities) | {"quadratic_kappa": agreement.kappa}

    def row_scores(self, targets: np.ndarray, probabilities: np.ndarray, abstain: np.ndarray) -> np.ndarray:
        """An abstention is no better than chance."""
        graded = targets >= 0
        agreement = _Agreement(targets[graded], self.decide(probabilities)[graded])
        scores = np.full(len(targets), agreement.kappa)
        scores[graded] += agreement.influences()
        return np.where(abstain, np.minimum(scores, 0), scores)

    def estimates(self, targets: np.ndarray, probabilities: np.ndarray, groups: np.ndarray) -> Estimates:
        estimates: Estimates = {"quadratic_kappa": None, "mean_absolute_error": None}
        graded = targets >= 0
        truths = targets[graded]
        answers = self.decide(probabilities)[graded]
        agreement = _Agreement(truths, answers)
        if agreement.is_defined:
            estimates["quadratic_kappa"] = agreement.estimate(groups[graded])
        if graded.any():
            span = float(np.ptp(self.grades))
            errors = np.abs(self.grades[answers] - self.grades[truths])
            estimates["mean_absolute_error"] = mean_estimate(Tally.of(errors / span, groups[graded])).spanning(0, span)
        return estimates | super().estimates(targets, probabilities, groups)


def _numbers(names: list[str]) -> np.ndarray | None:
    """The names as numbers, if all are."""
    try:
        numbers = np.array([float(name) for name in names])
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _agrees(some: list[str], order: list[str]) -> bool:
    return all(order.index(lower) < order.index(higher) for lower, higher in pairwise(some))


class _Agreement:
    """Cohen's kappa with quadratic weights, between the positions (n,) of the true grades and of the answers."""

    def __init__(self, truths: np.ndarray, answers: np.ndarray) -> None:
        self._truths = truths
        self._answers = answers
        self.is_defined = len(np.union1d(truths, answers)) > 1

    @cached_property
    def _disagreements(self) -> tuple[np.ndarray, np.ndarray]:
        """(n,) each: a row's squared error, and that to be expected were it paired with another row at random."""
        truths = self._truths
        answers = self._answers
        against_any_answer = np.square(truths - answers.mean()) + answers.var()
        against_any_truth = np.square(answers - truths.mean()) + truths.var()
        return np.square(truths - answers), (against_any_answer + against_any_truth) / 2

    @property
    def kappa(self) -> float:
        """0 where it is not defined."""
        if not self.is_defined:
            return 0.0
        observed, by_chance = self._disagreements
        return float(1 - observed.mean() / by_chance.mean())

    def influences(self) -> np.ndarray:
        """(n,) n times how much each row raises kappa, to first order. They add up to 0."""
        if not self.is_defined:
            return np.zeros(len(self._truths))
        observed, by_chance = self._disagreements
        # A row enters the disagreement by chance twice: as a truth, and as an answer.
        through_chance = 2 * (1 - self.kappa) * (by_chance - by_chance.mean())
        return (through_chance - (observed - observed.mean())) / by_chance.mean()

    def estimate(self, groups: np.ndarray) -> Estimate:
        """The interval is found for (kappa + 1) / 2, which runs from 0 to 1."""
        halves = Tally.of(self.influences() / 2, groups)
        variance = float(np.square(halves.residuals(0)).sum())
        _, low, high = beta_estimate((self.kappa + 1) / 2, variance, halves.group_share).spanning(-1, 1)
        return Estimate(self.kappa, low, high)
