"""A model's probabilities for some inputs, and which of the inputs it refuses."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from duoscope.results.answers import Prediction
from duoscope.tasks.base import Task


@dataclass
class Predictions:
    """For n inputs and m classes."""

    #: (n, m), all zero for an input of which the model reads nothing.
    probabilities: np.ndarray
    #: (n,) True where the input is unlike the training data, and so gets no label.
    unfamiliar: np.ndarray

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        probabilities = np.concatenate([part.probabilities for part in parts])
        return cls(probabilities, np.concatenate([part.unfamiliar for part in parts]))

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.probabilities[rows], self.unfamiliar[rows])

    def spread(self, present: np.ndarray) -> Self:
        """Put these rows where `present` is true. The other rows are unfamiliar, with no probabilities."""
        whole = type(self)(np.zeros((len(present), self.probabilities.shape[1])), ~present)
        whole.probabilities[present] = self.probabilities
        whole.unfamiliar[present] = self.unfamiliar
        return whole

    def mean(self) -> Self:
        """One row: the mean of the familiar rows. If there are none, it is the mean of all, and unfamiliar."""
        unfamiliar = self.unfamiliar.all()
        rows = self.probabilities if unfamiliar else self.probabilities[~self.unfamiliar]
        return type(self)(rows.mean(axis=0, keepdims=True), np.array([unfamiliar]))

    def answers(self, task: Task) -> list[Prediction]:
        """Each row as users see it, labelled by the task's decision rule."""
        decisions = task.answers(self.probabilities, self.unfamiliar)
        rows = zip(decisions, self.probabilities.tolist(), self.unfamiliar.tolist(), strict=True)
        return [
            {**decided, "probabilities": dict(zip(task.classes, values, strict=True)), "unfamiliar": unfamiliar}
            for decided, values, unfamiliar in rows
        ]
