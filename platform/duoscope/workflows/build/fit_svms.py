"""The supervised steps of `build`: prepare the ensemble, search C and gamma, fit it, and fit the OOD detector."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from duoscope.classify.ensemble import Ensemble
from duoscope.classify.ood import NoveltyScorer, OodDetector
from duoscope.classify.svm.selection import Surface, SvmSearch, best_setting
from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.extract import extract_all
from duoscope.cluster.executors.workload import Workload
from duoscope.config.jobs.build import BuildJob, SvmSettings
from duoscope.data.images.perturbation import Perturbed
from duoscope.data.vectors import Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature
from duoscope.features.extraction import Extraction
from duoscope.host.progress import step
from duoscope.tasks import Task
from duoscope.workflows.build.svm_search import SvmCampaign, SvmJournal
from duoscope.workflows.build.training_rows import TrainingRows

_MOST_ROWS_TO_SEARCH = 4000
_MOST_ROWS_FOR_NOVELTY = 5000
_MOST_PERTURBED = 200


@dataclass(frozen=True)
class SearchedSettings:
    """What the search of C and gamma found."""

    surfaces: dict[str, Surface]
    trials: int

    @property
    def chosen(self) -> dict[str, dict[str, float]]:
        """Each SVM's `gamma` and `C`."""
        chosen = {}
        for machine, surface in self.surfaces.items():
            gamma, cost = best_setting(surface)
            chosen[machine] = {"gamma": gamma, "C": cost}
        return chosen


@dataclass(frozen=True)
class CrossValidated:
    """How the fitted ensemble answered for rows that were held out."""

    #: With its decision rule fitted, such as each finding's threshold.
    task: Task
    #: The task's scores of the combiner, and under `svms`, each SVM's accuracy, or for findings its mean AUROC.
    scores: dict[str, Any]
    #: Each training row's out-of-fold probabilities (m,), by its place in the collection.
    probabilities: dict[int, np.ndarray]


def prepare_ensemble(
    training: TrainingRows, job: BuildJob, features: Mapping[str, Feature], vectors: Vectors
) -> Ensemble:
    """An ensemble that holds the training rows' scaled vectors, and is yet to be fitted."""
    parts = {name: feature.part for name, feature in features.items()}
    ensemble = Ensemble.prepare(
        training.task.classes, job.combiner or "mlr", parts, vectors.take(training.rows), training.labels.targets
    )
    if not ensemble.machines:
        raise DuoscopeError("No feature has training rows of two classes. Choose features that the items have.")
    return ensemble


def search_settings(
    ensemble: Ensemble, training: TrainingRows, svm: SvmSettings, executor: Executor, journal: SvmJournal | None = None
) -> SearchedSettings:
    """Search C and gamma for each SVM. With a `journal`, trials are logged, and a killed search goes on."""
    campaign = _campaign(ensemble, training, svm, journal)
    if not campaign.has_ended:
        executor = executor.for_step(Workload(svm_rows=len(training)))
        placement = executor.place_trials(campaign.demand)
        with step("Searching C and gamma"):
            executor.run_trials(campaign, placement)
    surfaces = {machine: search.surface for machine, search in campaign.searches.items()}
    return SearchedSettings(surfaces, campaign.trial_count)


def _campaign(ensemble: Ensemble, training: TrainingRows, svm: SvmSettings, journal: SvmJournal | None) -> SvmCampaign:
    assert svm.gamma and svm.C
    among = training.labels.sample(_MOST_ROWS_TO_SEARCH) if training.approximate else None
    problems = {machine: ensemble.problem(machine, training.labels, among) for machine in ensemble.machines}
    searches = {
        machine: SvmSearch(machine, svm.gamma, svm.C, problem.scored_folds, bool(svm.refine))
        for machine, problem in problems.items()
    }
    return SvmCampaign(problems, searches, journal)


def fit_ensemble(
    ensemble: Ensemble, training: TrainingRows, svm: SvmSettings, searched: SearchedSettings
) -> CrossValidated:
    """Fit the SVMs of `ensemble` with their best settings, and its combiner on their out-of-fold answers."""
    labels = training.labels
    settings = {machine: best_setting(surface) for machine, surface in searched.surfaces.items()}
    landmarks = labels.sample(svm.landmarks, 2) if training.approximate else None
    probabilities = ensemble.fit(settings, labels, landmarks)

    held_out = probabilities[labels.trusted]
    targets = labels.targets[labels.trusted]
    task = training.task.with_decision_rule(held_out, targets)
    scores = task.score(targets, held_out)
    accuracies = {machine: surface[settings[machine]] for machine, surface in searched.surfaces.items()}
    by_row = dict(zip(training.rows.tolist(), probabilities, strict=True))
    return CrossValidated(task, {**scores, "svms": accuracies}, by_row)


def fit_ood_detector(
    training: TrainingRows, extraction: Extraction, features: Mapping[str, Feature]
) -> OodDetector | None:
    """The detector of images that are unlike the training images. There is none without images in two folds."""
    image_features = [feature for feature in features.values() if feature.part == "image"]
    if not image_features:
        return None
    feature = max(image_features, key=lambda feature: feature.signature_rank)
    sampled = extraction.present(feature)[training.rows] & training.labels.sample(_MOST_ROWS_FOR_NOVELTY)
    rows = training.rows[sampled]
    folds = training.labels.folds[sampled]
    # Rows are sorted by class, so these are spread over the classes.
    copied = np.unique(np.linspace(0, len(rows) - 1, min(_MOST_PERTURBED, len(rows))).astype(int))
    if len(np.unique(folds[copied])) < 2:
        return None

    clean = extraction.signatures(feature, rows)
    originals = extraction.collection.take(rows[copied])
    perturbed = feature.signature(extract_all(feature, originals, Perturbed(**vars(extraction.preprocessing))))
    return OodDetector(feature=feature.name, scorer=_calibrated_scorer(clean, folds, perturbed, folds[copied]))


def _calibrated_scorer(
    clean: np.ndarray, clean_folds: np.ndarray, perturbed: np.ndarray, perturbed_folds: np.ndarray
) -> NoveltyScorer:
    """A scorer of all the signatures, whose threshold comes from the novelty of each fold when it is held out."""
    clean_novelty = []
    perturbed_novelty = []
    for fold in np.unique(perturbed_folds):
        scorer = NoveltyScorer.fit(clean[clean_folds != fold], perturbed[perturbed_folds != fold])
        clean_novelty.append(scorer.novelty(clean[clean_folds == fold]))
        perturbed_novelty.append(scorer.novelty(perturbed[perturbed_folds == fold]))
    scorer = NoveltyScorer.fit(clean, perturbed)
    return scorer.calibrated(np.concatenate(clean_novelty), np.concatenate(perturbed_novelty))
