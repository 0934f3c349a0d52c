"""From a train job to a plan that workers can follow. Whatever can be refused is refused here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.extract import fill_cache
from duoscope.config.jobs.train import TrainJob
from duoscope.data.attributes import Attributes, read_attributes
from duoscope.data.bags import Bags
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.decode import map_images
from duoscope.data.images.fitting import fit_preprocessing
from duoscope.data.load import load_collection
from duoscope.data.privacy.screening import privacy_notes
from duoscope.data.privacy.split_record import SplitRecord
from duoscope.data.splits import assign_splits, resolve_leaks
from duoscope.errors import DuoscopeError
from duoscope.features.encoders.network import Scans
from duoscope.features.extraction import Extraction
from duoscope.host.progress import notice
from duoscope.models.healthy import check_healthy_class, healthy_mask
from duoscope.models.network import Network
from duoscope.networks.architecture import Architecture
from duoscope.networks.image_traits import ImageSummary, ImageTraits
from duoscope.networks.models import network_kind
from duoscope.networks.training.plan import Plan, Rows
from duoscope.networks.training.rehearsal import ParentKnowledge
from duoscope.storage.model_format import Arrays
from duoscope.tasks import Task, task_of
from duoscope.workflows.registry.resolve import load_network, previous_splits
from duoscope.workflows.train import fine_tuning
from duoscope.workflows.train.sampling import sample_each_class

MOST_CLASSES = 1000


@dataclass
class PreparedTraining:
    """One training, ready to run once `scans` are in the cache."""

    #: With every setting chosen.
    job: TrainJob
    plan: Plan
    #: The resizing of the train and val images.
    scans: Extraction

    def fill_cache(self, executor: Executor) -> None:
        fill_cache(self.scans, "Resizing {:,} images", executor=executor)


class _Start(NamedTuple):
    """The weights that training starts from."""

    weights: Arrays
    #: The input size that a timm encoder is to have, where the job gives none.
    side: int | None = None


class TrainingData:
    """A job's data and parent, read and split once for as many trainings as differ only in their other settings.

    Args:
        rivals: Other networks that will be fine-tuned on this data and compared. No image or group that one of them
            was fitted on becomes a test row, so all get the same split.
    """

    def __init__(self, job: TrainJob, rivals: Sequence[Network] = ()) -> None:
        _encoder_name(job)  # a wrong one is refused before the data is read
        self.parent = load_network(job.start_from) if job.start_from else None
        #: The parent, if its classes and what it knows are to be kept.
        self.kept_parent = self.parent if job.keep_parent else None

        settings = fine_tuning.inherit_task(job.data, self.kept_parent) if self.kept_parent else job.data
        collection, leak_notes = resolve_leaks(load_collection(settings, for_models=[job.name]), job.data)
        #: What the report must say of the data.
        self.notes = [*leak_notes, *privacy_notes(collection)]
        self._earlier = previous_splits(job.name)
        for network in filter(None, [self.parent, *rivals]):
            self._earlier.add(network.splits.splits)
        self.collection = assign_splits(_labelled_images(collection), job.data, self._earlier, need_val=True)
        self.train = self.collection.where(self.collection.in_split("train"))
        self.val = self.collection.where(self.collection.in_split("val"))
        self.preprocessing = fit_preprocessing(self.collection, self.parent.preprocessing if self.parent else None)

        self.task = self._choose_task()
        self.classes = self.task.classes
        self._check_val_rows()
        self._normal = job.data.normal
        if self.parent and self._normal is None:
            self._normal = fine_tuning.inherited_healthy_class(self.parent, self.classes)
        check_healthy_class(self.classes, self._normal)
        if self.kept_parent and job.attributes:
            notice("The attributes are not read, since only the head is trained. keep_parent=false uses them.")
        self._pretrained: dict[tuple[object, ...], _Start] = {}

    def _choose_task(self) -> Task:
        """The data's task, for the classes that the training rows have and those that are kept from the parent."""
        task = task_of(self.train)
        if self.kept_parent and task.classes:
            note = fine_tuning.describe_classes(self.kept_parent, task.classes)
            if note:
                notice(note)
                self.notes.append(note)
            task = fine_tuning.joined_task(self.kept_parent, self.train)
        fewest = 2 if task.exclusive else 1
        if not fewest <= len(task.classes) <= MOST_CLASSES:
            raise DuoscopeError(
                f"{self.collection.source} has {len(task.classes):,} classes among its training rows. "
                f"A network needs from {fewest} to {MOST_CLASSES:,}."
            )
        return task

    def _check_val_rows(self) -> None:
        source = self.collection.source
        if not len(self.val):
            raise DuoscopeError(
                f"{source} has too few groups to spare any for validation, which early stopping and "
                "calibration need. Add data, raise data.val, or mark some rows `val`."
            )
        unknown = self.val.where(self.task.strata(self.task.targets(self.val)) < 0)
        if len(unknown):
            raise DuoscopeError(f"{source}: '{min(unknown['label'])}' has val rows but no train rows.")

    @cached_property
    def splits(self) -> SplitRecord:
        """The record of a network trained here. A fine-tuned one has also seen whatever its parent has."""
        record = SplitRecord.of(self.collection, self._earlier)
        if self.parent:
            record.add(self.parent.splits.splits)
        return record

    @cached_property
    def image_traits(self) -> ImageTraits:
        """What a sample of each class's training images shows."""
        rows, strata = sample_each_class(self.train, self.task, about=1000, fewest=4, most=32)
        images = rows["image"]
        summaries = map_images(lambda row: ImageSummary.of(self.preprocessing.decode(images[row])), images)
        members = (np.flatnonzero(strata == stratum) for stratum in np.unique(strata))
        return ImageTraits.of([[summaries[row] for row in own] for own in members])

    def bags(self, rows: Collection) -> Bags | None:
        """The volumes among `rows` whose label may be true of only a few frames."""
        healthy = healthy_mask(self.task, self._normal)
        return Bags.of(rows, self.task.indicators(self.task.targets(rows)), healthy, exclusive=self.task.exclusive)

    def _rows(self, rows: Collection) -> Rows:
        return Rows(np.array(rows[DIGEST]), self.task.targets(rows), self.bags(rows))

    def prepare(
        self, job: TrainJob, train: Collection | None = None, val: Collection | None = None
    ) -> PreparedTraining:
        """Plan `job` on the train and val rows, or on the given ones, such as those of a fold."""
        train = train or self.train
        val = val or self.val
        job = self._inheriting(job, self.parent) if self.parent else self._suiting_the_images(job)

        self._check_kind(job.model)
        attributes = self._attributes(job, train)
        attribute_count = len(attributes.names) if attributes else 0
        if self.kept_parent:
            attribute_count = self.kept_parent.feature.architecture.attributes

        start = self._start(job)
        job = job.with_defaults(len(train), start.side, one_shape=self.image_traits.one_shape)
        architecture = Architecture(job.model, len(self.classes), attribute_count, **job.network.model_dump())
        train_and_val = self.collection.where(~self.collection.in_split("test"))
        scans = Extraction(train_and_val, [Scans.of(architecture)], self.preprocessing)
        plan = Plan(
            architecture=architecture,
            loss=job.loss,
            loop=job.train,
            seed=job.seed,
            cache=scans.caches["scans"].folder,
            train=self._rows(train),
            val=self._rows(val),
            attributes=attributes,
            initial=start.weights,
            task=self.task,
            parent=self._parent_knowledge,
        )
        return PreparedTraining(job, plan, scans)

    def _check_kind(self, model: str) -> None:
        if not (self.task.exclusive or network_kind(model).learns_findings()):
            raise DuoscopeError(
                f"The {model} model has a loss for one class an image, and {self.collection.source} is "
                f"{self.task.name}. Use another --model, such as finetuned."
            )

    def _attributes(self, job: TrainJob, train: Collection) -> Attributes | None:
        """Those of the training rows, if the training reads any."""
        if self.kept_parent or not network_kind(job.model).uses_attributes:
            return None
        members = self.task.indicators(self.task.targets(train)) == 1
        return read_attributes(job.attributes, train, members, by_image=not self.task.exclusive)

    def _suiting_the_images(self, job: TrainJob) -> TrainJob:
        """Choose the encoder, and how the images are read, where the job leaves that open."""
        traits = self.image_traits
        colour = traits.coloured if job.network.colour is None else job.network.colour
        job = job.filled(
            {
                "network.colour": colour,
                "network.clear_borders": traits.dark and not colour and not traits.findings_at_border,
                "network.standardise": not traits.brightness_matters,
            }
        )
        return job.model_copy(update={"network": job.network.model_copy(update={"encoder": _encoder_name(job)})})

    def _inheriting(self, job: TrainJob, parent: Network) -> TrainJob:
        job = fine_tuning.inherit_settings(job, parent, self.image_traits)
        if self.kept_parent:
            job = job.model_copy(update={"data": fine_tuning.inherit_task(job.data, parent)})
        job = job.filled({"data.normal": self._normal})
        return job.filled(fine_tuning.head_training_defaults(parent)) if self.kept_parent else job

    @cached_property
    def _parent_knowledge(self) -> ParentKnowledge | None:
        if self.kept_parent is None:
            return None
        return fine_tuning.parent_knowledge(self.kept_parent, self.task, task_of(self.train).classes)

    def _start(self, job: TrainJob) -> _Start:
        if self.parent:
            return _Start(fine_tuning.inherited_weights(self.parent, self.classes))
        network = job.network
        if not network.encoder:
            return _Start({})
        key = (network.encoder, job.weights, network.height, network.width, job.follows_recipe)
        if key not in self._pretrained:
            self._pretrained[key] = _pretrained_start(network.encoder, job, self.image_traits.longest_side)
        return self._pretrained[key]


