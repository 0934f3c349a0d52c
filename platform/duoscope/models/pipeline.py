"""Features, their SVMs, the MLR weights and a search index, as one model."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from duoscope.classify.ensemble import Ensemble, Votes
from duoscope.classify.ood import NoveltyScorer
from duoscope.config.search import DEFAULT_FUSION, BlendSettings, SearchOptions
from duoscope.data.images.decode import ImageSource, Preprocessing
from duoscope.data.inputs import frames_of, listed
from duoscope.data.splits import SplitRecord
from duoscope.data.vectors import Part, Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Picture
from duoscope.features.extraction import OodDetector, encode_inputs
from duoscope.features.registry import JOINT, load_feature, save_feature
from duoscope.features.thumbnail import THUMBNAILS
from duoscope.models.base import Model, Predictions
from duoscope.models.query import BOTH, Query, sample_frames
from duoscope.results.answers import SearchResult
from duoscope.search.evidence import DISLIKED, LIKED, Source
from duoscope.search.filters import allowed_by, choices_of
from duoscope.search.index.column import Column
from duoscope.search.index.index import Index
from duoscope.search.index.storage import load_index, save_index
from duoscope.storage.model_format import ModelReader, ModelWriter


class Pipeline(Model):
    """A classifier and a search engine. Without labels it has no `ensemble`, and only searches."""

    kind = "pipeline"
    fitted_splits = ("train",)

    def __init__(
        self,
        job: dict[str, Any],
        preprocessing: Preprocessing,
        parts: dict[str, Part],
        feature: Callable[[str], Feature],
        ensemble: Ensemble | None,
        ood_detector: OodDetector | None,
        splits: Callable[[], SplitRecord],
        index: Callable[[], Index] | None = None,
    ) -> None:
        self.job, self.preprocessing, self.parts, self.feature = job, preprocessing, parts, feature
        self.ensemble, self.ood_detector, self._index, self._splits = ensemble, ood_detector, index, splits
        self.classes = ensemble.classes if ensemble else []
        self.blend = BlendSettings.parse(job.get("fusion", {}))
        self.joint = [name for name in parts if name.startswith(JOINT)]

    @cached_property
    def index(self) -> Index:
        assert self._index is not None, "a new pipeline is given its index once it can classify the items"
        return self._index()

    @cached_property
    def splits(self) -> SplitRecord:
        return self._splits()

    @cached_property
    def allowed_by(self) -> Callable[[tuple[str, ...]], np.ndarray]:
        """Remembers the last few filters, since a user pages and refines under one."""
        index, classes = self.index, self.classes
        return lru_cache(32)(lambda conditions: allowed_by(conditions, index, classes))

    def reading(self, parts: Iterable[Part] = BOTH) -> list[str]:
        return [name for name, part in self.parts.items() if part in parts]

    def features(self, parts: Iterable[Part] = BOTH) -> list[Feature]:
        return list(map(self.feature, self.reading(parts)))

    def cached_features(self) -> list[Feature]:
        return [feature for feature in (*self.features(), THUMBNAILS) if feature.cached]

    def for_workers(self) -> Self:
        features = {feature.name: feature for feature in self.features()}
        copy = type(self)(
            self.job,
            self.preprocessing,
            self.parts,
            features.__getitem__,
            self.ensemble,
            self.ood_detector,
            SplitRecord,
        )
        copy.name, copy.threshold = self.name, self.threshold
        return copy

    def abilities(self) -> set[str]:
        parts = {self.parts[name] for name in self.index.columns} | (
            {"text"} if self.joint and len(self.index) else set()
        )
        return super().abilities() | {f"search by {part}" for part in parts}

    def keep_only(self, index: Index) -> None:
        """Take a smaller index. Where no classifier reads the keywords, the words of the other items go too."""
        self.index, feature = index, self.feature
        if "text" in self.parts and not (self.ensemble and "text" in self.ensemble.parts):
            refitted = feature("text").fit(feature("text").extract(list(filter(None, index.items.texts))), 0)
            self.feature = lambda name: refitted if name == "text" else feature(name)

    def warm_up(self) -> None:
        super().warm_up()
        if len(self.index):
            self.search("warm", Image.new("RGB", (64, 64)), k=1)
            self.index.map_files()
        self.describe()

    @cached_property
    def _choices(self) -> dict[str, list[str]]:
        return choices_of(self.index, self.classes)

    def describe(self) -> dict[str, Any]:
        parts = [part for part in ("image", "text") if f"search by {part}" in self.abilities()]
        searched = {"items": len(self.index), "searches": parts, "filters": self._choices}
        return super().describe() | {"features": list(self.parts), **searched}

    def encode(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Vectors:
        given: dict[Part, bool] = {"image": any(pictures), "text": any(texts)}
        return encode_inputs(self.features([part for part in given if given[part]]), pictures, texts, self.ood_detector)

    def indexed_vectors(self, rows: np.ndarray) -> Vectors:
        """The classifier's vectors of indexed items, which need no image file."""
        stored = [name for name, column in self.index.columns.items() if isinstance(column, Column)]
        others = [self.feature(name) for name in self.reading(["text"]) if name not in stored]
        vectors = encode_inputs(others, [], self.index.items.take(rows).texts)
        vectors.novelty = self.index.novelty[rows]
        for name in stored:
            column: Any = self.index.columns[name]
            vectors.matrices[name], vectors.present[name] = column.vectors(rows), column.present[rows]
        return vectors

    def predict(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Predictions:
        return self.predict_vectors(self.encode(pictures, texts))

    def predict_vectors(self, vectors: Vectors, votes: Votes | None = None) -> Predictions:
        if self.ensemble is None:
            return Predictions(np.zeros((vectors.count, 0)), np.ones(vectors.count, bool))
        cases, votes = self.ensemble.cases(vectors), self.ensemble.votes(vectors) if votes is None else votes
        unfamiliar = (cases == "") | (np.isin(cases, ["both", "image"]) & (vectors.novelty > self.threshold))
        return Predictions(self.ensemble.combine(votes, cases, self.ensemble.chosen), unfamiliar)

    def source(self, text: str | None, images: ImageSource | Iterable[ImageSource] | None) -> Source | None:
        named = [(image, f"image {n}") for n, image in enumerate(listed(images), 1)]
        pictures = [
            self.picture(frame, name) for image, name in named for frame in sample_frames(frames_of(image, name))
        ]
        texts = [(text or "").strip()] * max(len(pictures), 1)
        return Source(self.encode(pictures or [None], texts), texts) if pictures or texts[0] else None

    def query_of(
        self,
        given: Source | None,
        options: SearchOptions | None = None,
        votes: Votes | None = None,
    ) -> Query:
        """`given` is the query's text and images, if it has any, and `votes` are theirs."""
        sources, options = [given] if given else [], options or SearchOptions()

        def items(ids: Sequence[str], weight: float) -> list[Source]:
            rows = np.array([self.index.row_of(item) for item in dict.fromkeys(ids)], int)
            return [Source(self.indexed_vectors(rows), self.index.items.take(rows).texts, weight, rows)] if ids else []

        if both := set(options.liked) & set(options.disliked):
            raise DuoscopeError(f"The item '{min(both)}' is both liked and disliked.")
        sources += [*items([options.item] if options.item else [], 1), *items(options.liked, LIKED)]
        if not sources:
            raise DuoscopeError("There is nothing to search for. Give a text, an image, or an item.")
        return Query(self, sources + items(options.disliked, DISLIKED), votes)

    def search(
        self,
        text: str | None = None,
        image: ImageSource | Iterable[ImageSource] | None = None,
        k: int = 10,
        fusion: str = DEFAULT_FUSION,
        **options: Any,
    ) -> SearchResult:
        """The `k` items most like a text, one or more example images, or both.

        Args:
            options: `offset`, `where`, `item`, `liked`, `disliked` and `collapse`, as in `SearchOptions`.
        """
        asked = SearchOptions.parse({"k": k, "fusion": fusion, **options})
        return self.query_of(self.source(text, image), asked).answer(asked)

    def save(self, folder: Path, earlier: ModelReader | None = None) -> None:
        """Files that `earlier` has too are shared with it."""
        writer = ModelWriter(folder, earlier)
        features = [{"name": f.name, "part": f.part, "place": f"features/{n}"} for n, f in enumerate(self.features())]
        for entry in features:
            save_feature(self.feature(entry["name"]), writer, entry["place"])
        if self.ensemble:
            self.ensemble.save(writer)
        if self.ood_detector:
            writer.arrays("classifier/familiarity", vars(self.ood_detector[1]))
        save_index(self.index, writer)
        writer.table("splits", self.splits.to_table())
        model = {"classes": self.classes, "features": features, "preprocessing": vars(self.preprocessing)}
        job = self.job | {"fusion": self.blend.model_dump()}
        writer.finish(self.kind, model | {"judge": self.ood_detector and self.ood_detector[0], "job": job})

    @classmethod
    def load(cls, reader: ModelReader) -> Self:
        model = reader.manifest.model
        places = {entry["name"]: entry["place"] for entry in model["features"]}
        feature = cache(lambda name: load_feature(reader, places[name]))
        return cls(
            model["job"],
            Preprocessing(**model["preprocessing"]),
            {entry["name"]: entry["part"] for entry in model["features"]},
            feature,
            Ensemble.load(reader) if model["classes"] else None,
            model["judge"] and (model["judge"], NoveltyScorer(**reader.arrays("classifier/familiarity"))),
            lambda: SplitRecord.from_table(reader.table("splits")),
            lambda: load_index(reader, feature),
        )
