"""What a query has to go by: its own text and images, and the items that the user liked and disliked."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from duoscope.data.vectors import Vectors
from duoscope.features.base import Feature
from duoscope.search.index.column import Column
from duoscope.search.index.index import Index
from duoscope.search.index.postings import Postings
from duoscope.search.ranking.top_k import Dot

#: Rocchio's usual weights, beside 1 for the query itself.
LIKED = 0.75
DISLIKED = -0.25


@dataclass
class Source:
    """`vectors` has a row for each example image or item, or one row for a text alone."""

    vectors: Vectors
    texts: list[str]
    weight: float = 1.0
    #: Its rows, if it is made of indexed items.
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))


@dataclass
class Evidence:
    """The first of `sources` is the query itself."""

    index: Index
    feature: Callable[[str], Feature]
    sources: Sequence[Source]
    #: The features that can set a text beside an image.
    joint: Sequence[str] = ()

    @cached_property
    def text(self) -> str:
        """What the user typed. An item's caption is not that."""
        return "" if len(self.sources[0].rows) else self.sources[0].texts[0]

    @cached_property
    def names(self) -> list[str]:
        """The columns that it can search: those that a positive source has something for."""
        return [name for name in self.index.columns if self.has(name) or self.crossing(name) is not None]

    @cached_property
    def words(self) -> int:
        """How many different stems the query itself has; at least 1."""
        most = 1
        for name in self.names:
            if isinstance(self.index.columns[name], Postings):
                [stems] = self.feature(name).extract(self.sources[0].texts[:1])
                most = max(most, len(stems))
        return most

    def has(self, name: str) -> bool:
        """Whether a source that is not disliked has something for this column."""
        wanted = [source for source in self.sources if source.weight > 0]
        if isinstance(self.index.columns[name], Postings):
            return any(any(source.texts) for source in wanted)
        return any(source.vectors.has(name).any() for source in wanted)

    def has_examples(self, name: str) -> bool:
        """Whether any source, a disliked one included, has vectors for a column of vectors."""
        is_vectors = isinstance(self.index.columns[name], Column)
        return is_vectors and any(source.vectors.has(name).any() for source in self.sources)

    def matches(self, name: str) -> np.ndarray:
        """(n,) by a column of vectors. Any image is somewhat like any other, but a sentence must come close enough."""
        if name not in self.names:
            return np.zeros(len(self.index), bool)
        column = self.index.columns[name]
        least = self.feature(name).least_match
        if least is None or not isinstance(column, Column):
            return column.present
        vectors, weights = self.examples(name)
        return Dot(column, weights.clip(0) @ vectors, -least).positive()

    def crossing(self, name: str) -> np.ndarray | None:
        """(1, d) the typed text as a joint encoder's vector, to set beside the items' images."""
        return self._crossings.get(name)

    @cached_property
    def _crossings(self) -> dict[str, np.ndarray]:
        if not self.text:
            return {}
        return {name: self.feature(name).encode_text([self.text]) for name in self.joint}

    def examples(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """(q, d) the sources' vectors, and (q,) their weights, of which the positive ones add up to 1 at most."""
        sources = [source for source in self.sources if source.vectors.has(name).any()]
        total = _wanted_weight(sources) or 1
        vectors = []
        weights = []
        for source in sources:
            own = source.vectors.matrices[name][source.vectors.has(name)]
            vectors.append(own)
            weights.append(np.full(len(own), source.weight / total / len(own), np.float32))
        return np.concatenate(vectors), np.concatenate(weights)

    def keywords(
        self, name: str, score: Callable[[Counter[str]], np.ndarray], typed: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """(n,) the weighted sum of each source's `score`, with its best at 1; and (n,) which items match.

        Args:
            typed: Keywords to take in place of the typed text.
        """
        sources = [source for source in self.sources if any(source.texts)]
        total = _wanted_weight(sources)
        scores = None
        matches = None
        for source in sources:
            # An array of n is costly in a large index, so each source's scores are changed in place.
            found = score(self._stems(name, source, typed))
            best = _best_score(found, example_rows=source.rows)
            if len(source.rows):
                np.minimum(found, best, out=found)
            if source.weight > 0:
                matches = found > 0 if matches is None else matches | (found > 0)
            found *= np.float32(source.weight / total / best)
            scores = found if scores is None else scores + found
        assert scores is not None and matches is not None
        return scores, matches

    def _stems(self, name: str, source: Source, typed: str | None) -> Counter[str]:
        """The stems of all a source's items, or of its one text."""
        texts = source.texts if len(source.rows) else [source.texts[0] if typed is None else typed]
        return sum(self.feature(name).extract(texts), Counter())


def _wanted_weight(sources: Sequence[Source]) -> float:
    return sum(source.weight for source in sources if source.weight > 0)


def _best_score(scores: np.ndarray, example_rows: np.ndarray) -> float:
    """The best score of an item that is not an example; failing that an example's; failing that 1.

    An example matches itself best of all, and would make every other item look poor.
    """
    others = np.delete(scores, example_rows) if len(example_rows) else scores
    return others.max(initial=0) or scores.max() or 1