def _labelled_images(collection: Collection) -> Collection:
    usable = collection.has("label") & collection.has("image")
    if not usable.any():
        raise DuoscopeError(f"{collection.source} has no labelled image. Use class folders, or a `label` column.")
    if not usable.all():
        notice(f"Left out {(~usable).sum():,} items that have no label or no image.")
    return collection.where(usable)


def _encoder_name(job: TrainJob) -> str | None:
    """The timm network that the job names, or else its kind's own."""
    kind = network_kind(job.model)
    if job.network.encoder and not kind.takes_encoder:
        raise DuoscopeError(
            f"The {job.model} model has no encoder. Leave out network.encoder, or use --model finetuned."
        )
    name = job.network.encoder or kind.default_encoder
    return name.removeprefix("timm/") if name else None


def _pretrained_start(encoder: str, job: TrainJob, longest_side: int) -> _Start:
    from duoscope.networks.pretrained import input_side, load_pretrained, resize_input, side_for_images

    network = load_pretrained(encoder, job.weights, num_classes=0)
    height = job.network.height
    width = job.network.width
    for wanted in (height, width):
        input_side(network, wanted)  # refuses a size that the encoder cannot take
    usual = side_for_images(network, longest_side) if job.follows_recipe else input_side(network, None)
    side = height or width or usual
    # Now, or the position embeddings would not fit the network that is trained, and would be left out.
    resize_input(network, height or side, width or side)
    weights = {f"encoder.0.timm.{name}": value.numpy() for name, value in network.state_dict().items()}
    return _Start(weights, side)
