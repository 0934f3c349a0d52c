"""The retrieval paper's fusion: a weighted sum of the features' similarities (Eq. 6)."""

from collections.abc import Mapping

import numpy as np

from duoscope.search.evidence import Evidence
from duoscope.search.index.postings import Postings
from duoscope.search.ranking.top_k import Fused, Share

#: (n,) normalised similarities, and (n,) which items match at all.
Similarity = tuple[np.ndarray, np.ndarray]


def similarity(evidence: Evidence, name: str) -> Similarity:
    """Each item's mean similarity to the query's examples. An item that lacks the part gets 0."""
    column = evidence.index.columns[name]
    if isinstance(column, Postings):
        return evidence.keywords(name, column.cosine)
    text = evidence.crossing(name)
    if evidence.has(name) or text is None:
        vectors, weights = evidence.examples(name)
        scores = column.similarities(vectors, weights)
    else:  # a joint encoder, and no example image
        scores = column.similarities(text, np.ones(1, np.float32))
    return rescale(scores, column.present), evidence.matches(name)


def rescale(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Put the best score at 1, and the upper quartile at 0.

    The features' scales differ, and the paper names no normalisation. The quartile, unlike the minimum, does
    not hang on one outlier. Keywords are not rescaled so: their 0 means no word in common.
    """
    known = scores[present]
    if len(known):
        best = known.max()
        # Where a quarter of the items share the best score, the minimum must serve.
        for floor in (np.quantile(known, 0.75), known.min()):
            if floor < best:
                return np.where(present, (scores - floor) / (best - floor), 0)
    return np.zeros_like(scores)


def weighted_sum(similarities: Mapping[str, Similarity], weights: dict[str, float]) -> Fused:
    """Eq. 6, over the features that have `weights`. An item matches if it does by any of them."""
    shares: dict[str, Share] = {}
    matches = []
    for name, weight in weights.items():
        scores, matching = similarities[name]
        shares[name] = weight * scores
        matches.append(matching)
    return Fused(weights, shares, np.logical_or.reduce(matches))
