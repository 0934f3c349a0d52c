"""The supervised half of `build`: folds, the search of C and gamma, and the fit."""

import json
from collections import Counter
from dataclasses import astuple
from typing import Any

import numpy as np

from duoscope.classify.ensemble import Ensemble
from duoscope.classify.labels import Labels
from duoscope.classify.ood import NoveltyScorer
from duoscope.classify.svm.machine import SvmProblem
from duoscope.classify.svm.selection import Surface, SvmSearch, SvmTrial, best_setting, search_here
from duoscope.cluster.executors.extract import extract_all
from duoscope.cluster.runtime import is_embedded
from duoscope.config.jobs.build import BuildJob
from duoscope.data.collection import Collection
from duoscope.data.images.perturbation import Perturbed
from duoscope.data.splits import SplitRecord, identity_hashes, leakage_groups, stratified_group_split
from duoscope.data.vectors import Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature
from duoscope.features.extraction import Extraction, OodDetector
from duoscope.host.progress import notice, step
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run

MOST_CLASSES = 200
#: With fewer training rows than this, this process has found C and gamma before Ray Tune would have started.
FEWEST_ROWS_FOR_RAY = 1000
_MOST_PERTURBED, _MOST_ROWS_TO_SEARCH, _MOST_ROWS_TO_COMBINE = 200, 4000, 20_000


