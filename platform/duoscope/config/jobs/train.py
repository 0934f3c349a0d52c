"""The settings of a `train`, and of a `compare` of several."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt

from duoscope.config.jobs.base import Job
from duoscope.config.locations import Location
from duoscope.config.network_kinds import NetworkName
from duoscope.config.settings import Listed, Settings, UserPath, assign


class NetworkSettings(Settings):
    """What shapes the network. A setting left empty is chosen to suit the model and the data."""

    #: A timm network as the image encoder. Without one, `dual-stream` has the paper's two linear layers.
    encoder: str | None = None
    height: int | None = Field(None, ge=8, le=1024)
    width: int | None = Field(None, ge=8, le=1024)
    colour: bool | None = None
    #: Blacken white regions that touch the border, such as the wedges that OCT devices leave.
    clear_borders: bool | None = None
    hidden: int = Field(512, ge=1, le=8192)
    latent: int = Field(64, ge=1, le=4096)
    #: The classifier's regularisation (the paper's Table 4). A dropout of 0 switches it off.
    dropout: float = Field(0.2, ge=0, lt=1)
    batch_norm: bool = True


class LossSettings(Settings):
    #: The lambdas of Eq. 4. A negative `latent` gives the equation as it is printed.
    cross: float = Field(1.0, ge=0)
    latent: float | None = None
    #: The weight of Eq. 8 in Eq. 7.
    congruence: float = Field(1.0, ge=0)
    #: Eq. 6.
    class_weights: bool = True


class LoopSettings(Settings):
    #: By default one for each GPU, or a single one with a node's CPUs. A few images then train without Ray.
    workers: int | None = Field(None, ge=1)
    #: On a cluster, training goes on with as few as this, and grows again. By default half of `workers`.
    min_workers: int | None = Field(None, ge=1)
    epochs: int | None = Field(None, ge=1)
    #: For the classifier that follows an autoencoder.
    classifier_epochs: int | None = Field(None, ge=1)
    #: Over all the workers together.
    batch: int | None = Field(None, ge=2)
    learning_rate: float | None = Field(None, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    #: Stop a stage after this many epochs without a better validation loss.
    patience: int = Field(6, ge=1)
    augment: bool | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    #: The least time between checkpoints.
    checkpoint_seconds: float = Field(30, ge=0)
    #: How often lost workers are restarted.
    restarts: int = Field(3, ge=0)


class TrainSettings(Settings):
    model: NetworkName = "finetuned"
    network: NetworkSettings = NetworkSettings()
    loss: LossSettings = LossSettings()
    train: LoopSettings = LoopSettings()
    #: A table of attributes by class or by image. By default, the shipped one for retinal OCT.
    attributes: Location | None = None
    #: A folder of pretrained weights, used instead of the hub.
    weights: UserPath | None = None
    #: A trained network to fine-tune. Its `model` and `network` settings are kept.
    start_from: str | None = None

    def completed(self, rows: int, colour: bool, dark: bool, encoder: str | None, side: int | None) -> Self:
        """With every empty setting chosen, for `rows` training images and an `encoder` made for `side` pixels."""
        colour = colour if self.network.colour is None else self.network.colour
        if encoder:
            batch, seen = (16 if rows < 10_000 else 64), 2000 if encoder.startswith("inception") else 5000
            rate = 1e-3 if encoder.startswith(("mobilenet", "efficientnet", "resnet")) else 3e-4
        else:
            batch, seen, rate = (64 if rows < 10_000 else 256), 5000, 1e-4
        defaults = {
            "network.height": side or 128,
            "network.width": side or 512,
            "network.colour": colour,
            "network.clear_borders": dark and not colour,
            # The paper's weight is far too small to steer a pretrained encoder.
            "loss.latent": 30 if encoder else 0.005,
            # A small set is gone through often enough to be learned; a large one, a few times.
            "train.epochs": min(max(math.ceil(seen / rows), 5), 40),
            "train.classifier_epochs": min(max(math.ceil(20_000 / rows), 10), 40),
            "train.batch": batch,
            "train.learning_rate": rate / 4 if self.start_from else rate,
            "train.augment": bool(encoder),
        }
        values = self.model_dump()
        empty = {key: value for key, value in defaults.items() if values[key.split(".")[0]][key.split(".")[1]] is None}
        values = assign(values, empty | {"network.encoder": encoder})
        return self.parse(assign(values, {"train.batch": min(values["train"]["batch"], rows)}))


class TrainJob(TrainSettings, Job):
    kind: Literal["train"] = "train"


class CompareJob(TrainSettings, Job):
    """Trains each variant with each seed on one split, and tabulates their test scores."""

    kind: Literal["compare"] = "compare"
    seeds: Annotated[list[NonNegativeInt], Listed, Field(min_length=1)] = [0, 1, 2]
    #: A name for each row of the table, and the settings that it changes. The first is the baseline.
    variants: dict[str, dict[str, Any]] = Field(min_length=1)

    def job(self, variant: str, seed: int) -> TrainJob:
        shared = self.model_dump(exclude={"kind", "seeds", "variants"})
        return TrainJob.parse(assign(shared, self.variants[variant] | {"seed": seed}))
