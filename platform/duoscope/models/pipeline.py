"""Features, their SVMs, the MLR weights and a search index, as one model."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from duoscope.classify.ensemble import Ensemble
from duoscope.classify.familiarity import Familiarity
from duoscope.data.images import ImageSource, Preprocessing
from duoscope.data.inputs import listed
from duoscope.data.splits import SplitRecord
from duoscope.data.vectors import Part, Vectors
from duoscope.errors import DuoscopeError, suggest
from duoscope.features.base import Feature, Picture
from duoscope.features.extraction import Judge, encode_inputs
from duoscope.features.registry import load_feature, save_feature
from duoscope.models.base import Model, Predictions
from duoscope.models.query import Query
from duoscope.schema.answers import DEFAULT_FUSION, Fusion, SearchResult
from duoscope.schema.stored import ModelReader, ModelWriter
from duoscope.search.index import Index


class Pipeline(Model):
    """A classifier and a search engine. Without labels it has no `ensemble`, and only searches."""

    kind = "pipeline"

    def __init__(
        self,
        job: dict[str, Any],
        preprocessing: Preprocessing,
        parts: dict[str, Part],
        feature: Callable[[str], Feature],
        ensemble: Ensemble | None,
        judge: Judge | None,
        splits: Callable[[], SplitRecord],
        index: Callable[[], Index] | None = None,
    ) -> None:
        self.job, self.preprocessing, self.parts, self.feature = job, preprocessing, parts, feature
        self.ensemble, self.judge, self._index, self._splits = ensemble, judge, index, splits
        self.classes = ensemble.classes if ensemble else []

    @cached_property
    def index(self) -> Index:
        assert self._index is not None, "a new pipeline is given its index once it can classify the items"
        return self._index()

    @cached_property
    def splits(self) -> SplitRecord:
        return self._splits()

    def features(self, parts: Iterable[Part] = ("image", "text")) -> list[Feature]:
        return [self.feature(name) for name, part in self.parts.items() if part in parts]

    def warm_up(self) -> None:
        super().warm_up()
        for name in self.index.parts:
            _ = self.index.column(name).scorer

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"features": list(self.parts), "items": len(self.index)}

    def encode(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Vectors:
        given: dict[Part, bool] = {"image": any(pictures), "text": any(texts)}
        return encode_inputs(self.features([part for part in given if given[part]]), pictures, texts, self.judge)

    def predict(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Predictions:
        return self.predict_vectors(self.encode(pictures, texts))

    def predict_vectors(self, vectors: Vectors) -> Predictions:
        if self.ensemble is None:
            return Predictions(np.zeros((vectors.count, 0)), np.ones(vectors.count, bool))
        cases = self.ensemble.cases(vectors)
        unfamiliar = (cases == "") | (np.isin(cases, ["both", "image"]) & (vectors.novelty > self.threshold))
        return Predictions(self.ensemble.combine(self.ensemble.votes(vectors), cases, self.ensemble.chosen), unfamiliar)

    def query(self, text: str | None, images: ImageSource | Iterable[ImageSource] | None) -> Query:
        pictures = [self.picture(image, f"image {n}") for n, image in enumerate(listed(images), 1)]
        text = (text or "").strip()
        if not pictures and not text:
            raise DuoscopeError("There is nothing to search for. Give a text, an image, or both.")
        texts = [text] * max(len(pictures), 1)
        return Query(self, text, self.encode(pictures or [None], texts))

    def search(
        self,
        text: str | None = None,
        image: ImageSource | Iterable[ImageSource] | None = None,
        k: int = 10,
        fusion: str = DEFAULT_FUSION,
    ) -> SearchResult:
        """The `k` items most like a text, one or more example images, or both."""
        if fusion not in get_args(Fusion):
            raise DuoscopeError(f"There is no fusion '{fusion}'. {suggest(fusion, get_args(Fusion))}")
        if k < 1:
            raise DuoscopeError("k must be at least 1.")
        return self.query(text, image).answer(fusion, k)

    def save(self, folder: Path) -> None:
        writer = ModelWriter(folder)
        places: dict[Feature, str] = {}

        def place(feature: Feature) -> str:
            if feature not in places:
                places[feature] = f"features/{len(places)}"
                save_feature(feature, writer, places[feature])
            return places[feature]

        features = [{"name": f.name, "part": f.part, "place": place(f)} for f in self.features()]
        if self.ensemble:
            self.ensemble.save(writer)
        if self.judge:
            writer.arrays("classifier/familiarity", vars(self.judge[1]))
        self.index.save(writer, place)
        writer.table("splits", self.splits.to_table())
        model = {"classes": self.classes, "features": features, "preprocessing": vars(self.preprocessing)}
        writer.finish(self.kind, model | {"judge": self.judge and self.judge[0], "job": self.job})

    @classmethod
    def load(cls, reader: ModelReader) -> Self:
        model = reader.manifest.model
        places = {entry["name"]: entry["place"] for entry in model["features"]}
        feature_at = cache(lambda place: load_feature(reader, place))
        return cls(
            model["job"],
            Preprocessing(**model["preprocessing"]),
            {entry["name"]: entry["part"] for entry in model["features"]},
            lambda name: feature_at(places[name]),
            Ensemble.load(reader) if model["classes"] else None,
            model["judge"] and (model["judge"], Familiarity(**reader.arrays("classifier/familiarity"))),
            lambda: SplitRecord.from_table(reader.table("splits")),
            lambda: Index.load(reader, feature_at),
        )
