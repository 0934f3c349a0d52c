"""The retrieval paper's classifier: an SVM for each feature, combined by MLR or by their product.

Shapes are for n items and m classes. Where an item may have several findings, each feature has an SVM for each, and
the m probabilities stand alone.
"""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np

from duoscope.classify.by_finding import FindingMlr, FindingProduct
from duoscope.classify.labels import Labels, are_separable
from duoscope.classify.mlr import Mlr
from duoscope.classify.product import Product
from duoscope.classify.svm.distances import Scaler, squared_distances, squared_norms
from duoscope.classify.svm.findings import FindingsProblem, FindingSvms
from duoscope.classify.svm.machine import Svm, SvmProblem
from duoscope.classify.svm.selection import Setting
from duoscope.data.vectors import ALL_PARTS, BOTH, Part, Vectors, pack, unpack
from duoscope.storage.model_format import ModelReader, ModelWriter

#: The names of the SVMs on concatenated features, for the paper's comparisons.
VISUAL = "visual"
EVERYTHING = "visual+text"
#: `mlr` and `product` combine one SVM a feature; `blocks` is MLR over the concatenated visual SVM and text's.
System = Literal["mlr", "product", "blocks"]
Combiner = Mlr | Product | FindingMlr | FindingProduct
Problem = SvmProblem | FindingsProblem
#: Which parts an item has. Each case has its own MLR weights.
Case = Literal["both+columns", "image+columns", "text+columns", "both", "image", "text"]
#: An item's case is the first whose parts it has. Columns alone are none.
CASES: dict[Case, set[Part]] = {
    "both+columns": {"image", "text", "columns"},
    "both": {"image", "text"},
    "image+columns": {"image", "columns"},
    "image": {"image"},
    "text+columns": {"text", "columns"},
    "text": {"text"},
}
#: Each SVM's probabilities (n, m), zero in the rows that lack its features.
Votes = dict[str, np.ndarray]
#: Bounds the size of the distance matrices.
_ROWS_AT_ONCE = 512


