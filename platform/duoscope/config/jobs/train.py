"""The settings of a `train`, and of a `compare` of several."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt

from duoscope.config.jobs.base import Job
from duoscope.config.locations import Location
from duoscope.config.network_kinds import NetworkName
from duoscope.config.settings import Listed, Settings, UserPath, assign
from duoscope.errors import DuoscopeError

#: With this many training images, there is more to gain from fine detail than from the strongest augmentation.
_FEWEST_ROWS_FOR_FINE_DETAIL = 1000


class NetworkSettings(Settings):
    """What shapes the network. A setting left empty is chosen to suit the model and the data."""

    encoder: str | None = None
    """A timm network as the image encoder. Without one, `dual-stream` has the paper's two linear layers."""
    height: int | None = Field(None, ge=8, le=1024)
    width: int | None = Field(None, ge=8, le=1024)
    colour: bool | None = None
    """Read the images in colour. By default they are if any class has some, however little."""
    clear_borders: bool | None = None
    """Blacken white regions that touch the border, such as the wedges that OCT devices leave."""
    standardise: bool | None = None
    """Take each image's brightness and contrast out. By default they stay only where the classes differ in them."""
    hidden: int = Field(512, ge=1, le=8192)
    latent: int = Field(64, ge=1, le=4096)
    dropout: float = Field(0.2, ge=0, lt=1)
    """The classifier's dropout (the paper's Table 4). 0 switches it off."""
    batch_norm: bool = True
    """Whether the classifier's hidden layer has batch normalisation (the paper's Table 4)."""


class LossSettings(Settings):
    """The weights of the loss's terms. Equation numbers are the OCT paper's."""

    cross: float = Field(1.0, ge=0)
    """The weight of the cross-reconstruction in Eq. 4."""
    latent: float | None = None
    """The weight of the latent loss in Eq. 4. A negative one gives the equation as it is printed."""
    congruence: float = Field(1.0, ge=0)
    """The weight of Eq. 8 in Eq. 7."""
    class_weights: bool | Literal["mild"] | None = None
    """True weighs each class by its rarity, as in Eq. 6, which makes rare classes likelier answers. `mild` weighs by
    the root of that, and leaves the probabilities true to how common each class is."""


