"""The default fusion: keywords first, and among equally good matches, the right class and the most alike image."""

from functools import partial, reduce
from operator import iadd

import numpy as np

from duoscope.config.search import BlendSettings
from duoscope.search.evidence import Evidence
from duoscope.search.filters import CLASS
from duoscope.search.index.column import Column
from duoscope.search.index.index import Index
from duoscope.search.index.postings import Postings
from duoscope.search.item_classes import ItemClasses
from duoscope.search.ranking.class_terms import named_classes
from duoscope.search.ranking.top_k import Dot, Fused, Share, normalised

#: A less probable class of the query costs a pass over the index, and moves no hit.
_LEAST_PROBABILITY = 0.01
#: A text's best images are about this many standard deviations above the rest.
_CROSSING_SPREAD = 4


def blend(evidence: Evidence, classes: ItemClasses, seen: np.ndarray | None, settings: BlendSettings) -> Fused:
    """Score every item by a share for each feature, and one for being of the wanted class.

    Args:
        seen: (m,) what the query's images and the feedback say of its class. A class that its text names wins.
    """
    index = evidence.index
    named, keywords, only_names_classes = named_classes(evidence.text, classes.task.classes)
    wanted = seen if named is None else named

    likeness = _likeness_weights(evidence, settings)
    raw_weights = dict(likeness)
    for name in likeness:
        if evidence.crossing(name) is not None:
            raw_weights[name] += settings.depiction
    if wanted is not None and settings.classes:
        # The best match of a long text stands out less, and a class that was not asked for must not drown it.
        raw_weights[CLASS] = settings.classes / (1 if named is not None else evidence.words**0.5)
    weights = normalised(raw_weights)
    total = sum(raw_weights.values())

    shares: dict[str, Share] = {}
    matches = np.zeros(len(index), bool)
    for name in likeness:
        column = index.columns[name]
        if isinstance(column, Postings):
            scores, matching = evidence.keywords(name, partial(column.bm25, settings=settings), keywords)
            scores *= np.float32(weights[name])
            shares[name] = scores
        else:
            shares[name] = _vector_share(evidence, name, column, likeness[name] / total, settings.depiction / total)
            matching = evidence.matches(name)
        matches |= matching
    if wanted is not None and CLASS in weights:
        shares[CLASS] = _class_share(index, wanted, weights[CLASS])
    if named is not None and only_names_classes:
        matches |= classes.predicted_as_any(np.flatnonzero(named))
    return Fused(weights, shares, matches, wanted)


def _likeness_weights(evidence: Evidence, settings: BlendSettings) -> dict[str, float]:
    """For each column that takes part, how much likeness to the query counts, beside 1 for keywords."""
    columns = evidence.index.columns
    # Images speak against what was disliked even where the query has none.
    names = [name for name in columns if name in evidence.names or evidence.has_examples(name)]
    images = [name for name in names if evidence.feature(name).part == "image" and evidence.has_examples(name)]
    weights = {}
    for name in names:
        if isinstance(columns[name], Postings):
            weights[name] = 1.0
        elif name in images:
            weights[name] = settings.image / len(images)
        elif evidence.has_examples(name):
            weights[name] = settings.meaning
        else:  # a joint encoder, which has only the typed text to go by
            weights[name] = 0.0
    return weights


def _class_share(index: Index, wanted: np.ndarray, weight: float) -> np.ndarray:
    """(n,) each item's probabilities of the classes, weighed by how much each is `wanted` (m,)."""
    strengths = np.abs(wanted)
    likely = np.flatnonzero(strengths >= min(_LEAST_PROBABILITY, strengths.max()))
    terms = (index.by_class[number] * np.float32(weight * wanted[number]) for number in likely)
    return reduce(iadd, terms)  # in place, since each term is as long as the index


def _vector_share(evidence: Evidence, name: str, column: Column, weight: float, crossing_weight: float) -> Share:
    """Similarities, scaled so that an example has 1 with itself, and 0 with the collection's usual item.

    Args:
        weight: That of the likeness to the examples.
        crossing_weight: That of the likeness to the typed text, for a joint encoder.
    """
    if not len(column.anchors):
        return np.zeros(len(column.present), np.float32)
    feature = evidence.feature(name)
    # For each query vector: what its similarities are multiplied by, and its similarity to the usual item.
    queries = []
    factors = []
    usual = []
    if evidence.has_examples(name):
        examples, example_weights = evidence.examples(name)
        means = feature.scorer(column.usual)(examples).mean(axis=1)
        spans = feature.scorer(examples)(examples).diagonal() - means
        queries.append(examples)
        factors.append(weight * example_weights / np.where(spans > 1e-6, spans, np.inf))
        usual.append(means)
    text = evidence.crossing(name)
    if text is not None:
        scores = text @ column.anchors.T
        spread = _CROSSING_SPREAD * max(scores.std(), 0.01)
        queries.append(text)
        factors.append(np.array([crossing_weight / spread]))
        usual.append(np.array([scores.mean()]))

    vectors = np.concatenate(queries)
    scales = np.concatenate(factors).astype(np.float32)
    offset = -float(scales @ np.concatenate(usual))
    if feature.by_dot_product:
        return Dot(column, scales @ vectors, offset)
    return np.where(column.present, column.similarities(vectors, scales) + np.float32(offset), 0)
