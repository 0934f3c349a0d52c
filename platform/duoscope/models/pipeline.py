"""A pipeline: a classifier and a search index over the same features, as one model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from duoscope.classify.ensemble import Ensemble, Votes
from duoscope.config.search import BlendSettings, SearchOptions
from duoscope.data.cells import texts_with_cells
from duoscope.data.images.decode import ImageSource, Preprocessing
from duoscope.data.privacy.paths import hide_paths
from duoscope.data.privacy.split_record import SplitRecord
from duoscope.data.vectors import BOTH, Part, Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Picture
from duoscope.features.extraction import Extraction, encode_inputs
from duoscope.features.feature_set import FeatureSet
from duoscope.features.structure import STRUCTURE, StructureFloor, structure_of_thumbnails
from duoscope.features.thumbnail import THUMBNAILS
from duoscope.host.isolation import keeping_host_settings
from duoscope.models.base import Model
from duoscope.models.classifier import PipelineClassifier
from duoscope.models.predictions import Predictions
from duoscope.models.query import Query
from duoscope.models.requests import Answer, Batch, Request
from duoscope.results.answers import Description
from duoscope.search.evidence import DISLIKED, LIKED, Source
from duoscope.search.filters import allowed_by, choices_of
from duoscope.search.index.column import Column
from duoscope.search.index.index import Index
from duoscope.search.index.storage import load_index, save_index
from duoscope.search.item_classes import ItemClasses
from duoscope.storage.model_format import ModelReader, ModelWriter
from duoscope.tasks.base import Task
from duoscope.tasks.multiclass import Multiclass

#: The feature whose vocabulary is taken from the captions.
_KEYWORDS = "text"
_THUMBNAILS_A_CLASS = 24


class Pipeline(Model):
    """A classifier and a search engine. Without labels it has no `ensemble`, and only searches.

    `splits` and `index` may each be a function that reads it, which is then called on first use.
    """

    kind = "pipeline"
    fitted_splits = ("train",)

    def __init__(
        self,
        *,
        job: dict[str, Any],
        preprocessing: Preprocessing,
        classifier: PipelineClassifier,
        splits: SplitRecord | Callable[[], SplitRecord],
        index: Index | Callable[[], Index],
    ) -> None:
        self.job = job
        self.preprocessing = preprocessing
        self.classifier = classifier
        self.classes = classifier.classes
        self.blend = BlendSettings.parse(job.get("fusion", {}))
        self._splits = splits
        self._index = index

    @cached_property
    def splits(self) -> SplitRecord:
        return self._splits() if callable(self._splits) else self._splits

    @cached_property
    def index(self) -> Index:
        return self._index() if callable(self._index) else self._index

    @property
    def has_index(self) -> bool:
        return True

    def require_index(self) -> Index:
        return self.index

    # Classifying

    @property
    def task(self) -> Task:
        return self.classifier.task or Multiclass(self.classes)

    @property
    def columns(self) -> list[str]:
        read = [column for feature in self.classifier.features.reading(["columns"]) for column in feature.columns]
        return list(dict.fromkeys(read))

    @property
    def ensemble(self) -> Ensemble | None:
        return self.classifier.ensemble

    @property
    def parts(self) -> dict[str, Part]:
        """The part of an item that each feature reads."""
        return self.classifier.features.parts

    def reading(self, parts: Iterable[Part] = BOTH) -> list[str]:
        """The names of the features that read one of `parts`."""
        return self.classifier.features.names(parts)

    def feature(self, name: str) -> Feature:
        return self.classifier.features.get(name)

    def features(self) -> list[Feature]:
        return self.classifier.features.reading()

    def cached_features(self) -> list[Feature]:
        return [feature for feature in (*self.features(), THUMBNAILS, STRUCTURE) if feature.cached]

    def encode(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Vectors:
        return self.classifier.encode(pictures, texts)

    def predict(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Predictions:
        return self.predict_vectors(self.classifier.encode(pictures, texts))

    def predict_extraction(self, extraction: Extraction) -> Predictions:
        return self.predict_vectors(self.classifier.encode_extraction(extraction))

    def predict_vectors(self, vectors: Vectors, votes: Votes | None = None) -> Predictions:
        return self.classifier.predict(vectors, self.unfamiliar_images(vectors.structure, vectors.novelty), votes)

    def is_blank(self, structure: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        suspect = StructureFloor().is_blank(structure)
        # Its own floor is never higher, and may take the index to find.
        return self.structure_floor.is_blank(structure) if suspect.any() else suspect

    @cached_property
    def structure_floor(self) -> StructureFloor:
        """From the thumbnails of some training rows of each class. Since format 3 it is stored with the model."""
        items = self.index.items
        if not self.ensemble or not len(items):
            return StructureFloor()
        targets = self.task.strata(self.task.targets(items))
        training = items.has("image") & items.has("label") & ~items.in_split("test")
        by_class = [np.flatnonzero(training & (targets == target)) for target in range(len(self.classes) + 1)]
        rows = np.concatenate([own[:: len(own) // _THUMBNAILS_A_CLASS + 1] for own in by_class])
        return StructureFloor.fit(self._indexed_structure(rows), targets[rows])

    def _indexed_structure(self, rows: np.ndarray) -> np.ndarray:
        return structure_of_thumbnails([self.index.thumbnail(row) for row in rows.tolist()])

    # Searching

    def indexed_vectors(self, rows: np.ndarray) -> Vectors:
        """The classifier's vectors of indexed items, which need no image file."""
        stored = {name: column for name, column in self.index.columns.items() if isinstance(column, Column)}
        # The index has keywords as postings, and columns as they are, so their vectors are made again.
        others = [self.feature(name) for name in self.reading(["text", "columns"]) if name not in stored]
        items = self.index.items.take(rows)
        vectors = encode_inputs(others, [], texts_with_cells(items) if self.columns else items.texts)
        vectors.novelty = self.index.novelty[rows]
        if self.ensemble:
            vectors.structure = self._indexed_structure(rows)
        for name, column in stored.items():
            vectors.matrices[name] = column.vectors(rows)
            vectors.present[name] = column.present[rows]
        return vectors

    def source(self, text: str | None, images: ImageSource | Iterable[ImageSource] | None) -> Source | None:
        """A query's own text and images, encoded. None if it has neither."""
        request = self.decode(self.example_items(text, images))
        return Source(self.classifier.encode(request.pictures, request.texts), request.texts) if request.ids else None

    def query_of(self, given: Source | None, options: SearchOptions | None = None, votes: Votes | None = None) -> Query:
        """A query of the `given` text and images, whose SVMs' `votes` may be known, and of the items in `options`."""
        options = options or SearchOptions()
        contradicted = set(options.liked) & set(options.disliked)
        if contradicted:
            raise DuoscopeError(f"The item '{min(contradicted)}' is both liked and disliked.")
        sources = [given] if given else []
        if options.item:
            sources.append(self._indexed_source([options.item], 1))
        if options.liked:
            sources.append(self._indexed_source(options.liked, LIKED))
        if not sources:
            raise DuoscopeError("There is nothing to search for. Give a text, an image, or an item.")
        if options.disliked:
            sources.append(self._indexed_source(options.disliked, DISLIKED))
        return Query(self, sources, votes)

    def _indexed_source(self, ids: Sequence[str], weight: float) -> Source:
        rows = np.array([self.index.row_of(item) for item in dict.fromkeys(ids)], int)
        return Source(self.indexed_vectors(rows), self.index.items.take(rows).texts, weight, rows)

    @cached_property
    def allowed_by(self) -> Callable[[tuple[str, ...]], np.ndarray]:
        """From conditions to (n,) the items that meet them. It keeps the last few, since a user pages under one."""
        # The closure must not hold `self`, or a replaced model would wait for the garbage collector.
        classes = self.item_classes
        return lru_cache(32)(lambda conditions: allowed_by(conditions, classes))

    @cached_property
    def item_classes(self) -> ItemClasses:
        return ItemClasses(self.index, self.task)

    def _run_batch(self, batch: Batch, requests: Sequence[Request]) -> Callable[[Request, np.ndarray], Answer]:
        vectors = self.classifier.encode(batch.pictures, batch.texts)
        votes: Votes = {}
        if self.ensemble:
            # A search with images seldom needs the class of its words, and finds it by itself when it does.
            needs_text = any(not request.search or not any(request.pictures) for request in requests)
            names = [name for name, part in self.ensemble.parts.items() if part == "image" or needs_text]
            votes = self.ensemble.votes(vectors.only(names), names)

        def answer(request: Request, rows: np.ndarray) -> Answer:
            own_vectors = vectors.take(rows)
            own_votes = {name: values[rows] for name, values in votes.items()}
            if not request.search:
                predictions = self.predict_vectors(own_vectors, own_votes)
                return self._classifications(request.ids, predictions, any(request.pictures))
            if not len(rows):
                return self.query_of(None, request.search).answer(request.search)
            return self.query_of(Source(own_vectors, request.texts), request.search, own_votes).answer(request.search)

        return answer

    def warm_up(self) -> None:
        super().warm_up()
        if len(self.index):
            self.search("warm", Image.new("RGB", (64, 64)), k=1)
            self.index.map_files()
        self.describe()

    # Describing

    def _searchable_parts(self) -> list[Part]:
        parts = {self.parts[name] for name in self.index.columns}
        if self.classifier.features.joint and len(self.index):
            parts.add("text")
        return sorted(parts)

    def abilities(self) -> set[str]:
        return super().abilities() | {f"search by {part}" for part in self._searchable_parts()}

    @cached_property
    def _filter_choices(self) -> dict[str, list[str]]:
        return choices_of(self.item_classes)

    @keeping_host_settings()
    def describe(self) -> Description:
        description = super().describe()
        description["features"] = list(self.parts)
        description["items"] = len(self.index)
        description["searches"] = list(self._searchable_parts())
        description["filters"] = self._filter_choices
        return description

    def user_data(self) -> list[str]:
        carried = []
        if self.ensemble:
            carried.append(f"the vectors of {self.ensemble.references.count:,} training rows")
        if self.columns:
            carried.append(f"the training rows' {', '.join(self.columns)}")
        if _KEYWORDS in self.parts and self.feature(_KEYWORDS).settings["terms"]:
            carried.append("the words of the captions that it was fitted on")
        return carried

    # Copies

    def with_index(self, index: Index) -> Self:
        """The same classifier over another index."""
        return self._copy(self.classifier, self._splits, index)

    def keeping_items(self, keep: np.ndarray) -> Self:
        return self._narrowed_to(self.index.changed(keep))

    def without_index(self) -> Self:
        return self._narrowed_to(self.index.emptied())

    def _narrowed_to(self, index: Index) -> Self:
        """Where no SVM reads the keywords, the words of the items that have left go too."""
        classifier = self.classifier
        if _KEYWORDS in self.parts and not (self.ensemble and _KEYWORDS in self.ensemble.parts):
            keywords = self.feature(_KEYWORDS)
            refitted = keywords.fit(keywords.extract([text for text in index.items.texts if text]), seed=0)
            classifier = replace(classifier, features=classifier.features.replacing(refitted))
        return self._copy(classifier, self._splits, index)

    def for_workers(self) -> Self:
        classifier = replace(self.classifier, features=FeatureSet.of(self.features()))
        copy = self._copy(classifier, SplitRecord(), _index_left_behind)
        vars(copy).pop("files", None)
        return copy

    def _copy(
        self,
        classifier: PipelineClassifier,
        splits: SplitRecord | Callable[[], SplitRecord],
        index: Index | Callable[[], Index],
    ) -> Self:
        copy = type(self)(
            job=self.job, preprocessing=self.preprocessing, classifier=classifier, splits=splits, index=index
        )
        for attribute in ("name", "files", "threshold", "blend", "structure_floor"):
            if hasattr(self, attribute):
                setattr(copy, attribute, getattr(self, attribute))
        return copy

    # Storing

    def save(self, folder: Path, earlier: ModelReader | None = None) -> None:
        writer = ModelWriter(folder, earlier)
        entries = self.classifier.save(writer)
        save_index(self.index, writer)
        writer.table("splits", self.splits.to_table())
        job = hide_paths(self.job | {"fusion": self.blend.model_dump()})
        entries |= {"preprocessing": self.preprocessing.settings(), "structure_floor": vars(self.structure_floor)}
        writer.finish(self.kind, entries | {"job": job})

    @classmethod
    def load(cls, reader: ModelReader) -> Self:
        stored = reader.manifest.model
        classifier = PipelineClassifier.load(reader)
        pipeline = cls(
            job=stored["job"],
            preprocessing=Preprocessing.from_stored(stored["preprocessing"], reader.manifest.format),
            classifier=classifier,
            splits=lambda: SplitRecord.load(reader),
            index=lambda: load_index(reader, classifier.features.get),
        )
        if "structure_floor" in stored:
            pipeline.structure_floor = StructureFloor(**stored["structure_floor"])
        return pipeline


def _index_left_behind() -> Index:
    raise RuntimeError("A copy for workers only classifies.")
