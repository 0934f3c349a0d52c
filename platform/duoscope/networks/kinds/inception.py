"""The OCT paper's Inception V3: fine-tuned, and guided by attributes."""

from torch import Tensor, nn

from duoscope.config.jobs.train import LossSettings
from duoscope.data.attributes import Attributes
from duoscope.networks.architecture import Architecture
from duoscope.networks.kinds.finetuned import Finetuned
from duoscope.networks.losses import Batch, Classification, Terms, class_loss
from duoscope.networks.models import ScanNetwork, two_layers


class Inception(Finetuned):
    default_encoder = "inception_v3.tv_in1k"


class InceptionAttributes(Inception):
    uses_attributes = True
    class_layers = ("guide.2",)

    def aids(self, a: Architecture) -> dict[str, nn.Module]:
        return {"guide": two_layers(a.attributes, a.hidden, a.classes)}

    def objective(
        self, network: ScanNetwork, loss: LossSettings, weights: Tensor, attributes: Attributes | None
    ) -> nn.Module:
        return PositiveCongruence(network, weights, loss.congruence)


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
