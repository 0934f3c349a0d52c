"""From a build job to its inputs. Whatever can be refused is refused here, before the long work."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from duoscope.config.jobs.build import PAPER_FEATURES, BuildJob
from duoscope.config.space import fill_svm_grid
from duoscope.data.bags import volume_rows
from duoscope.data.collection import Collection
from duoscope.data.images.fitting import fit_preprocessing
from duoscope.data.load import load_collection
from duoscope.data.privacy.paths import public_name
from duoscope.data.privacy.screening import privacy_notes
from duoscope.data.privacy.split_record import SplitRecord
from duoscope.data.splits import assign_splits, resolve_leaks
from duoscope.data.topics import Judgments, Topic
from duoscope.data.vectors import Vectors
from duoscope.errors import DuoscopeError
from duoscope.evaluation.retrieval import read_judged_topics
from duoscope.features.base import Feature
from duoscope.features.extraction import Extraction
from duoscope.features.registry import feature_class
from duoscope.features.thumbnail import THUMBNAILS
from duoscope.models.healthy import check_healthy_class, healthy_mask
from duoscope.storage.model_format import fingerprint
from duoscope.workflows.build.training_rows import TrainingRows, select_training_rows
from duoscope.workflows.build.witnesses import rows_to_learn_from
from duoscope.workflows.registry.resolve import load_network, previous_splits

if TYPE_CHECKING:
    from duoscope.models.network import Network

JudgedTopics = tuple[list[Topic], Judgments]


@dataclass(frozen=True, kw_only=True)
class BuildInputs:
    #: With every setting filled in.
    job: BuildJob
    #: With a split for every labelled row.
    collection: Collection
    #: Not yet fitted.
    features: list[Feature]
    extraction: Extraction
    #: None without labels.
    training: TrainingRows | None
    topics: JudgedTopics | None
    #: What the new model is to record of who was in which split.
    splits: SplitRecord
    #: The splits of the networks among the features.
    seen_by_networks: SplitRecord
    #: For the report.
    notes: list[str]

    def fit_features(self) -> dict[str, Feature]:
        """Fit each feature on the training rows. Their extractions must be in the cache."""
        fitted = {}
        for feature in self.features:
            rows = _rows_to_fit_on(self.collection, self.training)
            if not rows[self.extraction.present(feature)].any():
                # A part that no training row has can still be searched, as in a build without labels.
                rows = _rows_to_fit_on(self.collection, None)
            fitted[feature.name] = self.extraction.fit(feature, rows, self.job.seed)
        return fitted

    def learning_from_witnesses(self, vectors: Vectors) -> Self:
        """The inputs without the training frames that their volume's label is not true of. Those are still indexed."""
        if self.training is None or volume_rows(self.collection) is None:
            return self
        task = self.training.task
        rows = np.flatnonzero(self.training.mask)
        images = vectors.only(feature.name for feature in self.features if feature.part == "image").take(rows)
        healthy = healthy_mask(task, self.job.data.normal)
        keep = np.ones(len(self.collection), bool)
        keep[rows] = rows_to_learn_from(self.collection.take(rows), images, task, healthy, self.job.seed)
        splits = [split if kept else None for split, kept in zip(self.collection["split"], keep, strict=True)]
        narrowed = self.collection.with_column("split", splits)
        return replace(self, training=select_training_rows(narrowed, self.job, self.seen_by_networks))

    def key(self) -> str:
        """Changes with anything that could change the model, so that only the very same job resumes this one."""
        weights = [feature.encoding_key() or feature.extraction_key() for feature in self.features]
        of_columns = [feature for feature in self.features if feature.part == "columns"]
        values = [self.collection[column] for feature in of_columns for column in feature.columns]
        return fingerprint(self.job.model_dump(mode="json"), self.collection.fingerprint(), weights, *values)


