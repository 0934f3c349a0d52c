"""The OCT paper's Inception V3: fine-tuned, and guided by attributes."""

from torch import Tensor, nn

from duoscope.config.jobs.train import LossSettings
from duoscope.data.attributes import Attributes
from duoscope.networks.architecture import Architecture
from duoscope.networks.kinds.finetuned import Finetuned
from duoscope.networks.losses import Batch, Classification, Terms
from duoscope.networks.models import ScanNetwork, two_layers


class Inception(Finetuned):
    """The paper's pretrained baseline."""

    default_encoder = "inception_v3.tv_in1k"


class InceptionAttributes(Inception):
    """The same network, with an auxiliary MLP that classifies the attributes and guides it."""

    uses_attributes = True
    objective_takes_findings = True
    class_layers = ("guide.2",)

    def aids(self, architecture: Architecture) -> dict[str, nn.Module]:
        return {"guide": two_layers(architecture.attributes, architecture.hidden, architecture.classes)}

    def objective(
        self, network: ScanNetwork, loss: LossSettings, weights: Tensor, attributes: Attributes | None
    ) -> nn.Module:
        return PositiveCongruence(network, weights, loss.congruence)


class PositiveCongruence(Classification):
    """Eq. 7-8. The attribute MLP guides through its detached logits, and takes no part in a prediction."""

    def __init__(self, network: ScanNetwork, weights: Tensor, congruence: float) -> None:
        super().__init__(nn.Sequential(network.encoder, network.head), weights, network.class_loss)
        self.guide = network.aids["guide"]
        self.congruence_weight = congruence

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        logits = self.classifier(batch.inputs).to(self.weights.dtype)
        guided = self.guide(batch.attributes)[batch.which].to(self.weights.dtype)
        image_loss = self.class_loss(logits, batch.targets, self.weights)
        attribute_loss = self.class_loss(guided, batch.targets, self.weights)
        congruence = _congruence(logits, guided.detach(), batch.targets)
        terms = {
            "loss": image_loss + attribute_loss + self.congruence_weight * congruence,  # Eq. 7
            "class_image": image_loss,
            "class_attributes": attribute_loss,
            "congruence": congruence,
        }
        return terms, logits


def _congruence(logits: Tensor, guided: Tensor, targets: Tensor) -> Tensor:
    """(n,) Eq. 8: where the guide is right, the image's logits (n, m) are drawn towards the guide's."""
    halved_squares = (logits - guided).square() / 2
    if targets.ndim == 2:
        # Each finding is a classifier of its own, and like the loss this takes their mean. An unknown is never right.
        return (halved_squares * ((guided > 0).to(targets.dtype) == targets)).mean(dim=1)
    return (guided.argmax(dim=1) == targets) * halved_squares.sum(dim=1)
