"""A trained network as a model: calibrated, and aware of what is unfamiliar."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from duoscope.classify.ood import NoveltyScorer
from duoscope.config.network_kinds import NETWORKS
from duoscope.data.images.decode import Preprocessing
from duoscope.data.splits import SplitRecord
from duoscope.features.base import Feature, Picture
from duoscope.features.encoders.network import NetworkFeature, Scans
from duoscope.features.registry import load_feature, save_feature
from duoscope.models.base import Model, Predictions
from duoscope.storage.model_format import Arrays, ModelReader, ModelWriter


class Network(Model):
    """`aids` gives the weights that only training uses, such as a decoder's; fine-tuning starts from them."""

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
        self.job, self.preprocessing, self.classes, self.feature = job, preprocessing, classes, feature
        self.temperature, self.familiarity, self._splits, self.aids = temperature, familiarity, splits, aids

    @cached_property
    def splits(self) -> SplitRecord:
        return self._splits()

    def features(self) -> list[Feature]:
        return [self.feature]

    def cached_features(self) -> list[Feature]:
        return [self.feature, Scans.of(self.feature.architecture)]

    def for_workers(self) -> Self:
        parts = self.job, self.preprocessing, self.classes, self.feature, self.temperature, self.familiarity
        copy = type(self)(*parts, SplitRecord, dict)
        copy.name, copy.threshold = self.name, self.threshold
        return copy

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"architecture": self.feature.settings}

    def predict(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Predictions:
        present = np.array([picture is not None for picture in pictures])
        predictions = Predictions(np.zeros((len(pictures), len(self.classes))), ~present)
        if present.any():
            found = self.predict_extracted(self.feature.extract([picture for picture in pictures if picture]))
            predictions.probabilities[present], predictions.unfamiliar[present] = found.probabilities, found.unfamiliar
        return predictions

    def predict_extracted(self, extracted: np.ndarray) -> Predictions:
        probabilities = softmax(self.feature.logits(extracted).astype(float) / self.temperature, axis=1)
        return Predictions(probabilities, self.familiarity.novelty(self.feature.signature(extracted)) > self.threshold)

    def save(self, folder: Path) -> None:
        writer = ModelWriter(folder)
        save_feature(self.feature, writer, "network")
        writer.arrays("aids", self.aids())
        writer.arrays("familiarity", vars(self.familiarity))
        writer.table("splits", self.splits.to_table())
        model = {"classes": self.classes, "temperature": self.temperature, "preprocessing": vars(self.preprocessing)}
        writer.finish(self.kind, model | {"job": self.job})

    @classmethod
    def load(cls, reader: ModelReader) -> Self:
        model, feature = reader.manifest.model, load_feature(reader, "network")
        assert isinstance(feature, NetworkFeature)
        NETWORKS.require(feature.architecture.model)  # now, not at the first image
        return cls(
            model["job"],
            Preprocessing(**model["preprocessing"]),
            model["classes"],
            feature,
            model["temperature"],
            NoveltyScorer(**reader.arrays("familiarity")),
            lambda: SplitRecord.from_table(reader.table("splits")),
            lambda: reader.arrays("aids"),
        )
