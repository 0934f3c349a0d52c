"""The OCT paper's five networks, and its fine-tuned one with any timm encoder."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

#: With a timm encoder, the decoder rebuilds the scan at this size: a pooled embedding holds no more than that.
_COARSE = 32


@dataclass(frozen=True)
class Architecture:
    """All that shapes a network; see `NetworkSettings`. It is stored with the weights."""

    model: str
    classes: int
    attributes: int
    encoder: str | None
    height: int
    width: int
    colour: bool
    clear_borders: bool
    hidden: int
    latent: int
    dropout: float
    batch_norm: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return 3 if self.colour else 1, self.height, self.width

    @property
    def rebuilt_shape(self) -> tuple[int, int, int]:
        return (self.shape[0], _COARSE, _COARSE) if self.encoder else self.shape

    @property
    def has_autoencoder(self) -> bool:
        return self.model.endswith("-stream")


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
    """`encoder` takes standardised scans (n, c, h, w) to embeddings, and `head` those to logits.

    They are all that a prediction runs. The modules in `aids` serve training only: `decoder`,
    `attribute_encoder` and `attribute_decoder` for the autoencoders, and `guide` for Eq. 8.
    """

    def __init__(self, architecture: Architecture, *, with_aids: bool = True) -> None:
        super().__init__()
        self.architecture = a = architecture
        pixels = a.shape[0] * a.height * a.width
        backbone = Backbone(a.encoder) if a.encoder else None
        if a.has_autoencoder:
            first = (
                [backbone, nn.Linear(backbone.outputs, a.latent)]
                if backbone
                else [nn.Flatten(), *_two_layers(pixels, a.hidden, a.latent)]
            )
            self.encoder = nn.Sequential(*first)
            self.head = nn.Sequential(*_hidden_layer(a.latent, a), nn.Linear(a.hidden, a.classes))
        elif backbone:
            self.encoder = nn.Sequential(backbone)
            self.head = nn.Sequential(nn.Dropout(a.dropout), last := nn.Linear(backbone.outputs, a.classes))
            nn.init.zeros_(last.weight)  # a random head's first gradients would undo the pretraining
        else:
            self.encoder = nn.Sequential(nn.Flatten(), *_hidden_layer(pixels, a))
            self.head = nn.Sequential(nn.Linear(a.hidden, a.classes))

        self.aids = nn.ModuleDict()
        if with_aids and a.has_autoencoder:
            self.aids["decoder"] = _two_layers(a.latent, a.hidden, torch.Size(a.rebuilt_shape).numel())
        if with_aids and a.model == "dual-stream":
            self.aids["attribute_encoder"] = _two_layers(a.attributes, a.hidden, a.latent)
            self.aids["attribute_decoder"] = _two_layers(a.latent, a.hidden, a.attributes)
        if with_aids and a.model == "inception-attributes":
            self.aids["guide"] = _two_layers(a.attributes, a.hidden, a.classes)

    @property
    def backbone(self) -> Backbone | None:
        first = self.encoder[0]
        return first if isinstance(first, Backbone) else None

    def forward(self, scans: Tensor) -> Tensor:
        return self.head(self.encoder(scans))


def rebuilt_target(scans: Tensor, architecture: Architecture) -> Tensor:
    """(n, d) the x of Eq. 1-2."""
    return (functional.adaptive_avg_pool2d(scans, _COARSE) if architecture.encoder else scans).flatten(1)


def _two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def _hidden_layer(inputs: int, a: Architecture) -> list[nn.Module]:
    norm = nn.BatchNorm1d(a.hidden) if a.batch_norm else nn.Identity()
    return [nn.Linear(inputs, a.hidden), nn.ReLU(), norm, nn.Dropout(a.dropout)]
