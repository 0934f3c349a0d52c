"""The paper's fusion: a weighted sum of the features' similarities (Eq. 6)."""

from collections.abc import Mapping

import numpy as np

from duoscope.search.evidence import Evidence
from duoscope.search.index.postings import Postings
from duoscope.search.ranking.top_k import Fused

#: (n,) normalised similarities, and (n,) which items match at all.
Similarity = tuple[np.ndarray, np.ndarray]


def similarity(evidence: Evidence, name: str) -> Similarity:
    """Each item's mean similarity to the query's examples. An item that lacks the part gets 0."""
    column = evidence.index.columns[name]
    if isinstance(column, Postings):
        return evidence.keywords(name, column.cosine)
    text = evidence.crossing(name)
    examples = evidence.examples(name) if evidence.has(name) or text is None else (text, np.ones(1, np.float32))
    return rescale(column.similarities(*examples), column.present), evidence.matches(name)


def rescale(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Put the best score at 1, and the upper quartile at 0.

    The features' scales differ, and the paper names no normalisation. The quartile, unlike the minimum, does
    not hang on one outlier. Keywords are not rescaled so: their 0 means no word in common.
    """
    known = scores[present]
    floors = (np.quantile(known, 0.75), known.min()) if len(known) else ()
    floor = next((floor for floor in floors if floor < known.max()), None)
    return np.zeros_like(scores) if floor is None else np.where(present, (scores - floor) / (known.max() - floor), 0)


def weighted_sum(similarities: Mapping[str, Similarity], weights: dict[str, float]) -> Fused:
    matches = np.logical_or.reduce([similarities[name][1] for name in weights])
    return Fused(weights, {name: weight * similarities[name][0] for name, weight in weights.items()}, matches)
