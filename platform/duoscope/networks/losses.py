"""The paper's losses. Each stage of training is a module that holds just the parameters it trains."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn import functional

from duoscope.networks.models import ScanNetwork, rebuilt_target
from duoscope.networks.reconstruction import reconstruction_errors

#: Each term (n,) of a loss, with their weighted sum under `loss`.
Terms = dict[str, Tensor]


class Batch(NamedTuple):
    #: (n, c, h, w) standardised scans; or (n, d) latents, for the classifier that follows an autoencoder.
    inputs: Tensor
    targets: Tensor
    #: (k, a) the batch's distinct attribute vectors, and (n,) each row's among them. Training rows only.
    attributes: Tensor
    which: Tensor


def class_weights(counts: Tensor) -> Tensor:
    """Eq. 6, from the whole training split's counts."""
    return counts.max() / counts


def class_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Eq. 5."""
    return functional.cross_entropy(logits.to(weights.dtype), targets, weights, reduction="none")


class Classification(nn.Module):
    """Eq. 5 alone. Like every stage, it returns its terms and what `classifier` or the encoder put out."""

    weights: Tensor

    def __init__(self, classifier: nn.Module, weights: Tensor) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        logits = self.classifier(batch.inputs)
        return {"loss": class_loss(logits, batch.targets, self.weights)}, logits

    def validate(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss that early stopping watches, and the outputs. No stage reads attributes here."""
        logits = self.classifier(inputs)
        return class_loss(logits, targets, self.weights), logits


class PositiveCongruence(Classification):
    """Eq. 7-8. The attribute MLP guides through its detached logits, and takes no part in a prediction."""

    def __init__(self, network: ScanNetwork, weights: Tensor, congruence: float) -> None:
        super().__init__(nn.Sequential(network.encoder, network.head), weights)
        self.guide, self.congruence = network.aids["guide"], congruence

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        logits = self.classifier(batch.inputs).to(self.weights.dtype)
        guided = self.guide(batch.attributes)[batch.which].to(self.weights.dtype)
        image, attribute = (class_loss(values, batch.targets, self.weights) for values in (logits, guided))
        congruence = (guided.argmax(dim=1) == batch.targets) * (logits - guided.detach()).square().sum(dim=1) / 2
        terms = {"class_image": image, "class_attributes": attribute, "congruence": congruence}
        return {"loss": image + attribute + self.congruence * congruence, **terms}, logits


class SingleStream(nn.Module):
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


class DualStream(SingleStream):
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
