"""What every network is made of, and the interface that each kind of network implements."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from duoscope.config.jobs.train import LossSettings
from duoscope.config.network_kinds import NETWORKS
from duoscope.data.attributes import Attributes
from duoscope.networks.architecture import Architecture
from duoscope.networks.losses import Classification


class NetworkKind(ABC):
    """One value of `--model`: how its modules are built, and the loss that trains them. It holds no state."""

    #: The timm network to use where the job names none.
    default_encoder: ClassVar[str | None] = None
    #: False refuses a job that names one.
    takes_encoder: ClassVar[bool] = True
    uses_attributes: ClassVar[bool] = False
    #: Whether `objective` trains just the encoder, of `latent` outputs, with a `decoder` among the aids that puts
    #: out `rebuilt_target`. The head then has a stage of its own.
    has_autoencoder: ClassVar[bool] = False
    #: The linear layers among the aids that have one output a class. Fine-tuning moves these to the new classes.
    class_layers: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def build(self, a: Architecture) -> tuple[nn.Sequential, nn.Sequential]:
        """The encoder, from standardised scans (n, c, h, w) to embeddings (n, d), and the head, on to logits.

        With `a.encoder`, the encoder begins with its `Backbone`, which gets the pretrained weights. The head's
        first linear layer reads the embedding, and its last gives the logits.
        """

    def aids(self, a: Architecture) -> dict[str, nn.Module]:
        """Modules that serve training only."""
        return {}

    def objective(
        self, network: "ScanNetwork", loss: LossSettings, weights: Tensor, attributes: Attributes | None
    ) -> nn.Module:
        """The first stage's loss, with the methods of `Classification`. `weights` (classes,) are those of Eq. 6."""
        return Classification(nn.Sequential(network.encoder, network.head), weights)


def network_kind(name: str) -> NetworkKind:
    return NETWORKS.load(name, NetworkKind)()


class Backbone(nn.Module):
    """A timm network that takes grey scans as well as colour."""

    def __init__(self, name: str) -> None:
        from duoscope.networks.pretrained import create_untrained

        super().__init__()
        network: Any = create_untrained(name, num_classes=0)
        self.timm: Any = network
        self.outputs: int = getattr(network, "head_hidden_size", None) or network.num_features

    def forward(self, scans: Tensor) -> Tensor:
        return self.timm(scans.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last))


class ScanNetwork(nn.Module):
    """A kind's modules. `encoder` and `head` are all that a prediction runs."""

    def __init__(self, architecture: Architecture, *, with_aids: bool = True) -> None:
        super().__init__()
        self.architecture, kind = architecture, network_kind(architecture.model)
        self.encoder, self.head = kind.build(architecture)
        self.aids = nn.ModuleDict(kind.aids(architecture) if with_aids else {})

    @property
    def backbone(self) -> Backbone | None:
        first = self.encoder[0]
        return first if isinstance(first, Backbone) else None

    def forward(self, scans: Tensor) -> Tensor:
        return self.head(self.encoder(scans))


def standardise(scans: Tensor) -> Tensor:
    """(n, c, h, w) from 0 to 255, each to mean 0 and deviation 1, which takes a device's gain and offset out."""
    scans = scans.to(torch.float32, copy=True)
    scans -= scans.mean(dim=(1, 2, 3), keepdim=True)
    deviation = torch.linalg.vector_norm(scans, dim=(1, 2, 3), keepdim=True) / scans[0].numel() ** 0.5
    return scans.div_(deviation + 2.5)


def rebuilt_target(scans: Tensor, architecture: Architecture) -> Tensor:
    """(n, d) the x of Eq. 1-2."""
    side = architecture.rebuilt_shape[1]
    return (functional.adaptive_avg_pool2d(scans, side) if architecture.encoder else scans).flatten(1)


def two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def hidden_layer(inputs: int, a: Architecture) -> list[nn.Module]:
    norm = nn.BatchNorm1d(a.hidden) if a.batch_norm else nn.Identity()
    return [nn.Linear(inputs, a.hidden), nn.ReLU(), norm, nn.Dropout(a.dropout)]
