"""From trained weights to a model: its calibration, what is familiar to it, and a memory of its classes.

All of it is fitted on train and val rows.
"""

import math
from dataclasses import dataclass

import numpy as np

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
from duoscope.networks.training.rehearsal import ClassMemory, ParentKnowledge
from duoscope.tasks.base import UNKNOWN, Task
from duoscope.workflows.train.prepare import PreparedTraining, TrainingData
from duoscope.workflows.train.sampling import ClassSample, sample_each_class, sample_rows, sample_volumes_of_each_class

#: With fewer val rows than this, a fine-tuned network keeps its parent's calibration.
FEWEST_ROWS_TO_RECALIBRATE = 100
_MOST_VAL_ROWS = 5000


def calibrate(data: TrainingData, prepared: PreparedTraining, trained: Checkpoint) -> Network:
    """Make the model that has the `trained` weights."""
    weights = {key: value.numpy() for key, value in trained.network.items()}
    auxiliary = {key: value for key, value in weights.items() if key.startswith(AUXILIARY_PREFIX)}
    predicting = {key: value for key, value in weights.items() if key not in auxiliary}
    feature = NetworkFeature("network/trained", vars(prepared.plan.architecture), predicting)

    calibration = _Calibration(data, feature)
    task, temperature = calibration.task_and_temperature(prepared.plan.parent)
    memory = calibration.class_memory()
    if prepared.plan.parent:
        memory = prepared.plan.parent.memory.joined(memory)
    return Network(
        job=prepared.job.model_dump(mode="json"),
        preprocessing=data.preprocessing,
        classes=task.classes,
        task=task,
        feature=feature,
        temperature=temperature,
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

    def task_and_temperature(self, knowledge: ParentKnowledge | None) -> tuple[Task, float]:
        """The way from logits to decisions. A few val rows change nothing of it that a parent has fitted."""
        task = self.data.task
        val = sample_rows(self._telling_rows(self.data.val, _MOST_VAL_ROWS), _MOST_VAL_ROWS)
        logits = self.feature.logits(self._extract(val))
        targets = task.targets(val)
        parent = self.data.kept_parent
        if parent is None or knowledge is None or len(val) >= FEWEST_ROWS_TO_RECALIBRATE:
            return task.calibrated(logits, targets)
        if task.exclusive:
            return task, parent.temperature
        # Findings are calibrated one by one, so a new one can be fitted while the parent's are left alone.
        return task.calibrated(logits, np.where(knowledge.known, UNKNOWN, targets))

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
        rows, strata = self._class_sample(collection.where(~collection.in_split("test")), 400)
        return with_new_site(inherited, self._signatures(rows), strata, leakage_groups(rows))

    def class_memory(self) -> ClassMemory:
        """What a later fine-tuning rehearses in place of these training images."""
        rows, strata = self._class_sample(self._telling_rows(self.data.train, 1000), 200)
        return ClassMemory.fit(self.feature.embeddings(self._extract(rows)), strata)

    def structure_floor(self) -> StructureFloor:
        """How plain a picture may be before it counts as blank."""
        rows, strata = self._class_sample(self.data.train, 200)
        extraction = Extraction(rows, [self.feature], self.data.preprocessing)
        fill_cache(extraction)
        floor = StructureFloor.fit(extraction.structure(), strata)
        inherited = self.data.kept_parent.structure_floor if self.data.kept_parent else None
        if inherited is None:
            return floor
        return StructureFloor(min(floor.contrast, inherited.contrast), min(floor.coherence, inherited.coherence))

    def _telling_rows(self, rows: Collection, about: int) -> Collection:
        """The rows that their label is true of. If there are volumes, only `about` this many rows are looked at.

        Taken at their word, the healthy frames of diseased volumes would teach the model never to be confident.
        """
        if self.data.bags(rows) is None:
            return rows
        sample = sample_volumes_of_each_class(rows, self.data.task, about)
        bags = self.data.bags(sample)
        if bags is None:
            return sample
        probabilities = self.data.task.probabilities(self.feature.logits(self._extract(sample)))
        return sample.take(np.unique(bags.stand_ins(probabilities)))

    def _class_sample(self, rows: Collection, about: int) -> ClassSample:
        return sample_each_class(rows, self.data.task, about, fewest=10)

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