class SvmTraining:
    """The labelled train rows, sorted by class and dealt into grouped folds. It never sees a test row.

    `seen` holds the splits of the networks among the features. A network knows its own training rows by heart, so
    held-out answers for them flatter it. The val rows then join in, and only rows that no network was trained on
    choose C and gamma, and fit the sigmoids and the combiner.
    """

    def __init__(self, collection: Collection, job: BuildJob, seen: SplitRecord) -> None:
        self.svm, self.combiner = job.svm, job.combiner or "mlr"
        known = np.array(seen.lookup(collection), object) == "train"
        self.mask = collection.in_split("train") & collection.has("label")
        if (known & self.mask).any():
            self.mask |= collection.in_split("val") & collection.has("label")
        train = collection.where(self.mask)
        self.classes = list(train.label_counts)
        targets, names = train.targets(self.classes), leakage_groups(train)
        # Sorting by content as well makes the fit the same whatever the order of the manifest.
        order = np.lexsort((np.array(train["id"]), np.array([keys[-1] for keys in identity_hashes(train)]), targets))
        self.rows, targets, names = np.flatnonzero(self.mask)[order], targets[order], names[order]
        trusted = ~known[self.rows]

        groups = Counter(self.classes[target] for target, _ in set(zip(targets, names, strict=True)))
        _check_classes(collection.source, groups, set(self.classes) - {self.classes[c] for c in set(targets[trusted])})
        self.fold_count = min(job.svm.folds, max(groups.values()))
        if self.fold_count < job.svm.folds:
            notice(f"Using {self.fold_count} folds: no class has more groups than that to train on.")
        folds = stratified_group_split(names, targets, [1 / self.fold_count] * self.fold_count, job.seed)
        self.labels = Labels(targets, folds, trusted)
        self.labels.trusted = trusted & self.labels.sample(_MOST_ROWS_TO_COMBINE, 500)
        self.notes = []
        if self.approximate:
            self.notes.append(
                f"{len(targets):,} training rows are more than svm.exact_rows, so each SVM is a Nystroem approximation "
                f"on about {self.svm.landmarks:,} of them, with C and gamma searched on a sample."
            )
            notice(self.notes[-1])
        self.surfaces: dict[str, Surface] = {}
        self.scores: dict[str, Any] = {}

    @property
    def approximate(self) -> bool:
        return len(self.rows) > self.svm.exact_rows

    @property
    def on_ray(self) -> bool:
        return len(self.rows) >= FEWEST_ROWS_FOR_RAY or not is_embedded()

    def prepare(self, features: dict[str, Feature], vectors: Vectors) -> None:
        parts = {name: feature.part for name, feature in features.items()}
        self.ensemble = Ensemble.prepare(
            self.classes, self.combiner, parts, vectors.take(self.rows), self.labels.targets
        )
        if not self.ensemble.machines:
            raise DuoscopeError("No feature has training rows of two classes. Choose features that the items have.")

    def _searches(self) -> tuple[dict[str, SvmProblem], dict[str, SvmSearch]]:
        assert self.svm.gamma and self.svm.C
        among = self.labels.sample(_MOST_ROWS_TO_SEARCH) if self.approximate else None
        problems = {name: self.ensemble.problem(name, self.labels, among) for name in self.ensemble.machines}
        grid, refine = (self.svm.gamma, self.svm.C), bool(self.svm.refine)
        return problems, {name: SvmSearch(name, *grid, one.scored_folds, refine) for name, one in problems.items()}

    def search(self, run: Run, folder: Folder) -> int:
        """Search C and gamma for each SVM, logging each trial under `run`. Returns how many there were.

        Trials are kept in `folder` as they end, and those found there do not run again.
        """
        problems, searches = self._searches()
        children = run.children()

        def publish(trial: SvmTrial, accuracies: np.ndarray) -> None:
            name = f"{trial.machine} gamma={trial.gamma:g} C={trial.costs[0]:g}.. fold={trial.folds[0]}.."
            child, running = children.get(name) or (run.child(name), True)
            if running:
                means = dict(zip(trial.costs, accuracies.mean(axis=0).tolist(), strict=True))
                child.log({"feature": trial.machine, "gamma": trial.gamma, "C": trial.costs, "folds": trial.folds})
                child.log_series(
                    {"accuracy": {0: max(means.values())}, "accuracy_by_C": dict(enumerate(means.values()))}
                )
                child.end()

        def on_trial(trial: SvmTrial, accuracies: np.ndarray) -> None:
            record = json.dumps([*astuple(trial), accuracies.tolist()])
            folder.write(f"svm-{fingerprint(astuple(trial))}.json", record.encode())
            publish(trial, accuracies)

        for record in folder.contents("svm-"):
            machine, gamma, costs, folds, accuracies = json.loads(record)
            trial = SvmTrial(machine, gamma, tuple(costs), tuple(folds))
            searches[machine].earlier[trial] = np.array(accuracies)
            publish(trial, np.array(accuracies))
        with step("Searching C and gamma"):
            if self.on_ray:
                from duoscope.cluster.executors.svm_search import search_svms

                search_svms(problems, searches, on_trial)
            else:
                search_here(problems, searches, on_trial)
        self.surfaces = {name: search.surface for name, search in searches.items()}
        return len(folder.names("svm-"))

    def search_unlogged(self) -> None:
        """The same search, for a build that is itself a trial."""
        problems, searches = self._searches()
        search_here(problems, searches, lambda *_: None)
        self.surfaces = {name: search.surface for name, search in searches.items()}

    @property
    def chosen(self) -> dict[str, dict[str, float]]:
        return {name: dict(zip(("gamma", "C"), best_setting(one), strict=True)) for name, one in self.surfaces.items()}

    def fit(self) -> dict[int, np.ndarray]:
        """Fit the ensemble. Returns each training row's out-of-fold probabilities, by its place in the collection."""
        from sklearn.metrics import f1_score

        settings = {machine: best_setting(surface) for machine, surface in self.surfaces.items()}
        landmarks = self.labels.sample(self.svm.landmarks, 2) if self.approximate else None
        probabilities = self.ensemble.fit(settings, self.labels, landmarks)
        targets, answers = (
            values[self.labels.trusted] for values in (self.labels.targets, probabilities.argmax(axis=1))
        )
        self.scores = {
            "accuracy": float((answers == targets).mean()),
            "macro_f1": float(f1_score(targets, answers, average="macro")),
            "svms": {machine: surface[settings[machine]] for machine, surface in self.surfaces.items()},
        }
        return dict(zip(self.rows.tolist(), probabilities, strict=True))

    def familiarity(self, extraction: Extraction, features: dict[str, Feature]) -> OodDetector | None:
        """The feature that judges whether an image is like the training images, and its measure."""
        images = [feature for feature in features.values() if feature.part == "image"]
        if not images:
            return None
        ood_feature = max(images, key=lambda feature: feature.signature_rank)
        present = extraction.present(ood_feature)[self.rows] & self.labels.sample(5000)
        rows, folds = self.rows[present], self.labels.folds[present]
        # Rows are sorted by class, so these are spread over the classes.
        some = np.unique(np.linspace(0, len(rows) - 1, min(_MOST_PERTURBED, len(rows))).astype(int))
        if len(np.unique(folds[some])) < 2:
            return None
        clean, copies = extraction.signatures(ood_feature, rows), extraction.collection.take(rows[some])
        perturbed = ood_feature.signature(extract_all(ood_feature, copies, Perturbed(**vars(extraction.preprocessing))))

        held_out: list[list[np.ndarray]] = [[], []]
        for fold in np.unique(folds[some]):
            out = folds == fold
            fitted = NoveltyScorer.fit(clean[~out], perturbed[~out[some]])
            held_out[0].append(fitted.novelty(clean[out]))
            held_out[1].append(fitted.novelty(perturbed[out[some]]))
        return ood_feature.name, NoveltyScorer.fit(clean, perturbed).calibrated(*map(np.concatenate, held_out))


def _check_classes(source: str, groups: Counter[str], untrusted: set[str]) -> None:
    if len(groups) < 2:
        raise DuoscopeError(
            f"{source} has {len(groups)} class among its training rows, and a classifier needs two. "
            "Add labelled rows, or remove the labels to build search alone."
        )
    if len(groups) > MOST_CLASSES:
        raise DuoscopeError(
            f"{source} has {len(groups):,} classes; the limit is {MOST_CLASSES}. Is `label` the right column?"
        )
    if lone := sorted(name for name, count in groups.items() if count < 2):
        raise DuoscopeError(
            f"{source}: the training rows of {', '.join(map(repr, lone[:10]))} come from a single group, and "
            "cross-validation needs two for each class. Add items, merge the class with another, or empty its labels."
        )
    if untrusted:
        raise DuoscopeError(
            f"{source}: the network was trained on every train and val row of '{min(untrusted)}', and the combiner "
            "needs some that it never saw. Add rows of that class, or train the network with more val rows."
        )
