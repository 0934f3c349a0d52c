"""The loss that every network shares. Each stage of training is a module that holds just the parameters it trains."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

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
