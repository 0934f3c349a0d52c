"""Everything that a worker needs to train: settings, rows, and where their pixels are."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from duoscope.config.jobs.train import LoopSettings, LossSettings
from duoscope.data.attributes import Attributes
from duoscope.networks import losses
from duoscope.networks.architecture import Architecture
from duoscope.networks.models import ScanNetwork, network_kind
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import Arrays, fingerprint

#: The classifier on a frozen latent is small and starts from nothing, whatever the encoder's settings.
_HEAD_RATE, _HEAD_BATCH = 3e-3, 64


@dataclass
class Rows:
    """(n,) each: the images' digests in the cache, and their classes."""

    digests: np.ndarray
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)


@dataclass
class Stage:
    name: str
    objective: Any
    epochs: int
    batch: int
    learning_rate: float
    #: Whether it reads the frozen encoder's latents instead of scans.
    on_latents: bool = False
    #: Whether its objective puts out latents instead of logits.
    to_latents: bool = False


@dataclass
class Plan:
    architecture: Architecture
    loss: LossSettings
    loop: LoopSettings
    seed: int
    #: The folder of the `VectorCache` that holds the resized scans.
    cache: Folder
    train: Rows
    val: Rows
    attributes: Attributes | None
    #: Pretrained weights for some of the network's parameters.
    initial: Arrays

    def fingerprint(self) -> str:
        """Changes with anything that could change the trained weights."""
        settings = vars(self.architecture), self.loss.model_dump(), self.loop.model_dump(), self.seed, self.cache.name
        attributes = (self.attributes.vectors, self.attributes.rows) if self.attributes else ()
        rows = (*vars(self.train).values(), *vars(self.val).values())
        return fingerprint(settings, *rows, *attributes, *(self.initial[key] for key in sorted(self.initial)))

    def network(self) -> ScanNetwork:
        torch.manual_seed(self.seed)
        network = ScanNetwork(self.architecture)
        shapes = {key: value.shape for key, value in network.state_dict().items()}
        fitting = {key: torch.tensor(value) for key, value in self.initial.items() if shapes.get(key) == value.shape}
        network.load_state_dict(fitting, strict=False)
        return network

    def stages(self, network: ScanNetwork) -> list[Stage]:
        loop, kind = self.loop, network_kind(self.architecture.model)
        assert loop.epochs and loop.classifier_epochs and loop.batch and loop.learning_rate
        counts = torch.tensor(np.bincount(self.train.targets), dtype=torch.float32)
        weights = losses.class_weights(counts) if self.loss.class_weights else torch.ones_like(counts)
        objective = kind.objective(network, self.loss, weights, self.attributes)
        if not kind.has_autoencoder:
            return [Stage("classifier", objective, loop.epochs, loop.batch, loop.learning_rate)]
        # A small set gets small batches, or an epoch would be a single step.
        fewest = max(min(loop.batch, 16), 2 * (loop.workers or 1))
        batch = min(max(loop.batch, _HEAD_BATCH), max(len(self.train) // 8, fewest))
        head = losses.Classification(network.head, weights)
        return [
            Stage("autoencoder", objective, loop.epochs, loop.batch, loop.learning_rate, to_latents=True),
            Stage("classifier", head, loop.classifier_epochs, batch, _HEAD_RATE, on_latents=True),
        ]
