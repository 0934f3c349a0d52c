"""`evaluate`: a model's metrics and report, on rows that it was not fitted on."""

from pathlib import Path
from typing import Any

import numpy as np

from duoscope.cluster.executors.extract import fill_cache
from duoscope.config.jobs.base import DataSettings
from duoscope.config.jobs.evaluate import Evaluation
from duoscope.data.collection import Collection
from duoscope.data.load import load_collection
from duoscope.data.splits import resolve_leaks
from duoscope.errors import DuoscopeError
from duoscope.evaluation.report.document import Report
from duoscope.evaluation.retrieval import read_judged_topics
from duoscope.features.extraction import Extraction
from duoscope.host.progress import notice, step
from duoscope.host.workspace import job_lock
from duoscope.models.base import Model
from duoscope.models.pipeline import Pipeline
from duoscope.workflows.apply.held_out import assess_network, assess_pipeline, unseen_rows
from duoscope.workflows.recording import record_results, start_run
from duoscope.workflows.registry.resolve import load


@job_lock()
def evaluate(reference: str | Path, settings: Evaluation) -> dict[str, Any]:
    model = load(reference, settings.threshold)
    return _evaluate_pipeline(model, settings) if isinstance(model, Pipeline) else _evaluate_network(model, settings)


def _evaluate_network(model: Any, settings: Evaluation) -> dict[str, Any]:
    if settings.topics:
        raise DuoscopeError(f"{model.name} is a network, which has no index to search for topics.")
    collection = load_collection(data := settings.data or DataSettings.parse(model.job["data"]))
    collection = collection.where(collection.has("image"))
    if not settings.data:
        collection = resolve_leaks(collection, data)[0]
        collection = collection.with_column("split", model.splits.lookup(collection))
    rows, described, left_out = unseen_rows(model, collection)
    require_rows(model, collection, rows, left_out)
    with step("Evaluating"):
        report = start_report(model, collection, left_out)
        metrics = assess_network(model, report, collection.where(rows), described, settings.by)
    return record_evaluation(model, settings, collection, metrics | {"left_out": left_out}, report)


def _evaluate_pipeline(pipeline: Pipeline, settings: Evaluation) -> dict[str, Any]:
    topics = read_judged_topics(settings, pipeline.index.items)
    collection = load_collection(settings.data) if settings.data else pipeline.index.items
    rows, described, left_out = unseen_rows(pipeline, collection)
    if not topics or settings.data:
        require_rows(pipeline, collection, rows, left_out)

    items = collection.where(rows)
    if settings.data:
        extraction = Extraction(items, pipeline.features(), pipeline.preprocessing)
        fill_cache(extraction)
        vectors = extraction.vectors(pipeline.features(), pipeline.ood_detector)
    else:
        vectors = pipeline.indexed_vectors(np.flatnonzero(rows))

    with step("Evaluating"):
        report = start_report(pipeline, collection, left_out)
        metrics = assess_pipeline(pipeline, report, items, vectors, described, topics, settings.fusion, settings.by)
    return record_evaluation(pipeline, settings, collection, metrics | {"left_out": left_out}, report)


def require_rows(model: Model, collection: Collection, rows: np.ndarray, left_out: int) -> None:
    model.require_classifier()
    if not rows.any():
        reason = f"{model.name} was fitted on the images or groups of all {left_out:,}" if left_out else "it has none"
        raise DuoscopeError(f"Evaluation needs labelled test rows from {collection.source}, but {reason}.")
    if (collection.where(rows).targets(model.classes) < 0).all():
        raise DuoscopeError(f"No label in {collection.source} is one of the model's: {', '.join(model.classes)}.")


def start_report(model: Model, collection: Collection, left_out: int) -> Report:
    report = Report(model.name, f"Evaluated on {Path(collection.source).name}.")
    if left_out:
        report.notes.append(f"{left_out:,} rows were left out: the model was fitted on their image or group.")
        notice(f"{report.notes[-1]} If another site's groups only share their names, give --set data.site=NAME.")
    return report


def record_evaluation(
    model: Model, settings: Evaluation, collection: Collection, metrics: dict[str, Any], report: Report
) -> dict[str, Any]:
    described = settings.model_dump(mode="json") | {"model": model.name}
    with start_run(model.family, "evaluate", described, collection).active() as run:
        return {
            "model": model.name,
            "run_id": run.id,
            "report": record_results(run, metrics, report),
            **metrics,
        }