def prepare_build(job: BuildJob, loaded: Collection | None = None) -> BuildInputs:
    """`loaded` is the job's collection, if the caller has loaded it already."""
    networks = _load_networks(job)
    resolved = _resolve(job, networks)
    seen_by_networks = _splits_of(networks.values())
    # Rows keep the split that they had in the last version, or for a network among the features.
    earlier = SplitRecord(previous_splits(job.name).splits | seen_by_networks.splits)

    collection, leak_notes = resolve_leaks(loaded or load_collection(job.data, for_models=[job.name]), job.data)
    collection = assign_splits(collection, job.data, earlier, need_val=bool(networks))
    training = select_training_rows(collection, resolved, seen_by_networks) if collection.label_counts else None
    check_healthy_class(training.task.classes if training else [], job.data.normal)

    features = _make_features(job, networks, collection)
    inherited = next((network.preprocessing for network in networks.values()), None)
    preprocessing = fit_preprocessing(collection, inherited)
    return BuildInputs(
        job=resolved,
        collection=collection,
        features=features,
        extraction=Extraction(collection, [*features, THUMBNAILS], preprocessing),
        training=training,
        topics=read_judged_topics(job, collection),
        splits=_record_splits(collection, training, earlier, seen_by_networks),
        seen_by_networks=seen_by_networks,
        notes=[*leak_notes, *privacy_notes(collection), *(training.notes if training else [])],
    )


def _load_networks(job: BuildJob) -> dict[str, "Network"]:
    """The trained networks among the features, by the feature's name as the job gives it."""
    names = [name for name in job.features if feature_class(name).wraps_network]
    return {name: load_network(name.partition("/")[2]) for name in names}


def _resolve(job: BuildJob, networks: Mapping[str, "Network"]) -> BuildJob:
    """The job with each network's exact version, its combiner, and its grid of C and gamma."""
    features = [f"network/{networks[name].name}" if name in networks else name for name in job.features]
    default_combiner = "mlr" if set(job.features) == set(PAPER_FEATURES) else "product"
    changes = {"features": features, "svm": fill_svm_grid(job.svm), "combiner": job.combiner or default_combiner}
    return job.model_copy(update=changes)


def _splits_of(networks: Iterable["Network"]) -> SplitRecord:
    record = SplitRecord()
    for network in networks:
        record.add(network.splits.splits)
    return record


def _make_features(job: BuildJob, networks: Mapping[str, "Network"], collection: Collection) -> list[Feature]:
    """The job's features, less those that read a part that no item has."""
    has_part = {"image": collection.has("image").any(), "text": any(collection.texts), "columns": True}
    features: dict[str, Feature] = {}
    for name in job.features:
        kind = feature_class(name)
        if not has_part[kind.part]:
            continue
        if name in networks:
            trained = networks[name].feature
            feature = kind(f"network/{public_name(networks[name].name)}", trained.settings, trained.state)
        else:
            feature = kind.configure(name, job).checked(collection)
        namesake = features.setdefault(feature.name, feature)
        if namesake is not feature and namesake.extraction_key() != feature.extraction_key():
            raise DuoscopeError(f"Two different networks would both be the feature {feature.name}. Rename a folder.")
    of_columns = [name for name, feature in features.items() if feature.part == "columns"]
    if of_columns and not collection.has("label").any():
        raise DuoscopeError(f"{of_columns[0]} only classifies, and {collection.source} has no labels. Leave it out.")
    if of_columns and len(of_columns) == len(features):
        raise DuoscopeError(f"{of_columns[0]} needs a feature of images or text beside it: default,{of_columns[0]}.")
    if not features:
        names = ", ".join(job.features)
        raise DuoscopeError(f"{collection.source} has nothing for {names} to read. Choose other features.")
    return list(features.values())


def _rows_to_fit_on(collection: Collection, training: TrainingRows | None) -> np.ndarray:
    """(n,) the training rows, or without any, all that are not held out."""
    if training:
        return training.mask
    return ~(collection.in_split("test") | collection.in_split("val"))


def _record_splits(
    collection: Collection, training: TrainingRows | None, earlier: SplitRecord, seen_by_networks: SplitRecord
) -> SplitRecord:
    """Whatever a network among the features trained or stopped on counts as fitted on."""
    record = SplitRecord.of(collection, earlier)
    record.add_rows(collection.where(_rows_to_fit_on(collection, training)), "train")
    record.add({entry: "train" for entry, split in seen_by_networks.splits.items() if split != "test"})
    return record
