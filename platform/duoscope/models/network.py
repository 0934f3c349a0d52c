"""A trained network as a model: calibrated, and aware of what is unfamiliar."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from duoscope.classify.ood import NoveltyScorer
from duoscope.config.network_kinds import NETWORKS
from duoscope.data.images.decode import Preprocessing
from duoscope.data.privacy.paths import hide_paths
from duoscope.data.privacy.split_record import SplitRecord
from duoscope.features.base import Feature, Picture
from duoscope.features.encoders.network import NetworkFeature, Scans
from duoscope.features.extraction import Extraction
from duoscope.features.registry import load_feature, save_feature
from duoscope.features.structure import STRUCTURE, StructureFloor
from duoscope.models.base import Model
from duoscope.models.manifest import task_entry
from duoscope.models.predictions import Predictions
from duoscope.results.answers import Description
from duoscope.storage.model_format import Arrays, ModelReader, ModelWriter
from duoscope.tasks import Task, load_task
from duoscope.tasks.multiclass import Multiclass

#: Training images' novelty is about this or less. A blank picture as near as that is what the network was trained on.
_TYPICAL_NOVELTY = 0.42


class Network(Model):
    """A network classifies images, and has no index.

    Args:
        temperature: What its logits are divided by, to calibrate them.
        splits: Reads its `SplitRecord`, when that is first needed.
        task: With its fitted decision rule. By default, it is multiclass.
        structure_floor: None for a network from before format 3, which did not record it.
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
        structure_floor: StructureFloor | None = None,
        task: Task | None = None,
    ) -> None:
        self.job = job
        self.preprocessing = preprocessing
        self.classes = classes
        self.feature = feature
        self.temperature = temperature
        self.familiarity = familiarity
        self.structure_floor = structure_floor
        self.aids = aids
        self._splits = splits
        self._task = task or Multiclass(classes)

    @property
    def task(self) -> Task:
        return self._task

    @cached_property
    def splits(self) -> SplitRecord:
        return self._splits()

    def features(self) -> list[Feature]:
        return [self.feature]

    def cached_features(self) -> list[Feature]:
        return [self.feature, Scans.of(self.feature.architecture), STRUCTURE]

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
        return self.predict_extracted(self.feature.extract(given), STRUCTURE.extract(given)).spread(present)

    def predict_extraction(self, extraction: Extraction) -> Predictions:
        present = extraction.present(self.feature)
        if not present.any():
            return self._without_images(len(present))
        rows = np.flatnonzero(present)
        extracted = extraction.extracted(self.feature, rows)
        return self.predict_extracted(extracted, extraction.structure()[rows]).spread(present)

    def predict_extracted(self, extracted: np.ndarray, structure: np.ndarray) -> Predictions:
        """From the rows that its feature extracted, and the images' `structure` (n, 2)."""
        probabilities = self.task.probabilities(self.feature.logits(extracted), self.temperature)
        novelty = self.familiarity.novelty(self.feature.signature(extracted))
        return Predictions(probabilities, self.unfamiliar_images(structure, novelty))

    def is_blank(self, structure: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        if self.structure_floor:
            return self.structure_floor.is_blank(structure)
        return StructureFloor().is_blank(structure) & (novelty > _TYPICAL_NOVELTY)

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
            task=self.task,
            structure_floor=self.structure_floor,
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
        entries: dict[str, Any] = {
            "classes": self.classes,
            "temperature": self.temperature,
            "preprocessing": self.preprocessing.settings(),
            **task_entry(self.task),
            "job": hide_paths(self.job),
        }
        if self.structure_floor:
            entries["structure_floor"] = vars(self.structure_floor)
        writer.finish(self.kind, entries)

    @classmethod
    def load(cls, reader: ModelReader) -> Self:
        stored = reader.manifest.model
        feature = load_feature(reader, "network")
        assert isinstance(feature, NetworkFeature)
        NETWORKS.require(feature.architecture.model)  # a missing plug-in is reported now, not at the first image
        return cls(
            job=stored["job"],
            preprocessing=Preprocessing.from_stored(stored["preprocessing"], reader.manifest.format),
            classes=stored["classes"],
            feature=feature,
            temperature=stored["temperature"],
            familiarity=NoveltyScorer(**reader.arrays("familiarity")),
            splits=lambda: SplitRecord.load(reader),
            aids=lambda: reader.arrays("aids"),
            task=load_task(stored["classes"], stored.get("task")),
            structure_floor=StructureFloor(**stored["structure_floor"]) if "structure_floor" in stored else None,
        )
