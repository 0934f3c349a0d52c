"""A trained network as a model: calibrated, and aware of what is unfamiliar."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from duoscope.classify.ood import NoveltyScorer
from duoscope.config.network_kinds import NETWORKS
from duoscope.data.images.decode import Preprocessing
from duoscope.data.splits import SplitRecord
from duoscope.features.base import Feature, Picture
from duoscope.features.encoders.network import NetworkFeature, Scans
from duoscope.features.extraction import Extraction
from duoscope.features.registry import load_feature, save_feature
from duoscope.models.base import Model
from duoscope.models.predictions import Predictions
from duoscope.results.answers import Description
from duoscope.storage.model_format import Arrays, ModelReader, ModelWriter


class Network(Model):
    """A network classifies images, and has no index.

    Args:
        temperature: What its logits are divided by, to calibrate them.
        splits: Reads its `SplitRecord`, when that is first needed.
        aids: Reads the weights that only training uses, such as a decoder's. Fine-tuning starts from them.
    """

    kind = "network"
    fitted_splits = ("train", "val")

    def __init__(
        self,
        job: dict[str, Any],
        preprocessing: Preprocessing,
        classes: list[str],
        feature: NetworkFeature,
        temperature: float,
        familiarity: NoveltyScorer,
        splits: Callable[[], SplitRecord],
        aids: Callable[[], Arrays],
    ) -> None:
        self.job = job
        self.preprocessing = preprocessing
        self.classes = classes
        self.feature = feature
        self.temperature = temperature
        self.familiarity = familiarity
        self.aids = aids
        self._splits = splits

    @cached_property
    def splits(self) -> SplitRecord:
        return self._splits()

    def features(self) -> list[Feature]:
        return [self.feature]

    def cached_features(self) -> list[Feature]:
        return [self.feature, Scans.of(self.feature.architecture)]

    def describe(self) -> Description:
        description = super().describe()
        description["architecture"] = self.feature.settings
        return description

    def user_data(self) -> list[str]:
        return ["weights trained on your images"]

    def predict(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Predictions:
        present = np.array([picture is not None for picture in pictures], bool)
        if not present.any():
            return self._without_images(len(present))
        given = [picture for picture in pictures if picture]
        return self.predict_extracted(self.feature.extract(given)).spread(present)

    def predict_extraction(self, extraction: Extraction) -> Predictions:
        present = extraction.present(self.feature)
        if not present.any():
            return self._without_images(len(present))
        rows = np.flatnonzero(present)
        return self.predict_extracted(extraction.extracted(self.feature, rows)).spread(present)

    def predict_extracted(self, extracted: np.ndarray) -> Predictions:
        """From the rows that its feature extracted."""
        probabilities = self.task.probabilities(self.feature.logits(extracted), self.temperature)
        novelty = self.familiarity.novelty(self.feature.signature(extracted))
        return Predictions(probabilities, novelty > self.threshold)

    def _without_images(self, count: int) -> Predictions:
        return Predictions(np.zeros((count, len(self.classes))), np.ones(count, bool))

    def for_workers(self) -> Self:
        copy = type(self)(
            job=self.job,
            preprocessing=self.preprocessing,
            classes=self.classes,
            feature=self.feature,
            temperature=self.temperature,
            familiarity=self.familiarity,
            splits=SplitRecord,
            aids=dict,
        )
        copy.name = self.name
        copy.threshold = self.threshold
        return copy

    def save(self, folder: Path, earlier: ModelReader | None = None) -> None:
        writer = ModelWriter(folder, earlier)
        save_feature(self.feature, writer, "network")
        writer.arrays("aids", self.aids())
        writer.arrays("familiarity", vars(self.familiarity))
        writer.table("splits", self.splits.to_table())
        entries = {
            "classes": self.classes,
            "temperature": self.temperature,
            "preprocessing": vars(self.preprocessing),
            "job": self.job,
        }
        writer.finish(self.kind, entries)

    @classmethod
    def load(cls, reader: ModelReader) -> Self:
        stored = reader.manifest.model
        feature = load_feature(reader, "network")
        assert isinstance(feature, NetworkFeature)
        NETWORKS.require(feature.architecture.model)  # a missing plug-in is reported now, not at the first image
        return cls(
            job=stored["job"],
            preprocessing=Preprocessing(**stored["preprocessing"]),
            classes=stored["classes"],
            feature=feature,
            temperature=stored["temperature"],
            familiarity=NoveltyScorer(**reader.arrays("familiarity")),
            splits=lambda: SplitRecord.from_table(reader.table("splits")),
            aids=lambda: reader.arrays("aids"),
        )