@dataclass
class Ensemble:
    """SVMs on one set of training rows, and the combiners of their probabilities. `prepare` it, then `fit` it."""

    classes: list[str]
    #: The system that gives the pipeline's answers. The others are kept for comparison and for search.
    chosen: System
    #: The part of an item that each feature reads.
    parts: dict[str, Part]
    #: Each SVM's name to the features that it reads.
    machines: dict[str, list[str]]
    scalers: dict[str, Scaler]
    #: The scaled training rows, sorted by class. All the SVMs' support vectors are among them.
    references: Vectors
    #: Whether the classes are findings, of which an item may have any number.
    by_finding: bool = False
    svms: dict[str, Svm | FindingSvms] = field(default_factory=dict)
    combiners: dict[tuple[System, Case], Combiner] = field(default_factory=dict)

    @classmethod
    def prepare(
        cls, classes: list[str], chosen: System, parts: dict[str, Part], vectors: Vectors, targets: np.ndarray
    ) -> Self:
        """An ensemble with no SVMs yet, for training `vectors` and their `targets`, as in `Labels`."""

        def separable(features: list[str]) -> bool:
            return are_separable(targets[_rows_with(vectors, features)])

        parts = {name: part for name, part in parts.items() if separable([name])}
        machines = {name: [name] for name in parts}
        visual = [name for name, part in parts.items() if part == "image"]
        if len(visual) > 1:
            machines[VISUAL] = visual
        visual_and_text = [name for name, part in parts.items() if part in BOTH]
        if 0 < len(visual) < len(visual_and_text) and separable(visual_and_text):
            machines[EVERYTHING] = visual_and_text
        scalers = {name: Scaler.fit(vectors.matrices[name][vectors.has(name)]) for name in parts}
        scaled = {name: scalers[name](vectors.matrices[name]) for name in parts}
        references = Vectors(scaled, {name: vectors.has(name) for name in parts}, vectors.count)
        return cls(classes, chosen, parts, machines, scalers, references, by_finding=targets.ndim == 2)

    def problem(self, machine: str, labels: Labels, among: np.ndarray | None = None) -> Problem:
        """The SVM's training rows: all that have its features, or those of them `among` (n,)."""
        features = self.machines[machine]
        rows = _rows_with(self.references, features)
        if among is not None and are_separable(labels.targets[rows & among]):
            rows = rows & among
        blocks = [self.references.matrices[name][rows] for name in features]
        problem_class = FindingsProblem if self.by_finding else SvmProblem
        return problem_class(blocks, labels.take(rows))

    def fit(self, settings: Mapping[str, Setting], labels: Labels, landmarks: np.ndarray | None = None) -> np.ndarray:
        """Fit each SVM at its (gamma, C), then the combiners on the SVMs' out-of-fold probabilities.

        Args:
            landmarks: (n,) if given, the SVMs are approximations on these rows, and only these are kept.

        Returns:
            (n, m) each row's probabilities from SVMs and a combiner that were fitted without it.
        """
        if landmarks is not None:
            landmarks = self._with_rows_for_every_svm(landmarks)
        votes = {}
        for machine in self.machines:
            votes[machine] = self._fit_svm(machine, settings[machine], labels, landmarks)
        probabilities = self._fit_combiners(votes, labels)
        if landmarks is not None:
            self.references = self.references.take(np.flatnonzero(landmarks))
        return probabilities

    def _with_rows_for_every_svm(self, landmarks: np.ndarray) -> np.ndarray:
        """Where few rows have a feature, or a pair of them, a sample might hold none of those."""
        landmarks = landmarks.copy()
        for features in self.machines.values():
            first_two = np.flatnonzero(_rows_with(self.references, features))[:2]
            landmarks[first_two] = True
        return landmarks

    def _fit_svm(self, machine: str, setting: Setting, labels: Labels, landmarks: np.ndarray | None) -> np.ndarray:
        """Fit and keep one SVM. Returns its out-of-fold probabilities (n, m)."""
        gamma, cost = setting
        problem = self.problem(machine, labels)
        rows = _rows_with(self.references, self.machines[machine])
        if landmarks is None:
            svm, held_out = problem.fit(gamma, cost)
        else:
            from duoscope.classify.svm.nystroem import fit_nystroem, fit_nystroem_findings

            approximate = fit_nystroem_findings if self.by_finding else fit_nystroem
            svm, held_out = approximate(problem.blocks, labels.take(rows), landmarks[rows], gamma, cost)
        self.svms[machine] = svm
        return self._over_all_classes(machine, rows, held_out)

    def _fit_combiners(self, votes: Votes, labels: Labels) -> np.ndarray:
        """Fit and keep every combiner. Returns the chosen system's out-of-fold probabilities (n, m)."""
        cases = self.cases(self.references)
        probabilities = np.zeros((len(cases), len(self.classes)))
        for system, case in self._combiner_keys():
            members = self.members(system, case)
            features = [name for member in members for name in self.machines[member]]
            rows = _rows_with(self.references, features) & labels.trusted
            stacked = np.stack([votes[member] for member in members], axis=2)
            combiner, held_out = self._combiner_class(system).fit(
                stacked[rows], labels.targets[rows], labels.folds[rows]
            )
            self.combiners[system, case] = combiner
            if system == self.chosen:
                answers = combiner.probabilities(stacked)
                answers[rows] = held_out
                probabilities[cases == case] = answers[cases == case]
        return probabilities

    def _combiner_class(self, system: System) -> type[Combiner]:
        if system == "product":
            return FindingProduct if self.by_finding else Product
        return FindingMlr if self.by_finding else Mlr

    def _combiner_keys(self) -> list[tuple[System, Case]]:
        """Each system, with each case that can arise."""
        return [(system, case) for system, case in itertools.product(self.systems, CASES) if self.members(system, case)]

    @property
    def systems(self) -> list[System]:
        """The systems that its SVMs allow."""
        return ["mlr", "product", "blocks"] if {VISUAL, EVERYTHING} <= self.machines.keys() else ["mlr", "product"]

    def members(self, system: System, case: Case) -> list[str]:
        """The SVMs that a combiner weighs, in the order of its weights. Empty if the case cannot arise."""
        if not CASES[case] <= set(self.parts.values()):
            return []
        names = [name for name, part in self.parts.items() if part in CASES[case]]
        if system == "blocks":
            return list(dict.fromkeys(VISUAL if self.parts[name] == "image" else name for name in names))
        return names

    def cases(self, vectors: Vectors) -> np.ndarray:
        """(n,) each item's case, or '' if it has no part that the SVMs read."""
        has = {part: np.zeros(vectors.count, bool) for part in ALL_PARTS}
        for name, part in self.parts.items():
            has[part] |= vectors.has(name)
        has_all = [np.logical_and.reduce([has[part] for part in parts]) for parts in CASES.values()]
        return np.select(has_all, list(CASES), "")

    @cached_property
    def _reference_norms(self) -> dict[str, np.ndarray]:
        return {name: squared_norms(matrix) for name, matrix in self.references.matrices.items()}

    def votes(self, vectors: Vectors, machines: Iterable[str] | None = None) -> Votes:
        """Eq. 2 for each of `machines`; by default, for each single feature."""
        names = list(self.parts if machines is None else machines)
        votes = {name: np.zeros((vectors.count, len(self.classes))) for name in names}
        for start in range(0, vectors.count, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, vectors.count)
            chunk = vectors.take(np.arange(start, stop))
            distances = self._distances(chunk)
            for machine in names:
                features = self.machines[machine]
                rows = _rows_with(chunk, features)
                if rows.any():
                    training_rows = _rows_with(self.references, features)
                    mean = np.mean([distances[name] for name in features], axis=0)
                    fitted = self.svms[machine].probabilities(mean[rows][:, training_rows])
                    votes[machine][start:stop] = self._over_all_classes(machine, rows, fitted)
        return votes

    def _distances(self, vectors: Vectors) -> dict[str, np.ndarray]:
        """For each feature that some item has, the squared distances (n, references) to the training rows."""
        distances = {}
        for name, norms in self._reference_norms.items():
            if vectors.has(name).any():
                scaled = self.scalers[name](vectors.matrices[name])
                distances[name] = squared_distances(scaled, self.references.matrices[name], norms)
        return distances

    def combine(self, votes: Votes, cases: np.ndarray, system: System) -> np.ndarray:
        """(n, m) calibrated probabilities, or zeros for an item with no case."""
        probabilities = np.zeros((len(cases), len(self.classes)))
        for case in CASES:
            rows = cases == case
            if rows.any():
                stacked = np.stack([votes[member][rows] for member in self.members(system, case)], axis=2)
                probabilities[rows] = self.combiners[system, case].probabilities(stacked)
        return probabilities

    def _over_all_classes(self, machine: str, rows: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """(n, m) from the SVM's own rows and classes. A class that it never saw gets an even share, not a veto."""
        svm = self.svms[machine]
        count = len(self.classes)
        known = svm.classes if isinstance(svm, Svm) else np.arange(count)
        probabilities = np.outer(rows, np.full(count, 1 / count))
        probabilities[np.ix_(rows, known)] = fitted * len(known) / count
        return probabilities

    def save(self, writer: ModelWriter) -> None:
        layout: dict[str, object] = {
            "classes": self.classes,
            "chosen": self.chosen,
            "parts": self.parts,
            "machines": self.machines,
        }
        if self.by_finding:
            layout["by_finding"] = True
        writer.json("classifier/layout", layout)
        for position, name in enumerate(self.parts):
            arrays = pack(self.references.matrices[name]) | {"present": self.references.has(name)}
            writer.arrays(f"classifier/rows-{position}", arrays | vars(self.scalers[name]))
        for position, name in enumerate(self.machines):
            writer.arrays(f"classifier/svm-{position}", vars(self.svms[name]))
        for (system, case), combiner in self.combiners.items():
            writer.arrays(f"classifier/{system}-{case}", vars(combiner))

    @classmethod
    def load(cls, reader: ModelReader) -> Self:
        ensemble = cls(**reader.json("classifier/layout"), scalers={}, references=Vectors({}, {}, 0))
        matrices = {}
        present = {}
        for position, name in enumerate(ensemble.parts):
            arrays = reader.arrays(f"classifier/rows-{position}")
            ensemble.scalers[name] = Scaler(arrays["centre"], arrays["scale"])
            matrices[name] = unpack(arrays)
            present[name] = arrays["present"]
        ensemble.references = Vectors(matrices, present, len(arrays["present"]))
        svm_class = FindingSvms if ensemble.by_finding else Svm
        for position, name in enumerate(ensemble.machines):
            ensemble.svms[name] = svm_class(**reader.arrays(f"classifier/svm-{position}"))
        for system, case in ensemble._combiner_keys():
            arrays = reader.arrays(f"classifier/{system}-{case}")
            ensemble.combiners[system, case] = ensemble._combiner_class(system)(**arrays)
        return ensemble


def cases_reading(part: Part) -> list[Case]:
    return [case for case, parts in CASES.items() if part in parts]


def _rows_with(vectors: Vectors, features: list[str]) -> np.ndarray:
    """(n,) the items that have a vector of each of `features`."""
    return np.logical_and.reduce([vectors.has(name) for name in features])
