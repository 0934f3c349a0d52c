"""The half of a pipeline that reads inputs and classifies them. It needs no index."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from duoscope.classify.ensemble import Ensemble, Votes, cases_reading
from duoscope.classify.ood import NoveltyScorer, OodDetector
from duoscope.data.cells import TextWithCells
from duoscope.data.vectors import Part, Vectors
from duoscope.features.base import Feature, Picture
from duoscope.features.extraction import Extraction, encode_inputs
from duoscope.features.feature_set import FeatureSet
from duoscope.models.manifest import task_entry
from duoscope.models.predictions import Predictions
from duoscope.storage.model_format import ModelReader, ModelWriter
from duoscope.tasks import Task, load_task


@dataclass(frozen=True, kw_only=True)
class PipelineClassifier:
    """Fitted features, and the SVMs over them."""

    features: FeatureSet
    #: None without labels. It then only encodes.
    ensemble: Ensemble | None = None
    #: None without enough labelled images.
    ood_detector: OodDetector | None = None
    #: With its fitted decision rule. None stands for multiclass.
    task: Task | None = None

    @property
    def classes(self) -> list[str]:
        return self.ensemble.classes if self.ensemble else []

    def encode(self, pictures: Sequence[Picture | None], texts: Sequence[str]) -> Vectors:
        """The vectors of inputs that are in memory. No feature is loaded for a part that none of them has."""
        given: dict[Part, bool] = {
            "image": any(pictures),
            "text": any(texts),
            "columns": any(isinstance(text, TextWithCells) for text in texts),
        }
        features = self.features.reading([part for part in given if given[part]])
        return encode_inputs(features, pictures, texts, self.ood_detector)

    def encode_extraction(self, extraction: Extraction) -> Vectors:
        """The vectors of a collection whose features are in the cache."""
        return extraction.vectors(self.features.reading(), self.ood_detector)

    def predict(
        self, vectors: Vectors, unfamiliar_images: np.ndarray | None = None, votes: Votes | None = None
    ) -> Predictions:
        """An input is unfamiliar if its image is, or if it has only a text, in which no feature knows anything.

        Args:
            unfamiliar_images: (n,) as the model judges them. By default, none is.
            votes: The SVMs', if they are known already.
        """
        if self.ensemble is None:
            return Predictions(np.zeros((vectors.count, 0)), np.ones(vectors.count, bool))
        if votes is None:
            votes = self.ensemble.votes(vectors)
        cases = self.ensemble.cases(vectors)
        probabilities = self.ensemble.combine(votes, cases, self.ensemble.chosen)

        unfamiliar = cases == ""
        if unfamiliar_images is not None:
            unfamiliar |= np.isin(cases, cases_reading("image")) & unfamiliar_images
        text_only = np.flatnonzero((cases != "") & ~np.isin(cases, cases_reading("image")))
        if len(text_only):
            unfamiliar[text_only] = ~self._recognises_texts(self.ensemble, vectors, text_only)
        return Predictions(probabilities, unfamiliar)

    def _recognises_texts(self, ensemble: Ensemble, vectors: Vectors, rows: np.ndarray) -> np.ndarray:
        """For each of `rows`, whether some SVM's feature knows anything in its text."""
        recognised = np.zeros(len(rows), bool)
        for feature in self.features.reading(["text"]):
            if feature.name not in ensemble.parts or recognised.all():
                continue
            texts = vectors.matrices[feature.name][rows]
            if feature.least_match is None:
                recognised |= feature.recognises(texts)
            else:  # a sentence encoder reads any letters, so the text must match some training caption
                recognised |= _best_matches(ensemble, feature, texts) >= feature.least_match
        return recognised

    def save(self, writer: ModelWriter) -> dict[str, Any]:
        """Write its files, and return its entries for the manifest."""
        features = self.features.save(writer)
        if self.ensemble:
            self.ensemble.save(writer)
        if self.ood_detector:
            writer.arrays("classifier/familiarity", vars(self.ood_detector.scorer))
        ood_feature = self.ood_detector.feature if self.ood_detector else None
        entries = {"classes": self.classes, "features": features, "judge": ood_feature}
        return entries | task_entry(self.task) if self.task else entries

    @classmethod
    def load(cls, reader: ModelReader) -> Self:
        stored = reader.manifest.model
        ood_detector = None
        if stored["judge"]:
            ood_detector = OodDetector(stored["judge"], NoveltyScorer(**reader.arrays("classifier/familiarity")))
        return cls(
            features=FeatureSet.load(reader, stored["features"]),
            ensemble=Ensemble.load(reader) if stored["classes"] else None,
            ood_detector=ood_detector,
            task=load_task(stored["classes"], stored["task"]) if "task" in stored else None,
        )


def _best_matches(ensemble: Ensemble, feature: Feature, vectors: np.ndarray) -> np.ndarray:
    """(n,) the similarity of each of the `vectors` (n, d) to the most similar training row."""
    scaler = ensemble.scalers[feature.name]
    scaled = ensemble.references.matrices[feature.name][ensemble.references.has(feature.name)]
    similarities = feature.scorer(scaled / scaler.scale + scaler.centre)
    blocks = np.array_split(vectors, len(vectors) // 512 + 1)  # bounds the matrix of similarities
    return np.concatenate([similarities(block).max(axis=1) for block in blocks])
