"""The OCT paper's autoencoders, each followed by a classifier on its frozen latent."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn import functional

from duoscope.config.jobs.train import LossSettings
from duoscope.data.attributes import Attributes
from duoscope.networks.architecture import Architecture
from duoscope.networks.kinds.reconstruction import reconstruction_errors
from duoscope.networks.losses import Batch, Terms
from duoscope.networks.models import Backbone, NetworkKind, ScanNetwork, hidden_layer, rebuilt_target, two_layers


class SingleStream(NetworkKind):
    has_autoencoder = True

    def build(self, a: Architecture) -> tuple[nn.Sequential, nn.Sequential]:
        if a.encoder:
            encoder = nn.Sequential(backbone := Backbone(a.encoder), nn.Linear(backbone.outputs, a.latent))
        else:
            encoder = nn.Sequential(nn.Flatten(), *two_layers(math.prod(a.shape), a.hidden, a.latent))
        return encoder, nn.Sequential(*hidden_layer(a.latent, a), nn.Linear(a.hidden, a.classes))

    def aids(self, a: Architecture) -> dict[str, nn.Module]:
        return {"decoder": two_layers(a.latent, a.hidden, math.prod(a.rebuilt_shape))}

    def objective(
        self, network: ScanNetwork, loss: LossSettings, weights: Tensor, attributes: Attributes | None
    ) -> nn.Module:
        return Reconstruction(network)


class DualStream(SingleStream):
    uses_attributes = True

    def aids(self, a: Architecture) -> dict[str, nn.Module]:
        return super().aids(a) | {
            "attribute_encoder": two_layers(a.attributes, a.hidden, a.latent),
            "attribute_decoder": two_layers(a.latent, a.hidden, a.attributes),
        }

    def objective(
        self, network: ScanNetwork, loss: LossSettings, weights: Tensor, attributes: Attributes | None
    ) -> nn.Module:
        assert attributes and loss.latent is not None
        return CrossReconstruction(network, torch.tensor(attributes.by_class), loss.cross, loss.latent)


class Reconstruction(nn.Module):
    """The image term of Eq. 1."""

    def __init__(self, network: ScanNetwork) -> None:
        super().__init__()
        self.architecture, self.encoder = network.architecture, network.encoder
        self.decoder: Any = network.aids["decoder"]

    def _image_errors(self, scans: Tensor, latents: Tensor, shared: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.decoder[:-1](torch.cat([latents, shared]))
        target = rebuilt_target(scans, self.architecture)
        return reconstruction_errors(self.decoder[-1], target, hidden[: len(scans)], hidden[len(scans) :], which)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        loss, latents = self.validate(batch.inputs, batch.targets)
        return {"loss": loss}, latents

    def validate(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        latents = self.encoder(inputs)
        return self._image_errors(inputs, latents, latents[:0], targets)[0], latents


class CrossReconstruction(Reconstruction):
    """Eq. 1-4. The latent term is added: subtracted, as printed, it would push an image from its attributes."""

    by_class: Tensor

    def __init__(self, network: ScanNetwork, by_class: Tensor, cross: float, latent: float) -> None:
        super().__init__(network)
        self.attribute_encoder = network.aids["attribute_encoder"]
        self.attribute_decoder = network.aids["attribute_decoder"]
        self.cross, self.latent = cross, latent
        self.register_buffer("by_class", by_class, persistent=False)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        attributes, full = batch.attributes, batch.attributes.dtype
        latents, shared = self.encoder(batch.inputs), self.attribute_encoder(attributes)
        recon_image, cross_image = self._image_errors(batch.inputs, latents, shared, batch.which)
        recon_attributes = vector_norm(attributes - self.attribute_decoder(shared), dim=1)[batch.which]
        cross_attributes = vector_norm(attributes[batch.which] - self.attribute_decoder(latents), dim=1)
        distances = vector_norm(latents.to(full)[:, None] - self.attribute_encoder(self.by_class), dim=2)
        latent = functional.cross_entropy(-distances, batch.targets, reduction="none")
        terms = {
            "loss": recon_image
            + recon_attributes
            + self.cross * (cross_image + cross_attributes)
            + self.latent * latent,
            "recon_image": recon_image,
            "recon_attributes": recon_attributes,
            "cross_image": cross_image,
            "cross_attributes": cross_attributes,
            "latent": latent,
        }
        return terms, latents
