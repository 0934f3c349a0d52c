"""`index`: a pipeline's classifiers over another collection."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from duoscope.cluster.extract import fill_cache
from duoscope.data.collection import Collection
from duoscope.data.reading import load_collection
from duoscope.data.splits import identities
from duoscope.data.vectors import Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.extraction import Extraction
from duoscope.features.thumbnail import THUMBNAILS
from duoscope.models.pipeline import Pipeline
from duoscope.progress import step
from duoscope.schema.job import Job
from duoscope.search.index import Index
from duoscope.workflows.models import load_pipeline
from duoscope.workflows.recording import register_model, start_run


def index(model: str | Path, job: Job) -> dict[str, Any]:
    pipeline, collection = load_pipeline(model), load_collection(job.data)
    described = job.model_dump(mode="json") | {"classifier": pipeline.name}
    with start_run(job.name, "index", described, collection).active() as run:
        extraction = Extraction(collection, [*pipeline.features(), THUMBNAILS], pipeline.preprocessing)
        extracted = fill_cache(extraction)
        with step("Indexing"):
            vectors = extraction.vectors(pipeline.features(), pipeline.judge)
            pipeline.index = make_index(pipeline, extraction, vectors, _already_predicted(pipeline.index, collection))
            version = register_model(run, job.name, pipeline.save, {"kind": "pipeline"})
    return {**version, "items": len(collection), "extracted": extracted}


def _already_predicted(old: Index, collection: Collection) -> dict[int, np.ndarray]:
    """Items that `old` holds keep their probabilities, which for training rows are out of fold."""

    def contents(items: Collection) -> list[tuple[str, str]]:
        return [(keys[-1], text) for keys, text in zip(identities(items), items.texts, strict=True)]

    rows = {content: row for row, content in enumerate(contents(old.items))}
    return {row: old.probabilities[rows[key]] for row, key in enumerate(contents(collection)) if key in rows}


def make_index(pipeline: Pipeline, extraction: Extraction, vectors: Vectors, known: Mapping[int, np.ndarray]) -> Index:
    """The index of `extraction`'s collection. The rows in `known` take their probabilities from there."""
    collection = extraction.collection
    if not vectors.matrices:
        raise DuoscopeError(f"{collection.source} has nothing that the features {', '.join(pipeline.parts)} read.")
    probabilities = np.zeros((len(collection), len(pipeline.classes)))
    others = np.array([row for row in range(len(collection)) if row not in known], dtype=int)
    probabilities[others] = pipeline.predict_vectors(vectors.take(others)).probabilities
    for row, values in known.items():
        probabilities[row] = values

    searchable, features = vectors.only(vectors.matrices), {}
    for name in vectors.matrices:
        features[name] = feature = pipeline.feature(name)
        if feature.part == "text":
            extracted = extraction.extracted(feature, np.flatnonzero(vectors.has(name)))
            features[name] = feature.for_index(extracted)
            searchable.add(name, features[name].encode(extracted), vectors.has(name))

    thumbnails = np.full(len(collection), None, dtype=object)
    if len(rows := np.flatnonzero(extraction.present(THUMBNAILS))):
        thumbnails[rows] = extraction.extracted(THUMBNAILS, rows)
    return Index.of(collection, features, searchable, probabilities, thumbnails.tolist())
