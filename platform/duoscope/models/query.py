"""One query against a pipeline: Algorithm 1, and the systems that the paper compares it with."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from duoscope.classify.ensemble import VISUAL, Case, System
from duoscope.data.vectors import Part, Vectors
from duoscope.errors import DuoscopeError
from duoscope.models.base import Predictions
from duoscope.schema.answers import Hit, SearchResult
from duoscope.search.fusion import Ranking, normalised, rank, rescale, similarity

if TYPE_CHECKING:
    from duoscope.models.pipeline import Pipeline


class Query:
    """`vectors` has a row for each example image, each with the query's text; or one row for a text alone."""

    def __init__(self, pipeline: "Pipeline", text: str, vectors: Vectors) -> None:
        self.pipeline, self.index, self.text, self.vectors = pipeline, pipeline.index, text, vectors
        self.parts = {name: part for name, part in self.index.parts.items() if name in vectors.matrices}
        if not self.parts:
            have = " or ".join(sorted(set(self.index.parts.values())))
            raise DuoscopeError(f"{pipeline.name} can be searched by {have} only.")

    @cached_property
    def similarities(self) -> dict[str, np.ndarray]:
        similarities = {}
        for name in self.parts:
            column, queries = self.index.column(name), self.vectors.matrices[name]
            if column.feature is not self.pipeline.feature(name):
                queries = column.feature.encode(column.feature.extract([self.text]))
            similarities[name] = similarity(column, queries)
        return similarities

    def _with(self, parts: set[Part]) -> Vectors:
        return self.vectors.only(name for name, part in self.pipeline.parts.items() if part in parts)

    @cached_property
    def prediction(self) -> Predictions:
        return self._predict({"image", "text"})

    def _predict(self, parts: set[Part]) -> Predictions:
        """One row: the mean over the example images, or over the familiar ones if there are any."""
        found = self.pipeline.predict_vectors(self._with(parts))
        rows = ~found.unfamiliar if not found.unfamiliar.all() else found.unfamiliar
        return Predictions(found.probabilities[rows].mean(axis=0)[None], np.array([found.unfamiliar.all()]))

    def weights(self, fusion: str, parts: set[Part], system: System = "mlr") -> dict[str, float]:
        """Alpha of Eq. 6 for the query's `parts`, summing to 1."""
        names = [name for name, part in self.parts.items() if part in parts]
        if system == "blocks":
            names = list(dict.fromkeys(VISUAL if self.parts[name] == "image" else name for name in names))
        weights = dict.fromkeys(names, 1.0)
        ensemble, vectors = self.pipeline.ensemble, self._with(parts & set(self.parts.values()))
        if fusion == "mlr" and ensemble and (cases := ensemble.cases(vectors))[0]:
            case: Case = cases[0]
            members, table = ensemble.members(system, case), ensemble.combiners[system, case].weights
            prediction = (
                self.prediction if len(vectors.matrices) == len(self.vectors.matrices) else self._predict(parts)
            )
            probabilities = prediction.probabilities[0]
            if system == "blocks":
                probabilities = ensemble.combine(ensemble.votes(vectors, members), cases, system).mean(axis=0)
            row = table.mean(axis=0) if prediction.unfamiliar[0] else table[probabilities.argmax()]
            # A feature that had no training rows has no weight of its own.
            learned = dict(zip(members, row, strict=True))
            weights = {name: learned.get(name, row.mean()) for name in names}
        return normalised(weights)

    def rank(self, weights: dict[str, float], k: int, excluded: np.ndarray | None = None) -> Ranking:
        similarities = dict(self.similarities)
        allowed = np.zeros(len(self.index), bool)
        for name, part in self.parts.items():
            if name in weights or (VISUAL in weights and part == "image"):
                allowed |= self.index.column(name).present if part == "image" else similarities[name] > 0
        if VISUAL in weights:
            visual = [name for name, part in self.parts.items() if part == "image"]
            total, present = (
                np.sum([similarities[name] for name in visual], axis=0),
                self.index.column(visual[0]).present,
            )
            similarities[VISUAL] = rescale(total, present)
        return rank(similarities, weights, k, allowed if excluded is None else allowed & ~excluded)

    def answer(self, fusion: str, k: int) -> SearchResult:
        weights = self.weights(fusion, {"image", "text"})
        ranking, classes = self.rank(weights, k), self.pipeline.classes
        hits: list[Hit] = []
        for position, (row, score) in enumerate(zip(ranking.rows.tolist(), ranking.scores.tolist(), strict=True)):
            record, probabilities = self.index.record(row), self.index.probabilities[row]
            hits.append(
                {
                    "id": record["id"],
                    "score": score,
                    "contributions": {name: float(shares[position]) for name, shares in ranking.contributions.items()},
                    "title": record["title"],
                    "caption": record["caption"],
                    "label": record["label"],
                    "predicted": classes[probabilities.argmax()] if probabilities.any() else None,
                }
            )
        query = self.prediction.answer(0, classes) if classes else None
        return {
            "model": self.pipeline.name,
            "fusion": fusion,
            "query": query,
            "weights": weights,
            "hits": hits,
        }
