"""The default fusion: keywords first, and among equally good matches, the right class and the most alike image."""

from functools import partial, reduce
from operator import iadd

import numpy as np

from duoscope.config.search import BlendSettings
from duoscope.search.evidence import Evidence
from duoscope.search.filters import CLASS
from duoscope.search.index.column import Column
from duoscope.search.index.postings import Postings
from duoscope.search.ranking.class_terms import named_classes
from duoscope.search.ranking.top_k import Dot, Fused, Share, normalised

#: A less probable class of the query costs a pass over the index, and moves no hit.
_LEAST_PROBABILITY = 0.01
#: A text's best images are about this many standard deviations above the rest.
_CROSSING_SPREAD = 4


def blend(evidence: Evidence, classes: list[str], seen: np.ndarray | None, settings: BlendSettings) -> Fused:
    """`seen` (m,) is what the query's images and the feedback say of its class. A class that its text names wins."""
    index = evidence.index
    named, keywords, nothing_else = named_classes(evidence.text, classes)
    wanted = seen if named is None else named

    # Images speak against what was disliked even where the query has none.
    names = [name for name in index.columns if name in evidence.names or evidence.has_examples(name)]
    images = [name for name in names if evidence.feature(name).part == "image" and evidence.has_examples(name)]
    alike = dict.fromkeys(names, 0.0)
    for name in names:
        if isinstance(index.columns[name], Postings):
            alike[name] = 1.0
        elif evidence.has_examples(name):
            alike[name] = settings.image / len(images) if name in images else settings.meaning
    sizes = {name: size + settings.depiction * (evidence.crossing(name) is not None) for name, size in alike.items()}
    if wanted is not None and settings.classes:
        # The best match of a long text stands out less, and a class that was not asked for must not drown it.
        sizes[CLASS] = settings.classes / (1 if named is not None else evidence.words**0.5)
    weights, total = normalised(sizes), sum(sizes.values())

    shares: dict[str, Share] = {}
    matches = np.zeros(len(index), bool)
    for name in names:
        if isinstance(column := index.columns[name], Postings):
            scores, found = evidence.keywords(name, partial(column.bm25, settings=settings), keywords)
            shares[name] = np.multiply(scores, np.float32(weights[name]), out=scores)
        else:
            shares[name] = _likeness(evidence, name, column, alike[name] / total, settings.depiction / total)
            found = evidence.matches(name)
        matches |= found
    if wanted is not None and CLASS in weights:
        likely = np.flatnonzero(np.abs(wanted) >= min(_LEAST_PROBABILITY, np.abs(wanted).max()))
        terms = (index.by_class[number] * np.float32(weights[CLASS] * wanted[number]) for number in likely)
        shares[CLASS] = reduce(iadd, terms)
    if named is not None and nothing_else:
        matches |= np.isin(index.predicted, np.flatnonzero(named))
    return Fused(weights, shares, matches, wanted)


def _likeness(evidence: Evidence, name: str, column: Column, weight: float, crossing_weight: float) -> Share:
    """Similarities, scaled so that an example has 1 with itself, and 0 with the collection's usual item."""
    feature, queries, factors, usual = evidence.feature(name), [], [], []
    if not len(column.anchors):
        return np.zeros(len(column.present), np.float32)
    if evidence.has_examples(name):
        vectors, weights = evidence.examples(name)
        means = feature.scorer(column.usual)(vectors).mean(axis=1)
        spans = feature.scorer(vectors)(vectors).diagonal() - means
        queries, factors, usual = [vectors], [weight * weights / np.where(spans > 1e-6, spans, np.inf)], [means]
    if (text := evidence.crossing(name)) is not None:
        scores = text @ column.anchors.T
        spread = _CROSSING_SPREAD * max(scores.std(), 0.01)
        queries, factors, usual = [*queries, text], [*factors, [crossing_weight / spread]], [*usual, [scores.mean()]]
    vectors, scales = np.concatenate(queries), np.concatenate(factors).astype(np.float32)
    offset = -float(scales @ np.concatenate(usual))
    if feature.by_dot_product:
        return Dot(column, scales @ vectors, offset)
    return np.where(column.present, column.similarities(vectors, scales) + np.float32(offset), 0)
