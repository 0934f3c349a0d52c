"""What a query has to go by: its own text and images, and the items that the user liked and disliked."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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
LIKED, DISLIKED = 0.75, -0.25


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
        keywords = [name for name in self.names if isinstance(self.index.columns[name], Postings)]
        return max((len(self.feature(name).extract(self.sources[0].texts[:1])[0]) for name in keywords), default=1) or 1

    def has(self, name: str) -> bool:
        if isinstance(self.index.columns[name], Postings):
            return any(any(source.texts) for source in self.sources if source.weight > 0)
        return any(source.vectors.has(name).any() for source in self.sources if source.weight > 0)

    def has_examples(self, name: str) -> bool:
        """Whether any source, a disliked one included, has vectors for a column of vectors."""
        is_vectors = isinstance(self.index.columns[name], Column)
        return is_vectors and any(source.vectors.has(name).any() for source in self.sources)

    def matches(self, name: str) -> np.ndarray:
        """(n,) by a column of vectors. Any image is somewhat like any other, but a sentence must come close enough."""
        column, least = self.index.columns[name], self.feature(name).least_match
        if name not in self.names:
            return np.zeros(len(self.index), bool)
        if least is None or not isinstance(column, Column):
            return column.present
        vectors, weights = self.examples(name)
        return Dot(column, weights.clip(0) @ vectors, -least).positive()

    def crossing(self, name: str) -> np.ndarray | None:
        """(1, d) the typed text as a joint encoder's vector, to set beside the items' images."""
        return self._crossings.get(name)

    @cached_property
    def _crossings(self) -> dict[str, np.ndarray]:
        joint = [name for name in self.joint if self.text]
        return {name: self.feature(name).encode_text([self.text]) for name in joint}

    def examples(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """(q, d) the sources' vectors, and (q,) their weights, of which the positive ones add up to 1 at most."""
        found = [(s.vectors.matrices[name][has], s.weight) for s in self.sources if (has := s.vectors.has(name)).any()]
        total = sum(weight for _, weight in found if weight > 0) or 1
        weights = [np.full(len(vectors), weight / total / len(vectors), np.float32) for vectors, weight in found]
        return np.concatenate([vectors for vectors, _ in found]), np.concatenate(weights)

    def keywords(
        self, name: str, score: Callable[[Counter[str]], np.ndarray], typed: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """(n,) the weighted sum of each source's `score`, with its best at 1; and (n,) which items match.

        Args:
            typed: Keywords to take in place of the typed text.
        """
        scores = matches = None
        for stems, weight, rows in self._stems(name, typed):
            found = score(stems)
            # An example matches itself best of all, and would make every other item look poor.
            own, found[rows] = found[rows], 0
            best, found[rows] = found.max() or own.max(initial=0) or 1, own
            if len(rows):
                np.minimum(found, best, out=found)
            if weight > 0:
                matches = found > 0 if matches is None else matches | (found > 0)
            found *= np.float32(weight / best)
            scores = found if scores is None else scores + found
        assert scores is not None and matches is not None
        return scores, matches

    def _stems(self, name: str, typed: str | None) -> Iterator[tuple[Counter[str], float, np.ndarray]]:
        sources = [source for source in self.sources if any(source.texts)]
        total = sum(source.weight for source in sources if source.weight > 0)
        for source in sources:
            texts = source.texts if len(source.rows) else [source.texts[0] if typed is None else typed]
            yield sum(self.feature(name).extract(texts), Counter()), source.weight / total, source.rows