class LoopSettings(Settings):
    """How the network is trained. A setting left empty is chosen to suit the model and the number of images."""

    workers: int | None = Field(None, ge=1)
    """By default one for each GPU, or a single one with a node's CPUs. A few images then train without Ray."""
    min_workers: int | None = Field(None, ge=1)
    """On a cluster, training goes on with as few as this, and grows again. By default half of `workers`."""
    epochs: int | None = Field(None, ge=1)
    classifier_epochs: int | None = Field(None, ge=1)
    """For the classifier that follows an autoencoder."""
    batch: int | None = Field(None, ge=2)
    """Over all the workers together."""
    learning_rate: float | None = Field(None, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    patience: int | None = Field(None, ge=1)
    """Stop a stage after this many epochs without a better validation loss. By default 6, or more on a small set."""
    augment: bool | None = None
    """Vary the training images' framing, sharpness, contrast and noise."""
    augment_share: float = Field(0.7, gt=0, le=1)
    """The share of the images that `augment` changes in an epoch. The others show what a crop or blur would hide."""
    augment_strength: float | None = Field(None, gt=0, le=1)
    """How far `augment` goes. At a half or less it stretches little, and adds no blur or noise."""
    mirror: bool = False
    """Let `augment` swap left and right. Use it only where the side of a finding does not matter."""
    average_weights: bool | None = None
    """Validate and keep a running average of the weights, which varies less from epoch to epoch than they do."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    checkpoint_seconds: float = Field(30, ge=0)
    """The least time between checkpoints."""
    restarts: int = Field(3, ge=0)
    """How often lost workers are restarted."""


class TrainSettings(Settings):
    """What `train`, `compare` and the tuning of a network have in common."""

    model: NetworkName = "finetuned"
    network: NetworkSettings = NetworkSettings()
    loss: LossSettings = LossSettings()
    train: LoopSettings = LoopSettings()
    attributes: Location | None = None
    """A table of attributes by class or by image. By default, the shipped one for retinal OCT."""
    weights: UserPath | None = None
    """A folder of pretrained weights, used instead of the hub."""
    start_from: str | None = None
    """A trained network to fine-tune, which is then the parent. Its `model` and `network` settings are kept."""
    keep_parent: bool = True
    """Keep the parent's classes, what it knows of them and what it refuses, by training only its head. False trains
    the whole network for the new data's classes alone, as a different task needs."""

    def filled(self, values: Mapping[str, object]) -> Self:
        """A copy with `values`, under keys such as `train.epochs`, in those of the settings that are empty."""
        settings = self.model_dump()
        for key, value in values.items():
            section, name = key.split(".")
            if settings[section][name] is None:
                settings[section][name] = value
        return self.parse(settings)

    @property
    def follows_recipe(self) -> bool:
        """Whether the defaults are fitted to any images. The papers' models, and fine-tuning, have their own."""
        return self.model == "finetuned" and not self.start_from

    def with_defaults(self, rows: int, side: int | None = None, *, one_shape: bool = False) -> Self:
        """A copy with no setting left empty.

        Args:
            rows: The number of training images.
            side: The pixels a side that the encoder is to read.
            one_shape: Whether the images all have the same ratio of width to height.
        """
        encoder = self.network.encoder
        batch = 16 if encoder else 64
        if rows >= 10_000:
            batch *= 4
        batch = min(self.train.batch or batch, max(rows, 2))
        steps = max(rows // batch, 1)
        images_to_see = 2000 if encoder and encoder.startswith("inception") else 5000
        job = self.filled(_recipe(rows, one_shape)) if self.follows_recipe else self
        job = job.filled(
            {
                "network.height": side or 128,
                "network.width": side or 512,
                "network.colour": False,
                "network.clear_borders": False,
                "network.standardise": True,
                # The paper's weight is far too small to steer a pretrained encoder.
                "loss.latent": 30 if encoder else 0.005,
                "loss.class_weights": True,
                # A small set is gone through often enough to be learned; a large one, a few times.
                "train.epochs": min(max(math.ceil(images_to_see / rows), 5), 40),
                "train.classifier_epochs": min(max(math.ceil(20_000 / rows), 10), 40),
                # On a small set, six epochs are too few updates for an encoder to begin to learn a hard class.
                "train.patience": max(math.ceil(100 / steps), 6) if encoder else 6,
                "train.learning_rate": _usual_rate(encoder) / (4 if self.start_from else 1),
                "train.augment": bool(encoder),
                "train.augment_strength": 1.0,
                "train.average_weights": False,
            }
        )
        return self.parse(assign(job.model_dump(), {"train.batch": batch}))


def _recipe(rows: int, one_shape: bool) -> dict[str, object]:
    """Where the default model's settings depart from the papers' models'. docs/networks.md has the measurements."""
    values: dict[str, object] = {"loss.class_weights": "mild"}
    if rows >= _FEWEST_ROWS_FOR_FINE_DETAIL:
        values["train.epochs"] = min(max(math.ceil(13_000 / rows), 5), 8)
        values["train.average_weights"] = True
        # Images of several shapes are stretched unequally to fit the network, so it must learn to ignore stretching.
        if one_shape:
            values["train.augment_strength"] = 0.3
    return values


def _usual_rate(encoder: str | None) -> float:
    if not encoder:
        return 1e-4
    return 1e-3 if encoder.startswith(("mobilenet", "efficientnet", "resnet")) else 3e-4


class TrainJob(TrainSettings, Job):
    """Trains a network, calibrates it and registers it."""

    kind: Literal["train"] = "train"


class CompareJob(TrainSettings, Job):
    """Trains each variant with each seed, and tabulates their test scores. Variants on the same data share a split."""

    kind: Literal["compare"] = "compare"
    seeds: Annotated[list[NonNegativeInt], Listed, Field(min_length=1)] = [0, 1, 2]
    variants: dict[str, dict[str, Any]] = Field(min_length=1)
    """A name for each row of the table, and the settings that it changes. The first is the baseline."""

    def job(self, variant: str, seed: int) -> TrainJob:
        """The training of one variant with one seed."""
        changes = dict(self.variants[variant])
        for key in ("name", "seed"):
            if key in changes:
                raise DuoscopeError(
                    f"The variant '{variant}' sets `{key}`, but the variants share the job's name and `seeds`."
                )
        if isinstance(changes.get("data"), str | Path):
            changes["data"] = {"path": changes["data"]}
        # Only what the user wrote, since a variant that fine-tunes takes the rest from its parent.
        shared = self.model_dump(exclude={"kind", "seeds", "variants"}, exclude_unset=True)
        return TrainJob.parse(assign(shared, changes | {"seed": seed}))
