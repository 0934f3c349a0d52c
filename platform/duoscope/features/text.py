"""Title plus caption, without stop words, stemmed, as TF-IDF vectors."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import Stemmer
from scipy import sparse

from duoscope.config.jobs.build import BuildJob
from duoscope.data.vectors import Matrix
from duoscope.features.base import Feature

# Function words only. The usual lists drop words that matter here: US, back, side, third, thick, without.
STOP_WORDS = """
    a about after also an and any are as at be because been before being between both but by can could did do
    does during each for from had has have he her here his how however if in into is it its may might more most
    of on or other our s she should so some such than that the their them then there these they this those thus
    to too very was we were what when where which while who whom whose will with would you your
""".split()  # noqa: SIM905


def inverse_frequency(frequencies: Any, texts: int) -> Any:
    """Smoothed IDF, of terms that are in so many of so many texts."""
    return 1 + np.log((1 + texts) / (1 + frequencies))


class Keywords(Feature):
    """`fit` adds the sorted stems to its settings as `terms`, and their IDF to its state."""

    part = "text"
    cached = False

    @classmethod
    def configure(cls, name: str, job: BuildJob) -> Self:
        return cls(name, {"language": "english", "stop_words": STOP_WORDS})

    @cached_property
    def _stop_words(self) -> set[str]:
        return set(self.settings["stop_words"])

    def extract(self, inputs: Sequence[str]) -> np.ndarray:
        """(n,) each text's stems and their counts."""
        stemmer = Stemmer.Stemmer(self.settings["language"])
        stop_words = self._stop_words
        counts = np.empty(len(inputs), dtype=object)
        for row, text in enumerate(inputs):
            words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())
            counts[row] = Counter(stemmer.stemWords([word for word in words if word not in stop_words]))
        return counts

    def fit(self, extracted: np.ndarray, seed: int = 0) -> Self:
        frequencies = Counter(term for counts in extracted for term in counts)
        terms = sorted(frequencies)
        # The last column, for unseen words, is as rare as a word can be.
        idf = inverse_frequency(np.array([*(frequencies[term] for term in terms), 0]), len(extracted))
        return type(self)(self.name, self.settings | {"terms": terms}, {"idf": idf.astype(np.float32)})

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {term: column for column, term in enumerate(self.settings["terms"])}

    def encode(self, extracted: np.ndarray) -> Matrix:
        """Sparse unit rows. The last column holds the weight of the words that `fit` never saw.

        A new caption is then as far from the training rows as a held-out fold's is, and the SVM's
        probabilities carry over.
        """
        idf = self.state["idf"]
        unseen = len(self._columns)
        rows = np.repeat(np.arange(len(extracted)), [len(counts) for counts in extracted])
        columns = np.array([self._columns.get(term, unseen) for counts in extracted for term in counts], int)
        counts = np.array([count for counts in extracted for count in counts.values()], float)
        # The weights are squared so that the unseen words, which share a column, add up as a length does.
        squares = ((1 + np.log(counts)) * idf[columns]) ** 2
        squares /= np.bincount(rows, squares, len(extracted))[rows]
        return sparse.csr_array((squares, (rows, columns)), (len(extracted), unseen + 1), np.float32).sqrt()

    def recognises(self, vectors: Matrix) -> np.ndarray:
        """(n,) whether the text has a word that `fit` saw. A number is not a word."""
        return vectors @ self._is_word > 0

    @cached_property
    def _is_word(self) -> np.ndarray:
        """(d,) 1 in the column of each known word, and 0 in the others."""
        return np.array([*(not term.isdigit() for term in self.settings["terms"]), False], np.float32)
