"""The classes of an index's items: those that the model predicts, and those that their labels give."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from duoscope.data.findings import Findings
from duoscope.search.index.index import Index
from duoscope.tasks.base import Task


class ItemClasses:
    """For n items, and the m classes of a model's `task`."""

    def __init__(self, index: Index, task: Task) -> None:
        self.index = index
        self.task = task

    @cached_property
    def predicted(self) -> np.ndarray:
        """(n, m) True where the model gives the item the class."""
        if self.task.exclusive:  # the index has stored its decision
            return self.index.predicted[:, None] == np.arange(len(self.task.classes))
        return self.task.indicators(self.task.decide(self.index.probabilities, self.index.predicted < 0)) == 1

    @cached_property
    def labelled(self) -> np.ndarray:
        """(n, m) 1 where the item's label gives it the class, 0 where it rules it out, and otherwise -1."""
        return self.task.indicators(self.task.targets(self.index.items))

    @cached_property
    def best_known(self) -> np.ndarray:
        """(n, m) True where the item has the class: by its label, or where that does not say, by the model."""
        return np.where(self.labelled < 0, self.predicted, self.labelled == 1)

    def predicted_as_any(self, positions: np.ndarray) -> np.ndarray:
        """(n,) True where the model gives the item one of the classes at `positions`."""
        if self.task.exclusive:
            return np.isin(self.index.predicted, positions)
        return np.asarray(self.predicted[:, positions].any(axis=1))

    def shown_label(self, cell: str | None) -> str | None:
        """An item's own label as a hit shows it, which is without the findings that are unknown."""
        if self.task.exclusive or cell is None:
            return cell
        findings = Findings.parse(cell)
        return Findings.of(findings.present).cell if findings.present or not findings.unknown else None

    def predicted_labels(self, rows: np.ndarray) -> Sequence[str | None]:
        """What the model predicts for `rows`, written as a label: several findings are joined by `|`."""
        classes = self.task.classes
        if self.task.exclusive:
            return [classes[position] if position >= 0 else None for position in self.index.predicted[rows].tolist()]
        labels = []
        for row in rows:
            findings = Findings.of(classes[position] for position in np.flatnonzero(self.predicted[row]))
            labels.append(findings.cell if self.index.predicted[row] >= 0 else None)
        return labels
