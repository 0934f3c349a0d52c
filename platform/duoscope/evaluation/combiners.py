"""The paper's Tables 1 and 3: each SVM alone, and equal against MLR weights."""

from typing import Any

import numpy as np

from duoscope.classify.ensemble import CASES, Ensemble, System
from duoscope.data.vectors import Vectors


def compare_classifiers(ensemble: Ensemble, vectors: Vectors, targets: np.ndarray) -> dict[str, Any]:
    """Accuracies of the most probable class, each over the rows that have what its classifier reads."""
    votes, cases = ensemble.votes(vectors, ensemble.machines), ensemble.cases(vectors)

    def accuracy(probabilities: np.ndarray) -> float | None:
        rows = probabilities.any(axis=1)
        return float((probabilities.argmax(axis=1) == targets)[rows].mean()) if rows.any() else None

    def both_ways(system: System, cases: np.ndarray) -> dict[str, float | None]:
        equal = np.zeros((len(targets), len(ensemble.classes)))
        for case in CASES:
            for member in ensemble.members(system, case):
                equal[cases == case] += votes[member][cases == case]
        return {"equal": accuracy(equal), "mlr": accuracy(ensemble.combine(votes, cases, system))}

    combiners = {}
    if ensemble.members("features", "both"):
        combiners["visual"] = both_ways("features", np.where(np.isin(cases, ["both", "image"]), "image", ""))
    combiners |= {system: both_ways(system, cases) for system in ensemble.systems}
    return {"svms": {machine: accuracy(vote) for machine, vote in votes.items()}, "combiners": combiners}
