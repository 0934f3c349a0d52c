"""The supervised half of `build`: folds, the search of C and gamma, and the fit."""

from collections import Counter
from typing import Any

import numpy as np

from duoscope.classify.ensemble import Ensemble
from duoscope.classify.familiarity import Familiarity
from duoscope.classify.selection import Surface, SvmTrial, best_setting
from duoscope.cluster.extract import extract_all
from duoscope.data.collection import Collection
from duoscope.data.perturbation import Perturbed
from duoscope.data.splits import deal, identities, units
from duoscope.data.vectors import Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature
from duoscope.features.extraction import Extraction
from duoscope.progress import notice, step
from duoscope.schema.build import BuildJob
from duoscope.tracking.runs import Run

MOST_CLASSES, MOST_TRAINING_ROWS = 200, 20_000
_MOST_PERTURBED = 200


class Training:
    """The labelled train rows, sorted by class and dealt into grouped folds. It never sees another row."""

    def __init__(self, collection: Collection, job: BuildJob) -> None:
        self.svm, self.combiner = job.svm, job.combiner or "mlr"
        self.mask = collection.in_split("train") & collection.has("label")
        train = collection.where(self.mask)
        self.classes = list(train.label_counts)
        targets, names = train.targets(self.classes), units(train)
        # Sorting by content as well makes the fit the same whatever the order of the manifest.
        order = np.lexsort((np.array(train["id"]), np.array([keys[-1] for keys in identities(train)]), targets))
        self.rows, self.targets, names = np.flatnonzero(self.mask)[order], targets[order], names[order]

        groups = Counter(self.classes[target] for target, _ in set(zip(self.targets, names, strict=True)))
        _check_size(collection.source, groups, len(train))
        self.fold_count = min(job.svm.folds, max(groups.values()))
        if self.fold_count < job.svm.folds:
            notice(f"Using {self.fold_count} folds: no class has more groups than that to train on.")
        self.folds = deal(names, self.targets, [1 / self.fold_count] * self.fold_count, job.seed)
        self.scores: dict[str, Any] = {}

    def search(self, features: dict[str, Feature], vectors: Vectors, run: Run) -> dict[str, Surface]:
        """Cross-validate the grid for each SVM, logging each trial as a child of `run`."""
        from duoscope.cluster.svm_search import search_svms

        parts = {name: feature.part for name, feature in features.items()}
        self.ensemble = Ensemble.prepare(self.classes, self.combiner, parts, vectors.take(self.rows), self.targets)
        if not self.ensemble.machines:
            raise DuoscopeError("No feature has training rows of two classes. Choose features that the items have.")
        problems = {name: self.ensemble.problem(name, self.targets, self.folds) for name in self.ensemble.machines}
        assert self.svm.gamma and self.svm.C

        def on_trial(trial: SvmTrial, accuracies: list[float]) -> None:
            best = int(np.argmax(accuracies))
            child = run.child(f"{trial.machine} gamma={trial.gamma:g}")
            child.log(
                {"feature": trial.machine, "gamma": trial.gamma, "C": trial.costs[best]},
                {
                    "cv_accuracy": accuracies[best],
                    "by_C": {f"{c:g}": a for c, a in zip(trial.costs, accuracies, strict=True)},
                },
            )
            child.end()
            advance(1)

        with step(f"Searching C and gamma for {len(problems)} SVMs", len(problems) * len(self.svm.gamma)) as advance:
            return search_svms(problems, self.svm.gamma, self.svm.C, on_trial)

    def fit(self, surfaces: dict[str, Surface], run: Run) -> tuple[Ensemble, dict[int, np.ndarray]]:
        """The ensemble, and each training row's out-of-fold probabilities by its position in the collection."""
        from sklearn.metrics import f1_score

        settings = {machine: best_setting(surface) for machine, surface in surfaces.items()}
        run.log({"chosen": {name: {"gamma": gamma, "C": cost} for name, (gamma, cost) in settings.items()}})
        held_out = self.ensemble.fit(settings, self.targets, self.folds)
        probabilities = np.zeros((len(self.rows), len(self.classes)))
        cases = self.ensemble.cases(self.ensemble.references)
        for case, fitted in held_out.probabilities.items():
            probabilities[cases == case] = fitted[cases == case]
        answers = probabilities.argmax(axis=1)
        self.scores = {
            "accuracy": float((answers == self.targets).mean()),
            "macro_f1": float(f1_score(self.targets, answers, average="macro")),
            "svms": {machine: surface[settings[machine]] for machine, surface in surfaces.items()},
        }
        return self.ensemble, dict(zip(self.rows.tolist(), probabilities, strict=True))

    def familiarity(self, extraction: Extraction, features: dict[str, Feature]) -> tuple[str, Familiarity] | None:
        """The feature that judges whether an image is like the training images, and its measure."""
        images = [feature for feature in features.values() if feature.part == "image"]
        if not images:
            return None
        judge = max(images, key=lambda feature: feature.signature_rank)
        present = extraction.present(judge)[self.rows]
        rows, folds = self.rows[present], self.folds[present]
        if len(np.unique(folds)) < 2:
            return None
        clean = extraction.signatures(judge, rows)
        # Rows are sorted by class, so every class is among these.
        some = np.unique(np.linspace(0, len(rows) - 1, _MOST_PERTURBED).astype(int))
        copies = extraction.collection.take(rows[some])
        perturbed = judge.signature(extract_all(judge, copies, Perturbed(**vars(extraction.preprocessing))))

        held_out: list[list[np.ndarray]] = [[], []]
        for fold in np.unique(folds[some]):
            out = folds == fold
            fitted = Familiarity.fit(clean[~out], perturbed[~out[some]])
            held_out[0].append(fitted.novelty(clean[out]))
            held_out[1].append(fitted.novelty(perturbed[out[some]]))
        return judge.name, Familiarity.fit(clean, perturbed).calibrated(*map(np.concatenate, held_out))


def _check_size(source: str, groups: Counter[str], rows: int) -> None:
    if len(groups) < 2:
        raise DuoscopeError(
            f"{source} has {len(groups)} class among its training rows, and a classifier needs two. "
            "Add labelled rows, or remove the labels to build search alone."
        )
    if len(groups) > MOST_CLASSES:
        raise DuoscopeError(
            f"{source} has {len(groups):,} classes; the limit is {MOST_CLASSES}. Is `label` the right column?"
        )
    if rows > MOST_TRAINING_ROWS:
        raise DuoscopeError(
            f"{source} has {rows:,} training rows; the limit is {MOST_TRAINING_ROWS:,}. "
            "Build on a sample, then run `duoscope index` on the whole collection."
        )
    if lone := sorted(name for name, count in groups.items() if count < 2):
        raise DuoscopeError(
            f"{source}: the training rows of {', '.join(map(repr, lone[:10]))} come from a single group, and "
            "cross-validation needs two for each class. Add items, merge the class with another, or empty its labels."
        )
