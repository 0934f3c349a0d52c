"""The OCT paper's autoencoders, each followed by a classifier on its frozen latent."""

import math
from typing import cast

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
    """An autoencoder of the image alone."""

    has_autoencoder = True
    objective_takes_findings = True

    def build(self, architecture: Architecture) -> tuple[nn.Sequential, nn.Sequential]:
        if architecture.encoder:
            backbone = Backbone(architecture.encoder)
            encoder = nn.Sequential(backbone, nn.Linear(backbone.outputs, architecture.latent))
        else:
            pixels = math.prod(architecture.shape)
            encoder = nn.Sequential(nn.Flatten(), *two_layers(pixels, architecture.hidden, architecture.latent))
        hidden = hidden_layer(architecture.latent, architecture)
        return encoder, nn.Sequential(*hidden, nn.Linear(architecture.hidden, architecture.classes))

    def aids(self, architecture: Architecture) -> dict[str, nn.Module]:
        return {"decoder": two_layers(architecture.latent, architecture.hidden, math.prod(architecture.rebuilt_shape))}

    def objective(
        self, network: ScanNetwork, loss: LossSettings, weights: Tensor, attributes: Attributes | None
    ) -> nn.Module:
        return Reconstruction(network)


class DualStream(SingleStream):
    """Autoencoders of the image and of its attributes, which share one latent space."""

    uses_attributes = True

    def aids(self, architecture: Architecture) -> dict[str, nn.Module]:
        return super().aids(architecture) | {
            "attribute_encoder": two_layers(architecture.attributes, architecture.hidden, architecture.latent),
            "attribute_decoder": two_layers(architecture.latent, architecture.hidden, architecture.attributes),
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
        self.architecture = network.architecture
        self.encoder = network.encoder
        self.decoder = cast(nn.Sequential, network.aids["decoder"])

    def _image_errors(
        self, scans: Tensor, latents: Tensor, attribute_latents: Tensor, which: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each scan's distance (n,) from what its own latent decodes to, and (n,) from what its attributes' does."""
        hidden = self.decoder[:-1](torch.cat([latents, attribute_latents]))
        last_layer = cast(nn.Linear, self.decoder[-1])
        target = rebuilt_target(scans, self.architecture)
        return reconstruction_errors(last_layer, target, hidden[: len(scans)], hidden[len(scans) :], which)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        loss, latents = self.validate(batch.inputs, batch.targets)
        return {"loss": loss}, latents

    def validate(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        latents = self.encoder(inputs)
        no_attributes = latents[:0]
        errors, _ = self._image_errors(inputs, latents, no_attributes, targets)
        return errors, latents


class CrossReconstruction(Reconstruction):
    """Eq. 1-4. The latent term is added: subtracted, as printed, it would push an image from its attributes."""

    by_class: Tensor

    def __init__(self, network: ScanNetwork, by_class: Tensor, cross: float, latent: float) -> None:
        super().__init__(network)
        self.attribute_encoder = network.aids["attribute_encoder"]
        self.attribute_decoder = network.aids["attribute_decoder"]
        self.cross_weight = cross
        self.latent_weight = latent
        self.register_buffer("by_class", by_class, persistent=False)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        attributes = batch.attributes
        latents = self.encoder(batch.inputs)
        attribute_latents = self.attribute_encoder(attributes)

        # Eq. 1 decodes each stream from its own latent, and Eq. 2 from the other's.
        recon_image, cross_image = self._image_errors(batch.inputs, latents, attribute_latents, batch.which)
        recon_attributes = vector_norm(attributes - self.attribute_decoder(attribute_latents), dim=1)[batch.which]
        cross_attributes = vector_norm(attributes[batch.which] - self.attribute_decoder(latents), dim=1)

        # Eq. 3: an image should lie nearer its own class's attributes than any other's.
        distances = vector_norm(latents.to(attributes.dtype)[:, None] - self.attribute_encoder(self.by_class), dim=2)
        latent = functional.cross_entropy(-distances, _latent_targets(batch.targets), reduction="none")

        recon = recon_image + recon_attributes
        cross = cross_image + cross_attributes
        terms = {
            "loss": recon + self.cross_weight * cross + self.latent_weight * latent,  # Eq. 4
            "recon_image": recon_image,
            "recon_attributes": recon_attributes,
            "cross_image": cross_image,
            "cross_attributes": cross_attributes,
            "latent": latent,
        }
        return terms, latents


def _latent_targets(targets: Tensor) -> Tensor:
    """In Eq. 3, a row with several findings belongs to each in equal shares, and a row with none adds nothing."""
    if targets.ndim == 1:
        return targets
    present = (targets == 1).float()
    return present / present.sum(dim=1, keepdim=True).clamp_min(1)
