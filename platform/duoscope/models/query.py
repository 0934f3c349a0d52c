"""One query against a pipeline: its class, each fusion's view of it, and the answer."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from duoscope.classify.ensemble import VISUAL, Case, Ensemble, System, Votes
from duoscope.config.search import BlendSettings, SearchOptions
from duoscope.data.vectors import BOTH, IMAGE, Part, Vectors
from duoscope.errors import DuoscopeError
from duoscope.models.classifier import PipelineClassifier
from duoscope.models.predictions import Predictions
from duoscope.results.answers import Hit, Prediction, SearchResult
from duoscope.search.evidence import Evidence, Source
from duoscope.search.index.index import Index
from duoscope.search.item_classes import ItemClasses
from duoscope.search.ranking.blend import blend
from duoscope.search.ranking.paper import Similarity, rescale, similarity, weighted_sum
from duoscope.search.ranking.top_k import Fused, Ranking, normalised
from duoscope.tasks.base import Task


class Searchable(Protocol):
    """What a query needs of the model that it searches."""

    name: str
    classes: list[str]
    classifier: PipelineClassifier
    blend: BlendSettings

    @property
    def task(self) -> Task: ...

    @property
    def index(self) -> Index: ...

    @property
    def item_classes(self) -> ItemClasses: ...

    @property
    def allowed_by(self) -> Callable[[tuple[str, ...]], np.ndarray]: ...

    def predict_vectors(self, vectors: Vectors, votes: Votes | None = None) -> Predictions: ...

    def unfamiliar_images(self, structure: np.ndarray, novelty: np.ndarray) -> np.ndarray: ...


class Query:
    """The first of `sources` is the query itself. `votes` are its SVMs', where they are known already."""

    def __init__(self, model: Searchable, sources: Sequence[Source], votes: Votes | None = None) -> None:
        self.model = model
        self.index = model.index
        self.features = model.classifier.features
        self.vectors = sources[0].vectors
        self.evidence = Evidence(self.index, self.features.get, sources, self.features.joint)
        #: The part that each feature reads, for the features that this query can search.
        self.parts = {name: self.features.parts[name] for name in self.evidence.names}
        if not len(self.index):
            raise DuoscopeError(f"{model.name} has no items. Give it some with `duoscope index`.")
        if not self.parts:
            searchable = " or ".join(sorted({self.features.parts[name] for name in self.index.columns}))
            raise DuoscopeError(f"{model.name} can be searched by {searchable} only.")
        self._given = frozenset(part for name, part in self.features.parts.items() if self.vectors.has(name).any())
        self._votes = dict(votes or {})
        self._predictions: dict[frozenset[Part], Predictions] = {}

    def answer(self, options: SearchOptions) -> SearchResult:
        fused = self.fuse(options.fusion)
        assert fused
        end = options.offset + options.k
        ranking = self._rank(fused, options, end + 1)  # the one more shows whether there is another page
        favoured = None if fused.classes is None else dict(zip(self.model.classes, fused.classes.tolist(), strict=True))
        return SearchResult(
            model=self.model.name,
            fusion=options.fusion,
            query=self._own_class(options.fusion),
            weights=fused.weights,
            classes=favoured,
            hits=self._hits(ranking.take(slice(options.offset, end))),
            more=len(ranking.rows) > end,
        )

    def predict(self, parts: frozenset[Part] = BOTH) -> Predictions:
        """One row, from the query's `parts`: the mean over its example images, or over the familiar ones."""
        parts &= self._given
        if parts not in self._predictions:
            classifier = self.model.classifier
            vectors = self.vectors.only(self.features.names(parts))
            if classifier.ensemble:
                needed = [name for name in classifier.ensemble.parts if name in vectors.matrices]
                lacking = [name for name in needed if name not in self._votes]
                if lacking:
                    self._votes |= classifier.ensemble.votes(vectors.only(lacking), lacking)
            self._predictions[parts] = self.model.predict_vectors(vectors, self._votes).mean()
        return self._predictions[parts]

    def fuse(self, fusion: str, parts: frozenset[Part] = BOTH, system: System = "mlr") -> Fused | None:
        """Every item's score. None if the query has none of `parts`, which only the paper's comparisons narrow."""
        if fusion == "blend":
            return self.blend(self.model.blend)
        weights = self._paper_weights(fusion, parts, system)
        return weighted_sum(self._similarities, weights) if weights else None

    # The default fusion

    def blend(self, settings: BlendSettings) -> Fused:
        return blend(self.evidence, self.model.item_classes, self._seen_classes, settings)

    @cached_property
    def _seen_classes(self) -> np.ndarray | None:
        """(m,) the classes that the images and the feedback point to.

        The text has no say here: a word's usual modality is not what its user asked for.
        """
        if not self.model.classes:
            return None
        weights: list[float] = []
        probabilities: list[list[float]] = []
        for source in self.evidence.sources:
            if len(source.rows):
                familiar = source.rows[~self.model.unfamiliar_images(source.vectors.structure, source.vectors.novelty)]
                for row in familiar:
                    weights.append(source.weight / len(familiar))
                    probabilities.append([of_class[row] for of_class in self.index.by_class])
            elif not self.predict(IMAGE).unfamiliar[0]:
                weights.append(source.weight)
                probabilities.append(self.predict(IMAGE).probabilities[0].tolist())
        # What is disliked may be of the right class, so it speaks against a class only beside what is wanted.
        wanted = np.clip(weights, 0, None).sum()
        return np.array(weights) @ np.array(probabilities) / wanted if wanted else None

    # The retrieval paper's fusions

    @cached_property
    def _similarities(self) -> dict[str, Similarity]:
        similarities = {name: similarity(self.evidence, name) for name in self.parts}
        visual = [similarities[name] for name, part in self.parts.items() if part == "image"]
        if visual:
            scores, present = zip(*visual, strict=True)
            similarities[VISUAL] = rescale(np.sum(scores, axis=0), present[0]), present[0]
        return similarities

    def _paper_weights(self, fusion: str, parts: frozenset[Part], system: System) -> dict[str, float]:
        """Alpha of Eq. 6, summing to 1: all equal, or with `mlr`, as in Algorithm 1."""
        names = [name for name, part in self.parts.items() if part in parts]
        if system == "blocks":
            names = list(dict.fromkeys(VISUAL if self.parts[name] == "image" else name for name in names))
        ensemble = self.model.classifier.ensemble
        learned = None
        if fusion == "mlr" and ensemble:
            learned = self._mlr_weights(ensemble, names, parts & frozenset(self.parts.values()), system)
        return normalised(dict.fromkeys(names, 1.0) if learned is None else learned)

    def _mlr_weights(
        self, ensemble: Ensemble, names: list[str], parts: frozenset[Part], system: System
    ) -> dict[str, float] | None:
        """The MLR weights of the query's class, or the mean of its findings', or without any, the mean of all.

        None if no SVM reads the query's `parts`.
        """
        vectors = self.vectors.only(self.features.names(parts))
        cases = ensemble.cases(vectors)
        if not cases[0]:
            return None
        case: Case = cases[0]
        members = ensemble.members(system, case)
        by_class = ensemble.combiners[system, case].weights

        prediction = self.predict(parts)
        probabilities = prediction.probabilities
        if system == "blocks":
            probabilities = ensemble.combine(ensemble.votes(vectors, members), cases, system).mean(axis=0)[None]
        task = self.model.task
        [called] = task.indicators(task.decide(probabilities, prediction.unfamiliar)) == 1
        row = by_class[called].mean(axis=0) if called.any() else by_class.mean(axis=0)
        learned = dict(zip(members, row, strict=True))
        # A feature that had no training rows has no weight of its own.
        return {name: learned.get(name, row.mean()) for name in names}

    # The answer

    def _rank(self, fused: Fused, options: SearchOptions, depth: int) -> Ranking:
        allowed = self._allowed(options)
        if not options.collapse:
            return fused.rank(depth, allowed)
        from duoscope.search.collapse import collapsed

        return collapsed(lambda deeper: fused.rank(deeper, allowed), self.index, depth, options.collapse)

    def _allowed(self, options: SearchOptions) -> np.ndarray | None:
        """(n,) the items that pass the filters and are neither disliked nor the example. None stands for all."""
        allowed = self.model.allowed_by(tuple(options.where)) if options.where else None
        hidden = [*options.disliked, options.item] if options.item else options.disliked
        if hidden:
            allowed = np.ones(len(self.index), bool) if allowed is None else allowed.copy()
            allowed[[self.index.row_of(item) for item in hidden]] = False
        return allowed

    def _own_class(self, fusion: str) -> Prediction | None:
        if not self.model.classifier.ensemble:
            return None
        # Algorithm 1 reads the words sought as the images' caption. They seldom are, so `blend` does not.
        ignores_text = fusion == "blend" and self.evidence.text and "image" in self._given
        return self.predict(IMAGE if ignores_text else BOTH).answers(self.model.task)[0]

    def _hits(self, ranking: Ranking) -> list[Hit]:
        records = self.index.items.table.select(["id", "title", "caption", "label"]).take(ranking.rows).to_pylist()
        scores = ranking.scores.tolist()
        contributions = {name: values.tolist() for name, values in ranking.contributions.items()}
        predicted = self.model.item_classes.predicted_labels(ranking.rows)
        return [
            Hit(
                id=record["id"],
                score=scores[place],
                contributions={name: values[place] for name, values in contributions.items()},
                title=record["title"],
                caption=record["caption"],
                label=self.model.item_classes.shown_label(record["label"]),
                predicted=predicted[place],
            )
            for place, record in enumerate(records)
        ]
