"""What pipelines and networks have in common."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from duoscope.data.images.decode import BadImage, ImageSource, Preprocessing, map_images
from duoscope.data.inputs import Item, gather_items, volumes
from duoscope.data.splits import SplitRecord
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Picture
from duoscope.results.answers import Classification, Prediction
from duoscope.storage.model_format import Kind, ModelReader


@dataclass
class Predictions:
    #: (n, m), all zero for an input of which the model reads nothing.
    probabilities: np.ndarray
    #: (n,)
    unfamiliar: np.ndarray

    def answer(self, row: int, classes: Sequence[str]) -> Prediction:
        unfamiliar = bool(self.unfamiliar[row])
        return {
            "label": None if unfamiliar else classes[self.probabilities[row].argmax()],
            "probabilities": dict(zip(classes, self.probabilities[row].tolist(), strict=True)),
            "unfamiliar": unfamiliar,
        }


class Model(ABC):
    kind: ClassVar[Kind]
    #: The splits that reach a fit or a choice.
    fitted_splits: ClassVar[tuple[str, ...]]
    #: `NAME:VERSION`, or the folder that it was opened from.
    name: str = ""
    #: What it was opened from.
    files: ModelReader
    classes: list[str]
    preprocessing: Preprocessing
    #: The resolved job that made it.
    job: dict[str, Any]
    #: An image whose novelty is above this is unfamiliar. 1 is where held-out images put it.
    threshold: float = 1.0

    @property
    @abstractmethod
    def splits(self) -> SplitRecord: ...

    @abstractmethod
    def predict(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Predictions: ...

    @abstractmethod
    def features(self) -> list[Feature]: ...

    @abstractmethod
    def cached_features(self) -> list[Feature]:
        """What making the model left in the cache."""

    @abstractmethod
    def for_workers(self) -> "Model":
        """A copy that classifies without the model's files, so that it can be sent to another node."""

    @property
    def family(self) -> str:
        """The name that it is registered under, or for an export, that it was made under."""
        return found[1] if (found := re.fullmatch(r"([\w.-]+):\d+", self.name)) else self.job["name"]

    def abilities(self) -> set[str]:
        return {"classify"} if self.classes else set()

    def network_feature(self) -> Any:
        """The trained network that the model is or has, if any."""
        return next((feature for feature in self.features() if feature.name.startswith("network/")), None)

    def warm_up(self) -> None:
        """Load and compile now whatever the first request would have to."""
        for feature in self.features():
            feature.prepare()
        self.predict([Picture(Image.new("RGB", (64, 64)))], ["warm"])

    def describe(self) -> dict[str, Any]:
        heat_map = self.network_feature() is not None
        return {"model": self.name, "kind": self.kind, "classes": self.classes, "heat_map": heat_map}

    def classify(self, *inputs: ImageSource | Sequence[ImageSource], text: str | None = None) -> list[Classification]:
        """Label image files, folders, manifests, bytes or Pillow images.

        Args:
            text: The caption of a single image, or a text to classify by itself.
        """
        return self.classify_items(gather_items(inputs, text))

    def classify_items(self, items: Iterable[Item]) -> list[Classification]:
        self.require_classifier()
        answers: list[Classification] = []
        items, images = iter(items), False
        while batch := list(itertools.islice(items, 16)):
            pictures = self._pictures(batch)
            found = self.predict(pictures, [text.strip() for _, _, text in batch])
            answers += self.answers([name for name, _, _ in batch], found)
            images = images or any(pictures)
        return self.completed(answers, images)

    def answers(self, ids: Sequence[str], found: Predictions) -> list[Classification]:
        return [{"id": name, **found.answer(row, self.classes), "model": self.name} for row, name in enumerate(ids)]

    def completed(self, answers: list[Classification], images: bool) -> list[Classification]:
        """With each volume's own answer after its frames': the mean over those that are familiar, if any are."""
        if answers and not any(any(answer["probabilities"].values()) for answer in answers):
            raise DuoscopeError(f"{self.name} was not trained on {'images' if images else 'text'}.")
        for name, rows in reversed(volumes([answer["id"] for answer in answers])):
            frames = [answer for answer in answers[rows] if not answer["unfamiliar"]] or answers[rows]
            mean = np.mean([list(answer["probabilities"].values()) for answer in frames], axis=0)
            whole = Predictions(mean[None], np.array([frames[0]["unfamiliar"]]))
            answers[rows.stop : rows.stop] = self.answers([name], whole)
        return answers

    def require_classifier(self) -> None:
        if not self.classes:
            raise DuoscopeError(f"{self.name} was built without labels, so it can search but not classify.")

    def _pictures(self, items: Sequence[Item]) -> list[Picture | None]:
        def decode(place: int) -> Picture | None:
            name, image, _ = items[place]
            return None if image is None else self.picture(image, name)

        return map_images(decode, [image for _, image, _ in items])

    def picture(self, image: ImageSource, name: str) -> Picture:
        try:
            return Picture(self.preprocessing.decode(image))
        except BadImage as error:
            raise DuoscopeError(f"{image if isinstance(image, str | Path) else name}: {error}.") from None
