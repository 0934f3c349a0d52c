"""`build`: features, an SVM for each, a combiner over them, and an index (the retrieval paper's Fig. 1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from duoscope.classify.ensemble import Ensemble
from duoscope.classify.ood import OodDetector
from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.choice import choose_executor
from duoscope.cluster.executors.extract import count_uncached, fill_cache
from duoscope.cluster.executors.workload import Workload
from duoscope.config.jobs.build import BuildJob
from duoscope.data.privacy.screening import privacy_summary
from duoscope.data.vectors import Vectors
from duoscope.evaluation.report.common_sections import data_section, job_section
from duoscope.evaluation.report.document import Report, Section
from duoscope.evaluation.report.pipeline_sections import surfaces_section
from duoscope.features.base import Feature
from duoscope.features.feature_set import FeatureSet
from duoscope.host.progress import step
from duoscope.models.classifier import PipelineClassifier
from duoscope.models.pipeline import Pipeline
from duoscope.results.jobs import BuildMetrics, BuildResult
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.apply.held_out import assess_pipeline, unseen_rows
from duoscope.workflows.build.fit_svms import (
    CrossValidated,
    SearchedSettings,
    fit_ensemble,
    fit_ood_detector,
    prepare_ensemble,
    search_settings,
)
from duoscope.workflows.build.make_index import make_index
from duoscope.workflows.build.prepare import BuildInputs, JudgedTopics, prepare_build
from duoscope.workflows.build.svm_search import SvmJournal
from duoscope.workflows.build.training_rows import TrainingRows
from duoscope.workflows.recording import record_results
from duoscope.workflows.registry.register import headline_tags, register_model
from duoscope.workflows.resuming import resumable_run

if TYPE_CHECKING:
    from duoscope.workflows.tune.fusion_search import FusionSearch


@dataclass(frozen=True)
class _Encoded:
    """The fitted features, and every item's vectors."""

    features: dict[str, Feature]
    ood_detector: OodDetector | None
    vectors: Vectors


@dataclass(frozen=True)
class _Searched:
    """An ensemble that is yet to be fitted, and the C and gamma to fit it with."""

    training: TrainingRows
    ensemble: Ensemble
    settings: SearchedSettings


def build(
    job: BuildJob, parent: Run | None = None, preface: Sequence[Section] = (), search: "FusionSearch | None" = None
) -> BuildResult:
    """Build, evaluate and register a pipeline.

    Args:
        parent: The run of the campaign whose winner this is. `preface` is that campaign's part of the report.
        search: Tunes the fusion on some of the job's topics. Only the others are then reported on.
    """
    inputs = prepare_build(job)
    key = _resume_key(inputs, search)
    with resumable_run(key, inputs.job.model_dump(mode="json"), inputs.collection, parent, twins=True) as (run, folder):
        with choose_executor(_workload(inputs)) as executor:
            extracted = fill_cache(inputs.extraction, executor=executor)
            encoded = _encode(inputs)
            inputs = inputs.learning_from_witnesses(encoded.vectors)
            searched = _search_svms(inputs, encoded, executor, SvmJournal(folder, run))
        if searched:
            run.log({"chosen": searched.settings.chosen})

        with step("Fitting and indexing"):
            fitted = _fit_svms(searched, inputs.job) if searched else None
            pipeline = _assemble(inputs, encoded, searched, fitted)
        topics = inputs.topics
        if search:
            topics = search.run(pipeline, topics, run, folder)
            preface = search.sections

        with step("Evaluating"):
            report = Report(job.name, f"A pipeline built on {job.data.path.name}. Run {run.id}.", notes=[*inputs.notes])
            report.sections += preface
            metrics = _evaluate(pipeline, inputs, encoded.vectors, topics, report)
            if searched and fitted:
                report.sections.append(surfaces_section(searched.settings.surfaces, searched.training.fold_count))
                metrics["cross_validation"] = fitted.scores
                metrics["best"] = searched.settings.chosen
                metrics["trials"] = searched.settings.trials
            report.sections.append(data_section(inputs.collection))
            report.sections.append(job_section({**pipeline.job, "fusion": pipeline.blend.model_dump()}))
            report_location = record_results(run, metrics, report)
            registered = register_model(run, job.name, pipeline.save, headline_tags("pipeline", metrics))
    return {
        **registered,
        "report": report_location,
        "items": len(inputs.collection),
        "extracted": extracted,
        **privacy_summary(inputs.collection),
        **metrics,
    }


def _resume_key(inputs: BuildInputs, search: "FusionSearch | None") -> str:
    if search is None:
        return inputs.key()
    _, (_, held_out_judgments) = search.split(inputs.topics)
    return fingerprint(inputs.key(), search.job.model_dump(mode="json"), held_out_judgments)


def _workload(inputs: BuildInputs) -> Workload:
    svm_rows = len(inputs.training) if inputs.training else 0
    return Workload(uncached_inputs=count_uncached(inputs.extraction), svm_rows=svm_rows)


def _encode(inputs: BuildInputs) -> _Encoded:
    with step("Encoding", quiet=True):
        features = inputs.fit_features()
        ood_detector = fit_ood_detector(inputs.training, inputs.extraction, features) if inputs.training else None
        vectors = inputs.extraction.vectors(features.values(), ood_detector)
    return _Encoded(features, ood_detector, vectors)


def _search_svms(inputs: BuildInputs, encoded: _Encoded, executor: Executor, journal: SvmJournal) -> _Searched | None:
    """None without labels."""
    if inputs.training is None:
        return None
    ensemble = prepare_ensemble(inputs.training, inputs.job, encoded.features, encoded.vectors)
    settings = search_settings(ensemble, inputs.training, inputs.job.svm, executor, journal)
    return _Searched(inputs.training, ensemble, settings)


def _fit_svms(searched: _Searched, job: BuildJob) -> CrossValidated:
    return fit_ensemble(searched.ensemble, searched.training, job.svm, searched.settings)


def _assemble(
    inputs: BuildInputs, encoded: _Encoded, searched: _Searched | None, fitted: CrossValidated | None
) -> Pipeline:
    """The pipeline with its index, in which the training rows have their out-of-fold probabilities."""
    classifier = PipelineClassifier(
        features=FeatureSet.of(encoded.features.values()),
        ensemble=searched.ensemble if searched else None,
        ood_detector=encoded.ood_detector,
        task=fitted.task if fitted else None,
    )
    out_of_fold = fitted.probabilities if fitted else {}
    return Pipeline(
        job=inputs.job.model_dump(mode="json"),
        preprocessing=inputs.extraction.preprocessing,
        classifier=classifier,
        splits=inputs.splits,
        index=make_index(classifier, inputs.extraction, encoded.vectors, out_of_fold),
    )


def _evaluate(
    pipeline: Pipeline, inputs: BuildInputs, vectors: Vectors, topics: JudgedTopics | None, report: Report
) -> BuildMetrics:
    """Measure the pipeline on the held-out rows and the topics, and add that to `report`."""
    rows = unseen_rows(pipeline, inputs.collection, kept=inputs.job.data.leaks == "keep")
    if rows.left_out:
        report.notes.append(f"{rows.left_out:,} {rows.described} were left out: a fit has seen their image or group.")
    items = inputs.collection.where(rows.mask)
    measured = assess_pipeline(pipeline, report, items, vectors.take(np.flatnonzero(rows.mask)), rows.described, topics)
    return {"classification": measured["classification"], "retrieval": measured["retrieval"]}
