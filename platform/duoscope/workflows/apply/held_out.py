"""Measuring a model on held-out rows and topics, for the reports of `build`, `train` and `evaluate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from duoscope.cluster.executors.extract import extract_all
from duoscope.config.search import DEFAULT_FUSION
from duoscope.data.collection import Collection
from duoscope.data.topics import Judgments, Topic
from duoscope.data.vectors import Vectors
from duoscope.evaluation.classification import score_predictions
from duoscope.evaluation.combiners import compare_classifiers
from duoscope.evaluation.report.common_sections import add_classification
from duoscope.evaluation.report.document import Report
from duoscope.evaluation.report.pipeline_sections import add_classifiers, add_retrieval
from duoscope.evaluation.retrieval import ask_topics, class_topics, compare_systems
from duoscope.models.base import Model
from duoscope.models.pipeline import Pipeline

if TYPE_CHECKING:
    from duoscope.models.network import Network


def held_out_rows(collection: Collection) -> tuple[np.ndarray, str]:
    """(n,) the labelled test rows, or val rows if there are no test rows; and which of the two they are."""
    split = "test" if (collection.in_split("test") & collection.has("label")).any() else "val"
    return collection.in_split(split) & collection.has("label"), f"{split} rows"


def unseen_rows(model: Model, collection: Collection, *, kept: bool = False) -> tuple[np.ndarray, str, int]:
    """(n,) the rows to evaluate on, what to call them, and how many were left out as fitted on.

    None is left out of a leaking split that the user chose to have `kept`.
    """
    rows, described = held_out_rows(collection) if collection.has("split").any() else (collection.has("label"), "rows")
    seen = np.isin(np.array(model.splits.lookup(collection), object), model.fitted_splits)
    seen &= not kept
    return rows & ~seen, described, int((rows & seen).sum())


def assess_network(
    model: "Network", report: Report, items: Collection, described: str, by: Sequence[str] = ()
) -> dict[str, Any]:
    """Measure the network on held-out `items`, adding what it finds to `report`."""
    from duoscope.evaluation.report.network_sections import latent_section, picture_sections

    extracted = extract_all(model.feature, items, model.preprocessing)
    predictions = model.predict_extracted(extracted)
    classification = score_predictions(items, predictions, model.classes, by)
    add_classification(report, classification, described)
    report.sections += [*picture_sections(model, items, predictions), latent_section(model, items, extracted)]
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
) -> dict[str, Any]:
    """Measure the pipeline on held-out `items` and on `topics`, adding what it finds to `report`."""
    classification = retrieval = None
    if pipeline.ensemble:
        if len(items):
            classification = score_predictions(items, pipeline.predict_vectors(vectors), pipeline.classes, by)
            classification |= compare_classifiers(pipeline.ensemble, vectors, items.targets(pipeline.classes))
            add_classification(report, classification, described)
        add_classifiers(report, pipeline.ensemble, classification)
    if topics:
        retrieval = compare_systems(pipeline, ask_topics(pipeline, topics[0]), topics[1], fusion)
    elif classification and (made := class_topics(pipeline, items, vectors))[0]:
        retrieval = compare_systems(pipeline, *made, fusion)
    if retrieval:
        retrieval["judgments"] = "given" if topics else "same class"
        add_retrieval(report, retrieval)
    return {"classification": classification, "retrieval": retrieval}
