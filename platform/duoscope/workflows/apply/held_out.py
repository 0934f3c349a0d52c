"""Measuring a model on held-out rows and topics, for the reports of `build`, `train` and `evaluate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from duoscope.cluster.executors.extract import fill_cache
from duoscope.config.search import DEFAULT_FUSION
from duoscope.data.collection import Collection
from duoscope.data.privacy.findings import shareable_breakdowns
from duoscope.data.topics import Judgments, Topic
from duoscope.data.vectors import Vectors
from duoscope.evaluation.classification import score_predictions
from duoscope.evaluation.combiners import ClassifierComparison
from duoscope.evaluation.labels import describe_unknown_labels
from duoscope.evaluation.report.common_sections import add_classification, subgroup_section
from duoscope.evaluation.report.document import Report
from duoscope.evaluation.report.pipeline_sections import add_classifiers, add_retrieval
from duoscope.evaluation.retrieval import ask_topics, class_topics, compare_systems
from duoscope.host.progress import notice
from duoscope.models.base import Model
from duoscope.models.pipeline import Pipeline
from duoscope.models.predictions import Predictions
from duoscope.results.metrics import ClassificationMetrics, HeldOutMetrics, RetrievalMetrics
from duoscope.workflows.apply.by_volume import by_volume

if TYPE_CHECKING:
    from duoscope.models.network import Network

_VOLUMES_NOTE = (
    "A volume that is labelled as a whole is scored once, by its own answer. The pictures and the tables of SVMs go "
    "frame by frame, so there a healthy frame of a diseased volume looks like a mistake."
)


class UnseenRows(NamedTuple):
    """The rows of a collection on which a model can fairly be measured."""

    #: (n,)
    mask: np.ndarray
    #: What to call them: "test rows", "val rows" or "rows".
    described: str
    #: How many more there would be, had the model not been fitted on their image or group.
    left_out: int


def unseen_rows(model: Model, collection: Collection, *, kept: bool = False) -> UnseenRows:
    """The labelled held-out rows of `collection`, less those that `model` was fitted on.

    Args:
        kept: The user chose to keep a split that leaks, so no row is left out.
    """
    held_out, described = _held_out_rows(collection)
    if kept:
        return UnseenRows(held_out, described, left_out=0)
    seen = np.isin(np.array(model.splits.lookup(collection), object), model.fitted_splits)
    return UnseenRows(held_out & ~seen, described, left_out=int((held_out & seen).sum()))


def _held_out_rows(collection: Collection) -> tuple[np.ndarray, str]:
    """The labelled test rows; failing those, the val rows; or in a collection without splits, every labelled row."""
    labelled = collection.has("label")
    if not collection.has("split").any():
        return labelled, "rows"
    split = "test" if (collection.in_split("test") & labelled).any() else "val"
    return collection.in_split(split) & labelled, f"{split} rows"


def assess_network(
    model: "Network", report: Report, items: Collection, described: str, by: Sequence[str] = ()
) -> HeldOutMetrics:
    """Measure the network on held-out `items`, each of which has an image, and add what it finds to `report`."""
    from duoscope.evaluation.report.network_sections import latent_section, picture_sections

    extraction = model.extraction(items)
    fill_cache(extraction)
    predictions = model.predict_extraction(extraction)
    classification = _assess_predictions(model, report, items, predictions, described, by)
    report.sections += picture_sections(model, items, predictions)
    report.sections.append(latent_section(model, items, extraction.extracted(model.feature, np.arange(len(items)))))
    return {"classification": classification, "retrieval": None}


def assess_pipeline(
    pipeline: Pipeline,
    report: Report,
    items: Collection,
    vectors: Vectors,
    described: str,
    topics: tuple[list[Topic], Judgments] | None,
    fusion: str = DEFAULT_FUSION,
    by: Sequence[str] = (),
) -> HeldOutMetrics:
    """Measure the pipeline on held-out `items` with their `vectors`, and on `topics`, and add that to `report`."""
    classification = None
    if pipeline.ensemble and len(items):
        predictions = pipeline.predict_vectors(vectors)
        classification = _assess_predictions(pipeline, report, items, predictions, described, by)
        comparison = ClassifierComparison(pipeline.ensemble, pipeline.task, vectors, pipeline.task.targets(items))
        classification["svms"] = comparison.svms()
        classification["combiners"] = comparison.combiners()
    if pipeline.ensemble:
        add_classifiers(report, pipeline.ensemble, classification)

    retrieval = None
    if topics:
        given_topics, judgments = topics
        retrieval = compare_systems(pipeline, ask_topics(pipeline, given_topics), judgments, fusion, "given")
    elif classification:
        retrieval = _same_class_retrieval(pipeline, items, vectors, fusion)
    if retrieval:
        add_retrieval(report, retrieval)
    return {"classification": classification, "retrieval": retrieval}


def _assess_predictions(
    model: Model, report: Report, items: Collection, predictions: Predictions, described: str, by: Sequence[str]
) -> ClassificationMetrics:
    frame_count = len(items)
    items, predictions = by_volume(model, items, predictions)
    if len(items) < frame_count:
        described = described.replace("rows", "volumes and images")
        report.notes.append(_VOLUMES_NOTE)
    metrics = score_predictions(items, predictions, model.task, by)
    if metrics["unknown_labels"]:
        note = describe_unknown_labels(metrics, described)
        report.notes.append(note)
        notice(note)
    add_classification(report, metrics, described)
    for column, subgroups in shareable_breakdowns(metrics["by"], items).items():
        report.sections.append(subgroup_section(column, subgroups))
    return metrics


def _same_class_retrieval(
    pipeline: Pipeline, items: Collection, vectors: Vectors, fusion: str
) -> RetrievalMetrics | None:
    if not len(pipeline.index):
        return None
    topics, judgments = class_topics(pipeline, items, vectors)
    return compare_systems(pipeline, topics, judgments, fusion, "same class") if topics else None
