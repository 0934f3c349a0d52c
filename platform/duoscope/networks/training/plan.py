"""Everything that a worker needs to train: settings, rows, and where their pixels are."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from duoscope.config.jobs.train import LoopSettings, LossSettings
from duoscope.data.attributes import Attributes
from duoscope.data.bags import Bags
from duoscope.networks.architecture import Architecture
from duoscope.networks.losses import Classification, keeping_priors
from duoscope.networks.models import ScanNetwork, network_kind
from duoscope.networks.training.rehearsal import ClassRehearsal, FindingRehearsal, ParentKnowledge
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import Arrays, fingerprint
from duoscope.tasks.base import Task

# The classifier that follows an autoencoder is small and starts from nothing, whatever the encoder's settings.
_CLASSIFIER_RATE = 3e-3
_CLASSIFIER_BATCH = 64
#: An epoch of fine-tuning a head goes through a small site's rows as often as it takes to make this many updates.
_FEWEST_HEAD_STEPS = 40


@dataclass
class Rows:
    """The n images' digests in the cache, and their targets in the form that the task gives."""

    digests: np.ndarray
    targets: np.ndarray
    #: The volumes among them whose label may be true of only a few frames.
    bags: Bags | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def arrays(self) -> list[np.ndarray]:
        """All of it, for a fingerprint."""
        bags = [self.bags.numbers, self.bags.healthy] if self.bags else []
        return [self.digests, self.targets, *bags]


@dataclass
class Stage:
    """A part of training with an objective and an optimiser of its own."""

    name: str
    #: A module with the methods of `Classification`.
    objective: nn.Module
    epochs: int
    #: The updates in one epoch, and the rows in one update over all the workers.
    steps: int
    batch: int
    learning_rate: float
    #: Whether it reads the frozen encoder's embeddings instead of scans.
    reads_embeddings: bool = False
    #: Whether its objective puts out latents instead of logits.
    gives_latents: bool = False
    #: Whether the validation loss chooses its weights and its end. Otherwise it keeps those of its last epoch.
    stops_early: bool = True


@dataclass
class Plan:
    """One training. It holds no torch module, so it is cheap to send to a worker."""

    architecture: Architecture
    loss: LossSettings
    loop: LoopSettings
    seed: int
    #: The folder of the `VectorCache` that holds the resized scans.
    cache: Folder
    train: Rows
    val: Rows
    attributes: Attributes | None
    #: Pretrained weights for some of the network's parameters.
    initial: Arrays
    task: Task
    #: When fine-tuning, what must not be forgotten. Only the head is then trained.
    parent: ParentKnowledge | None = None

    @property
    def has_autoencoder(self) -> bool:
        """Whether an autoencoder's stage comes before the classifier's."""
        return self.parent is None and network_kind(self.architecture.model).has_autoencoder

    def fingerprint(self) -> str:
        """Changes with anything that could change the trained weights."""
        settings = vars(self.architecture), self.loss.model_dump(), self.loop.model_dump(), self.seed, self.cache.name
        arrays = self.train.arrays() + self.val.arrays()
        if self.attributes:
            arrays += [self.attributes.vectors, self.attributes.rows]
        arrays += [self.initial[key] for key in sorted(self.initial)]
        if self.parent:
            arrays += self.parent.arrays().values()
        return fingerprint(settings, self.task.name, *arrays)

    def network(self) -> ScanNetwork:
        """Make the network as training begins: seeded, and with each of the initial weights that fits it."""
        torch.manual_seed(self.seed)
        loss = keeping_priors(self.task.loss) if self.loss.class_weights == "mild" else self.task.loss
        network = ScanNetwork(self.architecture, loss=loss)
        shapes = {key: value.shape for key, value in network.state_dict().items()}
        fitting = {key: torch.tensor(value) for key, value in self.initial.items() if shapes.get(key) == value.shape}
        network.load_state_dict(fitting, strict=False)
        return network

    def stages(self, network: ScanNetwork) -> list[Stage]:
        """The stages that train `network`, which must still be as `self.network()` made it."""
        weights = self._class_weights()
        if self.parent:
            return [self._fine_tuning_stage(network, weights, self.parent)]
        objective = network_kind(self.architecture.model).objective(network, self.loss, weights, self.attributes)
        if not self.has_autoencoder:
            return [self._main_stage("classifier", objective)]
        autoencoder = self._main_stage("autoencoder", objective)
        autoencoder.gives_latents = True
        return [autoencoder, self._stage_after_autoencoder(network, weights)]

    def _class_weights(self) -> Tensor:
        """(m,) none, the task's own, or for `mild`, their square roots."""
        weights = torch.from_numpy(self.task.class_weights(self.train.targets))
        if self.loss.class_weights is False:
            return torch.ones_like(weights)
        return weights.sqrt() if self.loss.class_weights == "mild" else weights

    def _main_stage(self, name: str, objective: nn.Module) -> Stage:
        """The stage that the job's epochs, batch and learning rate are for."""
        loop = self.loop
        assert loop.epochs and loop.batch and loop.learning_rate
        return Stage(name, objective, loop.epochs, len(self.train) // loop.batch, loop.batch, loop.learning_rate)

    def _stage_after_autoencoder(self, network: ScanNetwork, weights: Tensor) -> Stage:
        loop = self.loop
        assert loop.classifier_epochs and loop.batch
        # A small set gets small batches, or an epoch would be a single step.
        smallest = max(min(loop.batch, 16), 2 * (loop.workers or 1))
        largest = max(loop.batch, _CLASSIFIER_BATCH)
        batch = min(largest, max(len(self.train) // 8, smallest))
        return Stage(
            name="classifier",
            objective=Classification(network.head, weights, network.class_loss),
            epochs=loop.classifier_epochs,
            steps=len(self.train) // batch,
            batch=batch,
            learning_rate=_CLASSIFIER_RATE,
            reads_embeddings=True,
        )

    def _fine_tuning_stage(self, network: ScanNetwork, weights: Tensor, parent: ParentKnowledge) -> Stage:
        # Without augmentation an image's embedding never changes, so the encoder need only run once.
        reads_embeddings = not self.loop.augment
        rehearsal = ClassRehearsal if self.task.exclusive else FindingRehearsal
        stage = self._main_stage("classifier", rehearsal(network, weights, parent, reads_embeddings))
        stage.steps = max(stage.steps, _FEWEST_HEAD_STEPS)
        stage.reads_embeddings = reads_embeddings
        # A site's few val rows say little of the site, and nothing of what is being kept.
        stage.stops_early = False
        return stage
