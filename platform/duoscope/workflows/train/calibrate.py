"""From trained weights to a model: its temperature, what is familiar to it, and a memory of its classes.

All of it is fitted on train and val rows.
"""

import math
from dataclasses import dataclass

import numpy as np

from duoscope.classify.calibration import fit_temperature
from duoscope.classify.ood import NoveltyScorer
from duoscope.cluster.executors.extract import extract_all, fill_cache
from duoscope.data.collection import Collection
from duoscope.data.images.perturbation import Perturbed
from duoscope.data.splits import leakage_groups
from duoscope.features.encoders.network import NetworkFeature
from duoscope.features.extraction import Extraction
from duoscope.features.structure import StructureFloor
from duoscope.models.network import Network
from duoscope.networks.architecture import AUXILIARY_PREFIX
from duoscope.networks.new_site import with_new_site
from duoscope.networks.training.checkpoint import Checkpoint
from duoscope.networks.training.rehearsal import ClassMemory
from duoscope.workflows.train.prepare import PreparedTraining, TrainingData
from duoscope.workflows.train.sampling import sample_each_class, sample_rows

#: With fewer val rows than this, a fine-tuned network keeps its parent's temperature.
FEWEST_ROWS_TO_RECALIBRATE = 100
_MOST_VAL_ROWS = 5000


def calibrate(data: TrainingData, prepared: PreparedTraining, trained: Checkpoint) -> Network:
    """Make the model that has the `trained` weights."""
    weights = {key: value.numpy() for key, value in trained.network.items()}
    auxiliary = {key: value for key, value in weights.items() if key.startswith(AUXILIARY_PREFIX)}
    predicting = {key: value for key, value in weights.items() if key not in auxiliary}
    feature = NetworkFeature("network/trained", vars(prepared.plan.architecture), predicting)

    calibration = _Calibration(data, feature)
    memory = calibration.class_memory()
    if prepared.plan.parent:
        memory = prepared.plan.parent.memory.joined(memory)
    return Network(
        job=prepared.job.model_dump(mode="json"),
        preprocessing=data.preprocessing,
        classes=data.classes,
        feature=feature,
        temperature=calibration.temperature(),
        familiarity=calibration.familiarity(),
        structure_floor=calibration.structure_floor(),
        splits=lambda: data.splits,
        aids=lambda: auxiliary | memory.to_arrays(),
    )


@dataclass
class _Calibration:
    """The fits that need the trained network's outputs. Those are cached, so a row that two fits read costs once."""

    data: TrainingData
    feature: NetworkFeature

    def temperature(self) -> float:
        parent = self.data.kept_parent
        if parent and len(self.data.val) < FEWEST_ROWS_TO_RECALIBRATE:
            return parent.temperature
        val = sample_rows(self.data.val, _MOST_VAL_ROWS)
        return fit_temperature(self.feature.logits(self._extract(val)), self.data.task.targets(val))

    def familiarity(self) -> NoveltyScorer:
        parent = self.data.kept_parent
        return self._extended_familiarity(parent.familiarity) if parent else self._new_familiarity()

    def _new_familiarity(self) -> NoveltyScorer:
        """Fit the shape of what is familiar on the train rows, and its edge on the val rows."""
        train = self.data.train
        val = self.data.val
        scorer = NoveltyScorer.fit(
            clean=self._signatures(sample_rows(train, 400)),
            perturbed=self._perturbed_signatures(sample_rows(train, 300), fewest=300),
        )
        return scorer.calibrated(
            clean=scorer.novelty(self._signatures(sample_rows(val, _MOST_VAL_ROWS))),
            perturbed=scorer.novelty(self._perturbed_signatures(sample_rows(val, 200), fewest=150)),
        )

    def _extended_familiarity(self, inherited: NoveltyScorer) -> NoveltyScorer:
        """The encoder was frozen, so the parent's scorer still holds, and only the new site has to be added."""
        collection = self.data.collection
        rows = self._class_sample(collection.where(collection.in_split("train") | collection.in_split("val")), 400)
        return with_new_site(inherited, self._signatures(rows), self.data.task.targets(rows), leakage_groups(rows))

    def class_memory(self) -> ClassMemory:
        """What a later fine-tuning rehearses in place of these training images."""
        rows = self._class_sample(self.data.train, 200)
        return ClassMemory.fit(self.feature.embeddings(self._extract(rows)), self.data.task.targets(rows))

    def structure_floor(self) -> StructureFloor:
        """How plain a picture may be before it counts as blank."""
        rows = self._class_sample(self.data.train, 200)
        extraction = Extraction(rows, [self.feature], self.data.preprocessing)
        fill_cache(extraction)
        floor = StructureFloor.fit(extraction.structure(), self.data.task.targets(rows))
        inherited = self.data.kept_parent.structure_floor if self.data.kept_parent else None
        if inherited is None:
            return floor
        return StructureFloor(min(floor.contrast, inherited.contrast), min(floor.coherence, inherited.coherence))

    def _class_sample(self, rows: Collection, about: int) -> Collection:
        return sample_each_class(rows, max(about // len(rows.label_counts), 10))

    def _extract(self, rows: Collection) -> np.ndarray:
        return extract_all(self.feature, rows, self.data.preprocessing)

    def _signatures(self, rows: Collection) -> np.ndarray:
        return self.feature.signature(self._extract(rows))

    def _perturbed_signatures(self, rows: Collection, fewest: int) -> np.ndarray:
        """Those of copies such as another device might make: up to four of each image, to have `fewest` in all."""
        copies = min(math.ceil(fewest / len(rows)), 4)
        perturbations = [Perturbed(**vars(self.data.preprocessing), draw=draw) for draw in range(copies)]
        extracted = [extract_all(self.feature, rows, perturbation) for perturbation in perturbations]
        return self.feature.signature(np.concatenate(extracted))
