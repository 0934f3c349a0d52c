"""What every network is made of, and the interface that each kind of network implements."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from duoscope.config.jobs.train import LossSettings
from duoscope.config.network_kinds import NETWORKS
from duoscope.data.attributes import Attributes
from duoscope.networks.architecture import AUXILIARY_PREFIX, Architecture
from duoscope.networks.losses import Classification, ClassLoss, class_loss
from duoscope.storage.model_format import Arrays

#: Added to a scan's deviation, in grey levels, so that standardising does not blow up the noise of a blank one.
_DEVIATION_FLOOR = 2.5
#: About the mean and deviation of ImageNet's pixels, which pretrained encoders expect.
_FIXED_MEAN = 114.0
_FIXED_DEVIATION = 58.0


class NetworkKind(ABC):
    """One value of `--model`: how its modules are built, and the loss that trains them. It holds no state."""

    #: The timm network to use where the job names none.
    default_encoder: ClassVar[str | None] = None
    #: False refuses a job that names one.
    takes_encoder: ClassVar[bool] = True
    #: Whether training batches carry attributes.
    uses_attributes: ClassVar[bool] = False
    #: Whether `objective` trains just the encoder, of `latent` outputs, with an auxiliary module `decoder` that puts
    #: out `rebuilt_target`. The head then has a stage of its own.
    has_autoencoder: ClassVar[bool] = False
    #: Whether an `objective` of its own takes the targets (n, m) of a multi-label task. The default one does.
    objective_takes_findings: ClassVar[bool] = False
    #: The auxiliary linear layers that have one output a class. Fine-tuning moves these to the new classes.
    class_layers: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def build(self, architecture: Architecture) -> tuple[nn.Sequential, nn.Sequential]:
        """Make the encoder, from scaled scans (n, c, h, w) to embeddings (n, d), and the head, from those to logits.

        With `architecture.encoder`, the encoder begins with its `Backbone`, which gets the pretrained weights. The
        head's first linear layer reads the embedding, and its last gives the logits.
        """

    def aids(self, architecture: Architecture) -> dict[str, nn.Module]:
        """Make the auxiliary modules, which only training uses, such as a decoder."""
        return {}

    def objective(
        self, network: "ScanNetwork", loss: LossSettings, weights: Tensor, attributes: Attributes | None
    ) -> nn.Module:
        """Make the first stage's loss, with the methods of `Classification`. `weights` (m,) are those of Eq. 6."""
        return Classification(nn.Sequential(network.encoder, network.head), weights, network.class_loss)

    def learns_findings(self) -> bool:
        """Whether it can be trained for a task in which a row may have several findings."""
        return self.objective_takes_findings or type(self).objective is NetworkKind.objective


def network_kind(name: str) -> NetworkKind:
    """The built-in or plug-in kind of this name."""
    return NETWORKS.load(name, NetworkKind)()


class Backbone(nn.Module):
    """A timm network without its classifier. It takes grey scans as well as colour."""

    def __init__(self, name: str) -> None:
        from duoscope.networks.pretrained import create_untrained

        super().__init__()
        network: Any = create_untrained(name, num_classes=0)  # timm's networks share no base class
        self.timm: Any = network
        #: The length of its embedding.
        self.outputs: int = getattr(network, "head_hidden_size", None) or network.num_features

    def resize_input(self, height: int, width: int) -> None:
        """Fit a transformer's position embeddings to scans of this size."""
        from duoscope.networks.pretrained import resize_input

        resize_input(self.timm, height, width)

    def forward(self, scans: Tensor) -> Tensor:
        return self.timm(scans.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last))


class ScanNetwork(nn.Module):
    """A kind's modules. `encoder` and `head` are all that a prediction runs, and `aids` holds the auxiliary ones."""

    def __init__(
        self, architecture: Architecture, *, with_auxiliary: bool = True, loss: ClassLoss = class_loss
    ) -> None:
        super().__init__()
        kind = network_kind(architecture.model)
        self.architecture = architecture
        #: The task's loss, for the kind's objective to use.
        self.class_loss = loss
        self.encoder, self.head = kind.build(architecture)
        if self.backbone:
            self.backbone.resize_input(architecture.height, architecture.width)
        self.aids = nn.ModuleDict(kind.aids(architecture) if with_auxiliary else {})

    @classmethod
    def with_weights(cls, architecture: Architecture, weights: Arrays) -> Self:
        """A trained network in evaluation mode. It has its auxiliary modules if `weights` has theirs."""
        with_auxiliary = any(key.startswith(AUXILIARY_PREFIX) for key in weights)
        with torch.random.fork_rng([]):  # the caller's own program may depend on torch's random numbers
            network = cls(architecture, with_auxiliary=with_auxiliary)
        network.load_state_dict({key: torch.tensor(weights[key]) for key in network.state_dict()})
        return network.eval().requires_grad_(False)

    @property
    def backbone(self) -> Backbone | None:
        first = self.encoder[0]
        return first if isinstance(first, Backbone) else None

    def forward(self, scans: Tensor) -> Tensor:
        return self.head(self.encoder(scans))


def network_input(scans: Tensor, architecture: Architecture) -> Tensor:
    """Scale scans (n, c, h, w) from 0 to 255 as the network reads them: each by itself, or all alike."""
    if architecture.standardise:
        return standardise(scans)
    return (scans.to(torch.float32) - _FIXED_MEAN) / _FIXED_DEVIATION


def standardise(scans: Tensor) -> Tensor:
    """Bring each scan (n, c, h, w) to mean 0 and deviation 1, which takes a device's gain and offset out."""
    scans = scans.to(torch.float32, copy=True)
    scans -= scans.mean(dim=(1, 2, 3), keepdim=True)
    deviation = torch.linalg.vector_norm(scans, dim=(1, 2, 3), keepdim=True) / scans[0].numel() ** 0.5
    return scans.div_(deviation + _DEVIATION_FLOOR)


def rebuilt_target(scans: Tensor, architecture: Architecture) -> Tensor:
    """(n, d) what a decoder should put out for `scans` (n, c, h, w): the x of Eq. 1 and 2."""
    if architecture.encoder:
        scans = functional.adaptive_avg_pool2d(scans, architecture.rebuilt_shape[1])
    return scans.flatten(1)


def two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """The paper's MLP: two linear layers with a ReLU between them."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def hidden_layer(inputs: int, architecture: Architecture) -> list[nn.Module]:
    """The classifier's hidden layer, with the regularisation of the paper's Table 4."""
    norm = nn.BatchNorm1d(architecture.hidden) if architecture.batch_norm else nn.Identity()
    return [nn.Linear(inputs, architecture.hidden), nn.ReLU(), norm, nn.Dropout(architecture.dropout)]
