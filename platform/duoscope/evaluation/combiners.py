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

    def compare(cases: np.ndarray, *systems: System) -> dict[str, float | None]:
        equal = np.zeros((len(targets), len(ensemble.classes)))
        for case in CASES:
            for member in ensemble.members(systems[0], case):
                equal[cases == case] += votes[member][cases == case]
        combined = (accuracy(ensemble.combine(votes, cases, system)) for system in systems)
        return {"equal": accuracy(equal), **dict(zip(("mlr", "product"), combined, strict=False))}

    combiners = {}
    if ensemble.members("mlr", "both"):
        combiners["visual"] = compare(np.where(np.isin(cases, ["both", "image"]), "image", ""), "mlr", "product")
    combiners["individual"] = compare(cases, "mlr", "product")
    if "blocks" in ensemble.systems:
        combiners["blocks"] = compare(cases, "blocks")
    return {"svms": {machine: accuracy(vote) for machine, vote in votes.items()}, "combiners": combiners}
