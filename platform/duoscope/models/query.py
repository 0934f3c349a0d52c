"""One query against a pipeline: its class, each fusion's view of it, and the answer."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from duoscope.classify.ensemble import VISUAL, Case, System, Votes
from duoscope.config.search import BlendSettings, SearchOptions
from duoscope.data.vectors import Part
from duoscope.errors import DuoscopeError
from duoscope.models.base import Predictions
from duoscope.results.answers import Hit, SearchResult
from duoscope.search.evidence import Evidence, Source
from duoscope.search.ranking.blend import blend
from duoscope.search.ranking.paper import Similarity, rescale, similarity, weighted_sum
from duoscope.search.ranking.top_k import Fused, Ranking, normalised

if TYPE_CHECKING:
    from duoscope.models.pipeline import Pipeline

BOTH: frozenset[Part] = frozenset({"image", "text"})
IMAGE: frozenset[Part] = frozenset({"image"})
_MOST_FRAMES = 16
Frame = TypeVar("Frame")


def sample_frames(frames: Sequence[Frame]) -> Sequence[Frame]:
    """As an example, a volume is some frames from all through it."""
    step = -(-len(frames) // _MOST_FRAMES)
    return frames[step // 2 :: step]


class Query:
    """The first of `sources` is the query itself. `votes` are its SVMs', where they are known already."""

    def __init__(
        self,
        pipeline: "Pipeline",
        sources: Sequence[Source],
        votes: Votes | None = None,
    ) -> None:
        self.pipeline, self.index, self.vectors, self._votes = pipeline, pipeline.index, sources[0].vectors, votes or {}
        self.evidence = Evidence(self.index, pipeline.feature, sources, pipeline.joint)
        self.parts = {name: pipeline.parts[name] for name in self.evidence.names}
        if not len(self.index):
            raise DuoscopeError(f"{pipeline.name} has no items. Give it some with `duoscope index`.")
        if not self.parts:
            have = " or ".join(sorted({pipeline.parts[name] for name in self.index.columns}))
            raise DuoscopeError(f"{pipeline.name} can be searched by {have} only.")
        self._given = frozenset(part for name, part in pipeline.parts.items() if self.vectors.has(name).any())
        self._found: dict[frozenset[Part], Predictions] = {}

    def predict(self, parts: frozenset[Part] = BOTH) -> Predictions:
        """One row: the mean over the example images, or over the familiar ones if there are any."""
        if (parts := parts & self._given) not in self._found:
            vectors, ensemble = self.vectors.only(self.pipeline.reading(parts)), self.pipeline.ensemble
            if ensemble and (
                lacking := [name for name in ensemble.parts if name in vectors.matrices.keys() - self._votes]
            ):
                self._votes |= ensemble.votes(vectors.only(lacking), lacking)
            self._found[parts] = self.pipeline.predict_vectors(vectors, self._votes)
        found = self._found[parts]
        rows = ~found.unfamiliar if not found.unfamiliar.all() else found.unfamiliar
        return Predictions(found.probabilities[rows].mean(axis=0)[None], np.array([found.unfamiliar.all()]))

    def fuse(self, fusion: str, parts: frozenset[Part] = BOTH, system: System = "mlr") -> Fused | None:
        """None if the query has none of `parts`, which only the paper's comparisons narrow."""
        if fusion == "blend":
            return self.blend(self.pipeline.blend)
        weights = self._weights(fusion, parts, system)
        return weighted_sum(self._similarities, weights) if weights else None

    def blend(self, settings: BlendSettings) -> Fused:
        return blend(self.evidence, self.pipeline.classes, self._seen_classes, settings)

    @cached_property
    def _seen_classes(self) -> np.ndarray | None:
        """(m,) by the images and the feedback. A word's usual modality is not what its user asked for."""
        found = []
        for source in self.evidence.sources if self.pipeline.classes else ():
            if len(source.rows):
                rows = source.rows[self.index.novelty[source.rows] <= self.pipeline.threshold]
                found += [(source.weight / len(rows), [p[row] for p in self.index.by_class]) for row in rows]
            elif not (seen := self.predict(IMAGE)).unfamiliar[0]:
                found.append((source.weight, seen.probabilities[0].tolist()))
        weights = np.array([weight for weight, _ in found])
        # What is disliked may be of the right class, so it speaks against a class only beside what is wanted.
        return weights @ np.array([row for _, row in found]) / weights.clip(0).sum() if (weights > 0).any() else None

    @cached_property
    def _similarities(self) -> dict[str, Similarity]:
        similarities = {name: similarity(self.evidence, name) for name in self.parts}
        if visual := [similarities[name] for name, part in self.parts.items() if part == "image"]:
            scores, present = zip(*visual, strict=True)
            similarities[VISUAL] = rescale(np.sum(scores, axis=0), present[0]), present[0]
        return similarities

    def _weights(self, fusion: str, parts: frozenset[Part], system: System) -> dict[str, float]:
        """Alpha of Eq. 6, summing to 1. With `mlr`, this is Algorithm 1."""
        names = [name for name, part in self.parts.items() if part in parts]
        if system == "blocks":
            names = list(dict.fromkeys(VISUAL if self.parts[name] == "image" else name for name in names))
        weights = dict.fromkeys(names, 1.0)
        parts &= frozenset(self.parts.values())
        ensemble, vectors = self.pipeline.ensemble, self.vectors.only(self.pipeline.reading(parts))
        if fusion == "mlr" and ensemble and (cases := ensemble.cases(vectors))[0]:
            case: Case = cases[0]
            members, table = ensemble.members(system, case), ensemble.combiners[system, case].weights
            prediction = self.predict(parts)
            probabilities = prediction.probabilities[0]
            if system == "blocks":
                probabilities = ensemble.combine(ensemble.votes(vectors, members), cases, system).mean(axis=0)
            row = table.mean(axis=0) if prediction.unfamiliar[0] else table[probabilities.argmax()]
            # A feature that had no training rows has no weight of its own.
            learned = dict(zip(members, row, strict=True))
            weights = {name: learned.get(name, row.mean()) for name in names}
        return normalised(weights)

    def answer(self, options: SearchOptions) -> SearchResult:
        fused, classes = self.fuse(options.fusion), self.pipeline.classes
        assert fused
        allowed = self.pipeline.allowed_by(tuple(options.where)) if options.where else None
        if hidden := [*options.disliked, *filter(None, [options.item])]:
            allowed = np.ones(len(self.index), bool) if allowed is None else allowed.copy()
            allowed[list(map(self.index.row_of, hidden))] = False
        end = options.offset + options.k
        if options.collapse:
            from duoscope.search.collapse import collapsed

            ranking = collapsed(lambda depth: fused.rank(depth, allowed), self.index, end + 1, options.collapse)
        else:
            ranking = fused.rank(end + 1, allowed)
        return {
            "model": self.pipeline.name,
            "fusion": options.fusion,
            "query": self.predict(self._judged_by(options.fusion)).answer(0, classes)
            if self.pipeline.ensemble
            else None,
            "weights": fused.weights,
            "classes": None if fused.classes is None else dict(zip(classes, fused.classes.tolist(), strict=True)),
            "hits": self._hits(ranking.take(slice(options.offset, end))),
            "more": len(ranking.rows) > end,
        }

    def _judged_by(self, fusion: str) -> frozenset[Part]:
        """Algorithm 1 reads the words sought as the images' caption. They seldom are, so `blend` does not."""
        return IMAGE if fusion == "blend" and self.evidence.text and "image" in self._given else BOTH

    def _hits(self, ranking: Ranking) -> list[Hit]:
        names = [*self.pipeline.classes, None]
        records = self.index.items.table.select(["id", "title", "caption", "label"]).take(ranking.rows).to_pylist()
        shares = zip(*(values.tolist() for values in ranking.contributions.values()), strict=True)
        columns = records, ranking.scores.tolist(), shares, self.index.predicted[ranking.rows].tolist()
        return [
            {
                "id": record["id"],
                "score": score,
                "contributions": dict(zip(ranking.contributions, own, strict=True)),
                "title": record["title"],
                "caption": record["caption"],
                "label": record["label"],
                "predicted": names[predicted],
            }
            for record, score, own, predicted in zip(*columns, strict=True)
        ]
