"""The batch that a loss reads, and the plain classification loss.

An *objective* is a module with the two methods of `Classification`. It holds the parameters that its stage trains.
Equation numbers are the OCT paper's.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from duoscope.tasks.multiclass import Multiclass

#: Each term (n,) of a loss, with their weighted sum under `loss`.
Terms = dict[str, Tensor]
#: A task's loss (n,), from logits (n, m), targets and class weights (m,).
ClassLoss = Callable[[Tensor, Tensor, Tensor], Tensor]
#: Eq. 5: cross-entropy with class weights.
class_loss: ClassLoss = Multiclass.loss


class Batch(NamedTuple):
    """One worker's n rows of a training step."""

    #: (n, c, h, w) scans from `network_input`; or (n, d) embeddings, in a stage whose encoder is frozen.
    inputs: Tensor
    #: (n,) each row's class; or where a row can have several findings, (n, m) of 1, 0, and -1 for not known.
    targets: Tensor
    #: (k, a) the batch's distinct attribute vectors.
    attributes: Tensor
    #: (n,) which of those each row has.
    which: Tensor


def keeping_priors(loss: ClassLoss) -> ClassLoss:
    """`loss`, changed so that class weights no longer make the rare classes likelier answers.

    A weighted loss is lowest where each logit is too high by the log of its class's weight. With that added here,
    the network's own logits are left true to how common each class is.
    """

    def adjusted(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return loss(logits.to(weights.dtype) + weights.log(), targets, weights)

    return adjusted


def has_class(targets: Tensor, classes: int) -> Tensor:
    """(n, m) whether each row has each class, from either form of a batch's targets."""
    return targets == 1 if targets.ndim == 2 else functional.one_hot(targets, classes).bool()


class Classification(nn.Module):
    """The objective that trains `classifier` by the task's loss alone."""

    weights: Tensor

    def __init__(self, classifier: nn.Module, weights: Tensor, loss: ClassLoss = class_loss) -> None:
        super().__init__()
        self.classifier = classifier
        self.class_loss = loss
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        """Return the terms of the training loss, and the logits (n, m). An autoencoder returns its latents instead."""
        logits = self.classifier(batch.inputs)
        return {"loss": self.class_loss(logits, batch.targets, self.weights)}, logits

    def validate(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss (n,) that early stopping watches, and the same outputs. Validation reads no attributes."""
        logits = self.classifier(inputs)
        return self.class_loss(logits, targets, self.weights), logits
