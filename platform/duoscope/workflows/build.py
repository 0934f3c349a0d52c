"""`build`: features, an SVM for each, MLR over them, and an index (the retrieval paper's Fig. 1)."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from duoscope.cluster.extract import fill_cache
from duoscope.cluster.runtime import runtime
from duoscope.data.collection import Collection
from duoscope.data.images import Preprocessing
from duoscope.data.reading import load_collection
from duoscope.data.splits import SplitRecord, assign_splits, settle_leaks
from duoscope.errors import DuoscopeError
from duoscope.evaluation.pipeline_sections import surfaces_section
from duoscope.evaluation.report import Report
from duoscope.evaluation.retrieval import read_judged_topics
from duoscope.evaluation.sections import data_section, job_section
from duoscope.features.base import Feature
from duoscope.features.extraction import Extraction
from duoscope.features.registry import feature_class
from duoscope.features.thumbnail import THUMBNAILS
from duoscope.models.pipeline import Pipeline
from duoscope.progress import step
from duoscope.schema.build import PAPER_FEATURES, BuildJob
from duoscope.schema.space import fill_svm_grid
from duoscope.workflows.classifier import Training
from duoscope.workflows.evaluate import assess_pipeline, held_out_rows
from duoscope.workflows.index import make_index
from duoscope.workflows.models import earlier_splits
from duoscope.workflows.recording import headline_tags, record_results, register_model, start_run


def build(job: BuildJob) -> dict[str, Any]:
    # Everything that can be refused is refused before the long work.
    combiner = job.combiner or ("mlr" if set(job.features) == set(PAPER_FEATURES) else "product")
    job = job.model_copy(update={"svm": fill_svm_grid(job.svm), "combiner": combiner})
    kinds = {name: feature_class(name) for name in job.features}
    collection, notes = settle_leaks(load_collection(job.data), job.data)
    collection = assign_splits(collection, job.data, earlier_splits(job.name))
    training = Training(collection, job) if collection.label_counts else None
    topics = read_judged_topics(job.topics, job.qrels, collection) if job.topics and job.qrels else None
    features = _configure(kinds, collection, job)
    resolved = job.model_dump(mode="json")

    with start_run(job.name, "build", resolved, collection).active() as run:
        extraction = Extraction(collection, [*features, THUMBNAILS], Preprocessing())
        with runtime() if training else nullcontext():
            extracted = fill_cache(extraction)
            with step("Encoding", quiet=True):
                fit_on = training.mask if training else ~(collection.in_split("test") | collection.in_split("val"))
                fitted = {feature.name: extraction.fit(feature, fit_on, job.seed) for feature in features}
                judge = training.familiarity(extraction, fitted) if training else None
                vectors = extraction.vectors(fitted.values(), judge)
            surfaces = training.search(fitted, vectors, run) if training else {}

        with step("Fitting and indexing"):
            parts = {name: feature.part for name, feature in fitted.items()}
            ensemble, known = training.fit(surfaces, run) if training else (None, {})
            splits = SplitRecord.of(collection.with_column("split", np.where(fit_on, "train", collection["split"])))
            pipeline = Pipeline(
                resolved, extraction.preprocessing, parts, fitted.__getitem__, ensemble, judge, lambda: splits
            )
            pipeline.index = make_index(pipeline, extraction, vectors, known)

        with step("Evaluating"):
            report = Report(job.name, f"A pipeline built on {job.data.path.name}. Run {run.id}.", notes=notes)
            rows, described = held_out_rows(collection)
            metrics = assess_pipeline(
                pipeline,
                report,
                collection.where(rows),
                vectors.take(np.flatnonzero(rows)),
                described,
                topics,
            )
            if training:
                report.sections.append(surfaces_section(surfaces, training.fold_count))
                metrics["cross_validation"] = training.scores
            report.sections += [data_section(collection), job_section(resolved)]
            place = record_results(run, metrics, report)
            model = register_model(run, job.name, pipeline.save, headline_tags("pipeline", metrics))
    return {**model, "report": place, "items": len(collection), "extracted": extracted, **metrics}


def _configure(kinds: dict[str, type[Feature]], collection: Collection, job: BuildJob) -> list[Feature]:
    """The job's features, without those whose part the collection lacks."""
    has = {"image": collection.has("image").any(), "text": any(collection.texts)}
    if not any(has[kind.part] for kind in kinds.values()):
        part = next(iter(kinds.values())).part
        raise DuoscopeError(f"{collection.source} has no {part} for {', '.join(kinds)} to read. Choose other features.")
    return [kind.configure(name, job) for name, kind in kinds.items() if has[kind.part]]
