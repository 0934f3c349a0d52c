"""From a train job to a plan that workers can follow. Whatever can be refused is refused here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duoscope.cluster.executors.extract import FEWEST_IMAGES_FOR_RAY, fill_cache
from duoscope.cluster.runtime import is_embedded
from duoscope.config.jobs.train import TrainJob
from duoscope.config.settings import assign
from duoscope.data.attributes import read_attributes
from duoscope.data.collection import DIGEST, Collection, normalise_label
from duoscope.data.images.decode import Preprocessing
from duoscope.data.load import load_collection
from duoscope.data.splits import SplitRecord, assign_splits, resolve_leaks
from duoscope.errors import DuoscopeError
from duoscope.features.encoders.network import Scans
from duoscope.features.extraction import Extraction
from duoscope.host.progress import notice
from duoscope.models.network import Network
from duoscope.networks.architecture import Architecture, head_layers
from duoscope.networks.inference.onnx_runtime import has_gpu
from duoscope.networks.models import network_kind
from duoscope.networks.scans import is_coloured, is_dark
from duoscope.networks.training.plan import Plan, Rows
from duoscope.storage.model_format import Arrays
from duoscope.workflows.registry.resolve import load_network, previous_splits

MOST_CLASSES = 1000


@dataclass
class PreparedTraining:
    #: With every setting chosen.
    job: TrainJob
    plan: Plan
    scans: Extraction

    @property
    def on_ray(self) -> bool:
        """Starting Ray Train can take longer than a few images do on this machine's CPU."""
        few = len(self.scans.collection) < FEWEST_IMAGES_FOR_RAY
        return not (few and self.job.train.workers is None and is_embedded() and not has_gpu())

    def fill_cache(self, *, local: bool = False) -> None:
        fill_cache(self.scans, "Resizing {:,} images", local=local)


class TrainingData:
    """A job's data, split once, for as many trainings as are run on it."""

    def __init__(self, job: TrainJob) -> None:
        _encoder(job)  # refused before the data is read
        self.parent = load_network(job.start_from) if job.start_from else None
        self.preprocessing = self.parent.preprocessing if self.parent else Preprocessing()
        collection, self.notes = resolve_leaks(load_collection(job.data), job.data)
        usable = collection.has("label") & collection.has("image")
        if not usable.any():
            raise DuoscopeError(f"{collection.source} has no labelled image. Use class folders, or a `label` column.")
        if not usable.all():
            notice(f"Left out {(~usable).sum():,} items that have no label or no image.")
        self._earlier = previous_splits(job.name)
        self._earlier.add(self.parent.splits.splits if self.parent else {})
        self.collection = assign_splits(collection.where(usable), job.data, self._earlier, need_val=True)
        self.train, self.val = (self.collection.where(self.collection.in_split(split)) for split in ("train", "val"))
        self.classes = list(self.train.label_counts)
        if not 2 <= len(self.classes) <= MOST_CLASSES:
            raise DuoscopeError(
                f"{collection.source} has {len(self.classes):,} classes among its training rows. "
                f"A network needs from 2 to {MOST_CLASSES:,}."
            )
        if unknown := self.val.label_counts.keys() - set(self.classes):
            raise DuoscopeError(f"{collection.source}: '{min(unknown)}' has val rows but no train rows.")
        if not len(self.val):
            raise DuoscopeError(
                f"{collection.source} has too few groups to spare any for validation, which early stopping and "
                "calibration need. Add data, raise data.val, or mark some rows `val`."
            )
        self._pretrained: dict[tuple[object, ...], tuple[Arrays, int]] = {}

    @cached_property
    def splits(self) -> SplitRecord:
        """Of a network trained here: a fine-tuned one has also seen whatever its parent has."""
        record = SplitRecord.of(self.collection, self._earlier)
        record.add(self.parent.splits.splits if self.parent else {})
        return record

    @cached_property
    def image_traits(self) -> tuple[bool, bool]:
        """Whether the training images are in colour, and whether they are on a dark ground."""
        paths = [path for _, path in sorted(zip(self.train[DIGEST], self.train["image"], strict=True))[:50]]
        found = [(is_coloured(image), is_dark(image)) for image in map(self.preprocessing.decode, paths)]
        coloured, dark = np.mean(found, axis=0).tolist()
        return coloured > 0.05, dark > 0.9

    def prepare(
        self, job: TrainJob, train: Collection | None = None, val: Collection | None = None
    ) -> PreparedTraining:
        """The plan of `job`, on the study's train and val rows or on others of its rows."""
        train, val = train or self.train, val or self.val
        if self.parent:
            job = _inherit(job, self.parent)
        kind, encoder = network_kind(job.model), _encoder(job)
        attributes = read_attributes(job.attributes, train, self.classes) if kind.uses_attributes else None
        initial, side = self._initial_weights(job, encoder)
        job = job.completed(len(train), *self.image_traits, encoder, side)
        count = len(attributes.names) if attributes else 0
        architecture = Architecture(job.model, len(self.classes), count, **job.network.model_dump())
        held_out = self.collection.in_split("test")
        scans = Extraction(self.collection.where(~held_out), [Scans.of(architecture)], self.preprocessing)
        rows = [Rows(np.array(part[DIGEST]), part.targets(self.classes)) for part in (train, val)]
        plan = Plan(
            architecture,
            job.loss,
            job.train,
            job.seed,
            scans.caches["scans"].folder,
            rows[0],
            rows[1],
            attributes,
            initial,
        )
        return PreparedTraining(job, plan, scans)

    def _initial_weights(self, job: TrainJob, encoder: str | None) -> tuple[Arrays, int | None]:
        """The weights to start from, and the input size that a timm encoder was made for."""
        if self.parent:
            return _carried_over(self.parent, self.classes), None
        if not encoder:
            return {}, None
        from duoscope.networks.pretrained import input_side, load_pretrained

        key = (encoder, job.weights, job.network.height, job.network.width)
        if key not in self._pretrained:
            network = load_pretrained(encoder, job.weights, num_classes=0)
            for side in (job.network.height, job.network.width):
                input_side(network, side)
            weights = {f"encoder.0.timm.{name}": value.numpy() for name, value in network.state_dict().items()}
            self._pretrained[key] = weights, job.network.height or job.network.width or input_side(network, None)
        return self._pretrained[key]


