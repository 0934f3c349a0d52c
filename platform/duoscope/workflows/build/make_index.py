"""Making the search index of a collection whose features have been extracted."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from duoscope.data.vectors import BOTH, Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.extraction import Extraction
from duoscope.features.thumbnail import THUMBNAILS
from duoscope.models.classifier import PipelineClassifier
from duoscope.search.index.index import Index
from duoscope.search.index.storage import index_column


def make_index(
    classifier: PipelineClassifier, extraction: Extraction, vectors: Vectors, known: Mapping[int, np.ndarray]
) -> Index:
    """The index of `extraction`'s collection.

    Args:
        known: By row, the (m,) class probabilities to store instead of the classifier's, such as out-of-fold ones.
    """
    collection = extraction.collection
    searchable = vectors.matrices.keys() & classifier.features.names(BOTH)
    if not searchable:
        names = ", ".join(classifier.features.parts)
        raise DuoscopeError(f"{collection.source} has nothing that the features {names} read.")
    columns = {
        name: index_column(classifier.features.get(name), matrix, lambda: collection.texts, vectors.has(name))
        for name, matrix in vectors.matrices.items()
        if name in searchable
    }
    probabilities = _probabilities(classifier, vectors, known)
    return Index.of(collection, columns, probabilities, vectors.novelty, partial(_thumbnails, extraction))


def _probabilities(classifier: PipelineClassifier, vectors: Vectors, known: Mapping[int, np.ndarray]) -> np.ndarray:
    """(n, m)"""
    probabilities = np.zeros((vectors.count, len(classifier.classes)))
    others = np.array([row for row in range(vectors.count) if row not in known], dtype=int)
    probabilities[others] = classifier.predict(vectors.take(others)).probabilities
    for row, values in known.items():
        probabilities[row] = values
    return probabilities


def _thumbnails(extraction: Extraction, rows: slice) -> list[bytes | None]:
    """A JPEG for each of the rows that has an image."""
    present = extraction.present(THUMBNAILS)[rows]
    jpegs = np.full(len(present), None, object)
    if present.any():
        jpegs[present] = extraction.extracted(THUMBNAILS, rows.start + np.flatnonzero(present))
    return jpegs.tolist()
