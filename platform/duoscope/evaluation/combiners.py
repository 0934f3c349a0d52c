"""The retrieval paper's Tables 1 and 3: each SVM alone, and equal against MLR weights.

Each figure is over the rows that have what its classifier reads. It is the accuracy of the most probable class, or
for findings that stand alone, their mean AUROC.
"""

import numpy as np

from duoscope.classify.ensemble import CASES, Ensemble, System, Votes, cases_reading
from duoscope.data.vectors import Vectors
from duoscope.tasks.base import Task


class ClassifierComparison:
    """Scores the parts of an ensemble on the same held-out rows."""

    def __init__(self, ensemble: Ensemble, task: Task, vectors: Vectors, targets: np.ndarray) -> None:
        self._ensemble = ensemble
        self._task = task
        self._targets = targets
        self._votes: Votes = ensemble.votes(vectors, ensemble.machines)
        self._cases = ensemble.cases(vectors)

    def svms(self) -> dict[str, float | None]:
        """Table 1: each SVM's score."""
        return {machine: self._score(vote) for machine, vote in self._votes.items()}

    def combiners(self) -> dict[str, dict[str, float | None]]:
        """Table 3: for each set of SVMs, the score of each way to combine them."""
        table = {}
        if self._ensemble.members("mlr", "both") or self._ensemble.members("mlr", "image+columns"):
            without_text = np.where(np.isin(self._cases, cases_reading("image")), "image", "")
            table["visual"] = self._combine_individual_svms(without_text)
        table["individual"] = self._combine_individual_svms(self._cases)
        if "blocks" in self._ensemble.systems:
            table["blocks"] = {
                "equal": self._equal_score(self._cases, "blocks"),
                "mlr": self._fitted_score(self._cases, "blocks"),
            }
        return table

    def _combine_individual_svms(self, cases: np.ndarray) -> dict[str, float | None]:
        return {
            "equal": self._equal_score(cases, "mlr"),
            "mlr": self._fitted_score(cases, "mlr"),
            "product": self._fitted_score(cases, "product"),
        }

    def _equal_score(self, cases: np.ndarray, system: System) -> float | None:
        means = np.zeros((len(cases), len(self._task.classes)))
        for case in CASES:
            rows = cases == case
            members = self._ensemble.members(system, case)
            if members:
                means[rows] = np.mean([self._votes[member][rows] for member in members], axis=0)
        return self._score(means)

    def _fitted_score(self, cases: np.ndarray, system: System) -> float | None:
        return self._score(self._ensemble.combine(self._votes, cases, system))

    def _score(self, probabilities: np.ndarray) -> float | None:
        answered = probabilities.any(axis=1)
        if not answered.any():
            return None
        scores = self._task.score(self._targets[answered], probabilities[answered])
        return scores["accuracy" if self._task.exclusive else self._task.metric]
