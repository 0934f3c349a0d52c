"""The interface that pipelines and networks share. Other code needs no more than this to use either."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack, cast

import numpy as np
from PIL import Image

from duoscope.config.search import DEFAULT_FUSION, SearchOptions
from duoscope.data.cells import Cells, TextWithCells, matching_headers, with_cells
from duoscope.data.collection import Collection
from duoscope.data.images.decode import BadImage, ImageSource, Preprocessing, map_images
from duoscope.data.inputs import Given, Item, frames_of, gather_items, listed, volumes
from duoscope.data.privacy.split_record import SplitRecord
from duoscope.errors import DuoscopeError, suggest
from duoscope.features.base import Feature, Picture
from duoscope.features.extraction import BATCH, Extraction
from duoscope.host.isolation import keeping_host_settings
from duoscope.models.healthy import healthy_mask
from duoscope.models.predictions import Predictions
from duoscope.models.requests import Answer, Batch, Request, SearchKeywords
from duoscope.models.volumes import decide_volume, has_findings, sample_frames
from duoscope.results.answers import Classification, Description, SearchResult
from duoscope.storage.model_format import Kind, ModelReader
from duoscope.tasks.base import Task

if TYPE_CHECKING:
    from duoscope.search.index.index import Index


#: The novelty of a blank picture: far beyond the default threshold, but a user may still raise that above it.
_NOVELTY_OF_A_BLANK = 10


class NoIndex(DuoscopeError):
    """A network was asked for something that takes an index."""


class Model(ABC):
    """A pipeline or a network. Users call `classify` and `search`."""

    kind: ClassVar[Kind]
    #: The splits that reach a fit or a choice.
    fitted_splits: ClassVar[tuple[str, ...]]
    #: `NAME:VERSION`, or the folder that it was opened from.
    name: str = ""
    #: What it was opened from.
    files: ModelReader
    #: Empty for a pipeline that was built without labels.
    classes: list[str]
    preprocessing: Preprocessing
    #: The resolved job that made it.
    job: dict[str, Any]
    #: An image whose novelty is above this is unfamiliar. 1 is where held-out images put it.
    threshold: float = 1.0

    # What users call

    @keeping_host_settings()
    def classify(self, *inputs: Given, text: str | None = None, columns: Cells | None = None) -> list[Classification]:
        """Label image files, folders, manifests, bytes, Pillow images, NumPy arrays or a DataFrame's rows.

        A volume's answer follows those of its frames.

        Args:
            text: The caption of a single image, or a text to classify by itself.
            columns: Such as `{"age": 58}`, for a model that reads them. A manifest's rows bring their own.
        """
        return self.classify_items(self.with_columns(gather_items(inputs, text), columns))

    @keeping_host_settings()
    def search(
        self,
        text: str | None = None,
        image: ImageSource | Iterable[ImageSource] | None = None,
        k: int = 10,
        fusion: str = DEFAULT_FUSION,
        **options: Unpack[SearchKeywords],
    ) -> SearchResult:
        """The `k` items most like a text, one or more example images, or both. A network refuses.

        Args:
            options: `offset`, `where`, `item`, `liked`, `disliked` and `collapse`, as in `SearchOptions`.
        """
        self.require_index()
        asked = SearchOptions.parse({"k": k, "fusion": fusion, **options})
        [answer] = self.answer_all([self.decode(self.example_items(text, image), asked)])
        if isinstance(answer, Exception):
            raise answer
        return cast(SearchResult, answer)

    @keeping_host_settings()
    def describe(self) -> Description:
        return Description(
            model=self.name,
            kind=self.kind,
            classes=self.classes,
            task=self.task.name,
            columns=self.columns,
            heat_map=self.heat_map_feature() is not None,
        )

    # What each kind of model defines

    @property
    @abstractmethod
    def splits(self) -> SplitRecord:
        """The split that each image and group had when the model was made."""

    @property
    @abstractmethod
    def task(self) -> Task:
        """What its labels are, with its fitted decision rule."""

    @abstractmethod
    def features(self) -> list[Feature]: ...

    @abstractmethod
    def is_blank(self, structure: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """(n,) True for a picture that is flat or pure noise, unless the model was trained on such pictures."""

    @abstractmethod
    def cached_features(self) -> list[Feature]:
        """The features whose extractions making the model left in the cache."""

    @abstractmethod
    def predict(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Predictions:
        """A row for each input, which has a picture, a text that is not empty, or both."""

    @abstractmethod
    def predict_extraction(self, extraction: Extraction) -> Predictions:
        """A row for each item of a collection, from its `extraction` once that has been filled."""

    @abstractmethod
    def user_data(self) -> list[str]:
        """What of its users' data it carries outside its index, as phrases for a person about to share it."""

    @abstractmethod
    def for_workers(self) -> Self:
        """A copy that classifies without the model's files, so that it can be sent to another node."""

    @abstractmethod
    def save(self, folder: Path, earlier: ModelReader | None = None) -> None:
        """Write the model. The files that `earlier` has too are shared with it."""

    # The index, which a network lacks

    @property
    def has_index(self) -> bool:
        return False

    @property
    def indexed_items(self) -> Collection | None:
        return self.require_index().items if self.has_index else None

    def require_index(self) -> "Index":
        raise NoIndex(
            f"{self.name} is a {self.kind}, which has no index. Make one with "
            f"`duoscope build DATA --name NAME --features network/{self.name}`."
        )

    def keeping_items(self, keep: np.ndarray) -> Self:
        """A copy that holds nothing of the indexed items but those to `keep` (n,)."""
        return self

    def without_index(self) -> Self:
        """A copy that holds nothing of the indexed items."""
        return self

    # What follows from the above

    @property
    def family(self) -> str:
        """The name that it is registered under, or for an export, that it was made under."""
        version = re.fullmatch(r"([\w.-]+):\d+", self.name)
        return version[1] if version else self.job["name"]

    @property
    def columns(self) -> list[str]:
        """The manifest columns that it reads besides an image and its text."""
        return []

    @cached_property
    def healthy(self) -> np.ndarray:
        """(m,) True for a class that means that nothing was found."""
        return healthy_mask(self.task, self.job.get("data", {}).get("normal"))

    def unfamiliar_images(self, structure: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """(n,) from the images' `structure` (n, 2) and `novelty` (n,)."""
        too_blank = self.is_blank(structure, novelty) & (self.threshold < _NOVELTY_OF_A_BLANK)
        return too_blank | (novelty > self.threshold)

    def abilities(self) -> set[str]:
        """Some of `classify`, `search by image` and `search by text`."""
        return {"classify"} if self.classes else set()

    def require_classifier(self) -> None:
        if not self.classes:
            raise DuoscopeError(f"{self.name} was built without labels, so it can search but not classify.")

    def heat_map_feature(self) -> Feature | None:
        """The feature that can show where in an image it looked, if there is one."""
        return next((feature for feature in self.features() if feature.has_heat_map), None)

    def extraction(self, collection: Collection) -> Extraction:
        """What must be in the cache for the model to read `collection`."""
        return Extraction(collection, self.features(), self.preprocessing)

    def warm_up(self) -> None:
        """Load and compile now whatever the first request would have to."""
        for feature in self.features():
            feature.prepare()
        self.predict([Picture(Image.new("RGB", (64, 64)))], ["warm"])

    # Decoding

    def with_columns(self, items: list[Item], columns: Cells | None) -> list[Item]:
        """The items, each with these values of the columns that the model reads."""
        if not columns:
            return items
        read = matching_headers(self.columns, list(columns)).values()
        unread = [name for name in columns if name not in read]
        if unread:
            advice = suggest(unread[0], self.columns) if self.columns else "It was not built with `columns/` features."
            raise DuoscopeError(f"{self.name} reads no column '{unread[0]}'. {advice}")
        return [(name, image, with_cells(text, columns)) for name, image, text in items]

    def decode(self, items: Sequence[Item], search: SearchOptions | None = None) -> Request:
        """A request to classify `items`, or with `search`, to search with them as the examples."""

        def picture_at(place: int) -> Picture | None:
            name, image, _ = items[place]
            return None if image is None else self.picture(image, name)

        pictures = map_images(picture_at, [image for _, image, _ in items])
        texts = [text if isinstance(text, TextWithCells) else text.strip() for _, _, text in items]
        return Request([name for name, _, _ in items], pictures, texts, search)

    def picture(self, image: ImageSource, name: str) -> Picture:
        """Decode one image. An error calls it `name`, unless it is a file."""
        try:
            return Picture(self.preprocessing.decode(image))
        except BadImage as error:
            raise DuoscopeError(f"{image if isinstance(image, str | Path) else name}: {error}.") from None

    def example_items(self, text: str | None, images: ImageSource | Iterable[ImageSource] | None) -> list[Item]:
        """A search's text and images as items: one for each example frame, or one for a text alone."""
        text = (text or "").strip()
        items: list[Item] = []
        for number, image in enumerate(listed(images), 1):
            name = f"image {number}"
            items += [(name, frame, text) for frame in self.example_frames(frames_of(image, name), name)]
        if text and not items:
            items.append(("text", None, text))
        return items

    def example_frames(self, frames: Sequence[ImageSource], name: str) -> Sequence[ImageSource]:
        """The frames that stand for a volume in a search: those of its finding, or else some from all through it.

        To look for a finding it classifies every frame, a batch at a time.
        """
        if len(frames) > 1 and has_findings(self.task, self.healthy):
            batches = self._decoded_batches((name, frame, "") for frame in frames)
            predictions = Predictions.concatenate([self.predict(batch.pictures, batch.texts) for batch in batches])
            volume = decide_volume(predictions, self.task, self.healthy)
            if volume.findings:
                frames = [frames[position] for position in volume.frames]
        return sample_frames(frames)

    def _decoded_batches(self, items: Iterable[Item]) -> Iterator[Request]:
        remaining = iter(items)
        for batch in iter(lambda: list(itertools.islice(remaining, BATCH)), []):
            yield self.decode(batch)

    # Answering

    def answer_all(self, requests: Sequence[Request]) -> list[Answer | Exception]:
        """Answer several requests with one pass through the model. Each gets its own answer, or its own error."""
        batch = Batch.of(requests)
        try:
            answer = self._run_batch(batch, requests)
        except Exception as error:
            if len(requests) == 1:
                return [error]
            # Any of them may be the cause, so each goes again by itself.
            return [self.answer_all([request])[0] for request in requests]

        answers: list[Answer | Exception] = []
        for request, rows in zip(requests, batch.rows, strict=True):
            try:
                answers.append(answer(request, rows))
            except Exception as error:  # such as a filter on a column that there is not
                answers.append(error)
        return answers

    def _run_batch(self, batch: Batch, requests: Sequence[Request]) -> Callable[[Request, np.ndarray], Answer]:
        """Do the work that the requests share. The function returned answers one of them, given its rows."""
        predictions = self.predict(batch.pictures, batch.texts)

        def answer(request: Request, rows: np.ndarray) -> Answer:
            if request.search:
                self.require_index()
            return self._classifications(request.ids, predictions.take(rows), any(request.pictures))

        return answer

    @keeping_host_settings()
    def classify_items(self, items: Iterable[Item]) -> list[Classification]:
        """Label `items`, of which only a batch is decoded at a time. A volume is given as its frames."""
        self.require_classifier()
        ids: list[str] = []
        predictions = []
        has_images = False
        for batch in self._decoded_batches(items):
            ids += batch.ids
            predictions.append(self.predict(batch.pictures, batch.texts))
            has_images |= any(batch.pictures)
        return self._classifications(ids, Predictions.concatenate(predictions), has_images) if ids else []

    def _classifications(self, ids: Sequence[str], predictions: Predictions, has_images: bool) -> list[Classification]:
        """An answer for each row, and after each volume's frames, the volume's."""
        self.require_classifier()
        if not predictions.probabilities.any():
            raise DuoscopeError(f"{self.name} was not trained on {'images' if has_images else 'text'}.")
        answers = self._answers(ids, predictions)
        for name, rows in reversed(volumes(ids)):
            answers.insert(rows.stop, self._volume_answer(name, ids[rows], predictions.take(rows)))
        return answers

    def _volume_answer(self, name: str, frame_ids: Sequence[str], frames: Predictions) -> Classification:
        volume = decide_volume(frames, self.task, self.healthy)
        [answer] = self._answers([name], volume.prediction)
        answer["frames"] = [str(frame_ids[position]) for position in volume.frames]
        answer["findings"] = {
            self.classes[finding]: [str(frame_ids[position]) for position in positions]
            for finding, positions in volume.findings.items()
        }
        return answer

    def _answers(self, ids: Sequence[str], predictions: Predictions) -> list[Classification]:
        rows = zip(ids, predictions.answers(self.task), strict=True)
        return [{"id": str(name), **prediction, "model": self.name} for name, prediction in rows]