def _encoder(job: TrainJob) -> str | None:
    """The timm network that the job names, or else its kind's own."""
    kind = network_kind(job.model)
    if job.network.encoder and not kind.takes_encoder:
        raise DuoscopeError(
            f"The {job.model} model has no encoder. Leave out network.encoder, or use --model finetuned."
        )
    name = job.network.encoder or kind.default_encoder
    return name and name.removeprefix("timm/")


def _inherit(job: TrainJob, parent: Network) -> TrainJob:
    """The job with its parent's architecture. Asking for another is a mistake, not something to ignore."""
    theirs = {f"network.{key}": value for key, value in parent.job["network"].items()} | {"model": parent.job["model"]}
    asked = {f"network.{key}": getattr(job.network, key) for key in job.network.model_fields_set}
    asked |= {"model": job.model} if "model" in job.model_fields_set else {}
    for key, value in asked.items():
        if value is not None and value != theirs[key] and key != "network.dropout":
            raise DuoscopeError(
                f"{key} is {theirs[key]} in {parent.name}, and fine-tuning cannot change it to {value}."
            )
    kept = {key: value for key, value in asked.items() if value is not None}
    return TrainJob.parse(assign(job.model_dump(), theirs | kept | {"start_from": parent.name}))


def _carried_over(parent: Network, classes: list[str]) -> Arrays:
    """The parent's weights, with each output layer's rows moved to the new classes. A new class starts at zero."""
    weights = parent.feature.state | parent.aids()
    known = {normalise_label(name): position for position, name in enumerate(parent.classes)}
    rows = [known.get(normalise_label(name), -1) for name in classes]
    aids = (f"aids.{layer}" for layer in network_kind(parent.job["model"]).class_layers)
    layers = head_layers(weights)[-1], *aids
    for key in {f"{layer}.{part}" for layer in layers for part in ("weight", "bias")} & weights.keys():
        weights[key] = np.concatenate([weights[key], np.zeros_like(weights[key][:1])])[rows]
    return weights
