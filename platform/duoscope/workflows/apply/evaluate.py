"""`evaluate`: a model's metrics and report, on rows that it was not fitted on."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from duoscope.cluster.executors.extract import fill_cache
from duoscope.config.jobs.base import DataSettings
from duoscope.config.jobs.evaluate import Evaluation
from duoscope.data.collection import Collection
from duoscope.data.load import load_collection
from duoscope.data.privacy.catalogue import record_catalogue, with_sources
from duoscope.data.privacy.paths import public_name, restore_paths
from duoscope.data.splits import resolve_leaks
from duoscope.data.topics import Judgments, Topic
from duoscope.errors import DuoscopeError
from duoscope.evaluation.classification import require_columns
from duoscope.evaluation.labels import map_labels, require_matched_labels, require_same_kind, unknown_labels
from duoscope.evaluation.report.document import Report
from duoscope.evaluation.retrieval import read_judged_topics
from duoscope.host.progress import notice, step
from duoscope.host.workspace import job_lock
from duoscope.models.base import Model
from duoscope.models.pipeline import Pipeline
from duoscope.results.metrics import EvaluateResult, HeldOutMetrics
from duoscope.workflows.apply.held_out import UnseenRows, assess_network, assess_pipeline, unseen_rows
from duoscope.workflows.recording import record_results, start_run
from duoscope.workflows.registry.resolve import load

if TYPE_CHECKING:
    from duoscope.models.network import Network


@job_lock()
def evaluate(reference: str | Path, settings: Evaluation) -> EvaluateResult:
    """Measure a model on the data and topics of `settings`, and record that as a run."""
    model = load(reference, settings.threshold)
    topics = read_judged_topics(settings, model.require_index().items) if settings.topics else None
    collection = map_labels(_read_rows(model, settings.data), model.classes, settings)
    unseen = unseen_rows(model, collection)
    if settings.data or not topics:
        _require_rows(model, collection, unseen)
    _check_labels_and_columns(model, collection.where(unseen.mask), settings)
    record_catalogue(model.family, collection)  # so that `purge` finds what is cached from here on

    report = _start_report(model, collection, unseen)
    if model.has_index:
        metrics = _measure_pipeline(cast(Pipeline, model), report, collection, unseen, topics, settings)
    else:
        metrics = _measure_network(cast("Network", model), report, collection, unseen, settings)

    job = settings.model_dump(mode="json") | {"model": model.name}
    with start_run(model.family, "evaluate", job, collection).active() as run:
        place = record_results(run, {**metrics, "left_out": unseen.left_out}, report, collection)
    return {
        "model": model.name,
        "run_id": run.id,
        "report": place,
        **metrics,
        "left_out": unseen.left_out,
        "notes": report.notes,
    }


def _read_rows(model: Model, data: DataSettings | None) -> Collection:
    """The given data, or else the model's own, in the splits that it had for the model."""
    if data:
        given = load_collection(model.task.reading(data))
        require_same_kind(given, model.task)
        return given if model.has_index else _with_images(given)
    if model.has_index:
        return with_sources(model.require_index().items).with_task(model.task.name)
    own_data = DataSettings.parse(restore_paths(model.job["data"]))
    collection, _ = resolve_leaks(_with_images(load_collection(own_data)), own_data)
    return collection.with_column("split", model.splits.lookup(collection))


def _with_images(collection: Collection) -> Collection:
    """A network reads nothing else."""
    return collection.where(collection.has("image"))


def _require_rows(model: Model, collection: Collection, unseen: UnseenRows) -> None:
    model.require_classifier()
    if unseen.mask.any():
        return
    reason = "it has none"
    if unseen.left_out:
        reason = f"{model.name} was fitted on the images or groups of all {unseen.left_out:,}"
    raise DuoscopeError(f"Evaluation needs labelled test rows from {collection.source}, but {reason}.")


def _check_labels_and_columns(model: Model, rows: Collection, settings: Evaluation) -> None:
    if not model.classes or not len(rows):  # only topics are measured
        return
    declared_unknown = list(settings.unknown)
    if not settings.data:
        # A class that only the model's own held-out rows had is no other name for one that it learned.
        own = np.array([split is not None for split in model.splits.lookup(rows)], bool)
        declared_unknown += unknown_labels(rows.where(own), model.classes)
    require_matched_labels(rows, model.classes, declared_unknown)
    advice = "" if settings.data else "A column that identifies a person is not in the model: give the data."
    require_columns(rows, settings.by, advice)


def _start_report(model: Model, collection: Collection, unseen: UnseenRows) -> Report:
    report = Report(public_name(model.name), f"Evaluated on {Path(collection.source).name}.")
    report.notes += model.splits.cautions(collection)
    if unseen.left_out:
        note = f"{unseen.left_out:,} rows were left out: the model was fitted on their image or group."
        report.notes.append(note)
        notice(f"{note} If another site's groups only share their names, give --set data.site=NAME.")
    return report


def _measure_pipeline(
    pipeline: Pipeline,
    report: Report,
    collection: Collection,
    unseen: UnseenRows,
    topics: tuple[list[Topic], Judgments] | None,
    settings: Evaluation,
) -> HeldOutMetrics:
    items = collection.where(unseen.mask)
    if settings.data:
        extraction = pipeline.extraction(items)
        fill_cache(extraction)
        vectors = pipeline.classifier.encode_extraction(extraction)
    else:
        vectors = pipeline.indexed_vectors(np.flatnonzero(unseen.mask))
    with step("Evaluating"):
        return assess_pipeline(pipeline, report, items, vectors, unseen.described, topics, settings.fusion, settings.by)


def _measure_network(
    network: "Network", report: Report, collection: Collection, unseen: UnseenRows, settings: Evaluation
) -> HeldOutMetrics:
    with step("Evaluating"):
        return assess_network(network, report, collection.where(unseen.mask), unseen.described, settings.by)
