"""Teaching a network a new site or class without its forgetting the old ones, whose images may be gone.

The encoder is frozen, so an old image's embedding stays what it was. While the head learns the new rows, it rehearses
embeddings drawn from a summary of the old ones, and must answer those as the parent's head did.
"""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from duoscope.networks.losses import Batch, Terms
from duoscope.networks.models import ScanNetwork
from duoscope.storage.model_format import Arrays

#: A memory's arrays are stored beside the auxiliary weights, under names that begin with this.
MEMORY_PREFIX = "memory."
_REHEARSED_PER_ROW = 4
#: Cross-entropy alone would let a confident answer's logits drift far before it objects.
_DRIFT_WEIGHT = 0.2
#: By how much, in calibrated logits, a new row's class should beat the classes that the new rows lack.
_MARGIN = 1.5
#: A logit that adds nothing to a softmax.
_LEFT_OUT = -1e4


@dataclass
class ClassMemory:
    """The embeddings that a network was trained on, as one Gaussian for each class at each site."""

    #: (k, d) each.
    means: np.ndarray
    deviations: np.ndarray

    @classmethod
    def fit(cls, embeddings: np.ndarray, strata: np.ndarray) -> Self:
        """From `embeddings` (n, d), and one class (n,) for each."""
        classes = [embeddings[strata == stratum] for stratum in np.unique(strata)]
        return cls(np.stack([own.mean(axis=0) for own in classes]), np.stack([own.std(axis=0) for own in classes]))

    @classmethod
    def from_head(cls, head: nn.Module, classes: int, length: int, temperature: float) -> Self:
        """An estimate for a network that was stored without a memory, whose embeddings have `length` numbers.

        A class's mean is taken to be the first point, on the steepest way from zero, to which `head` gives that
        class a probability of 0.99. The spread is wide, since this is a guess.
        """
        means = torch.zeros(classes, length)
        own_class = torch.eye(classes, dtype=torch.bool)
        for _ in range(200):
            with torch.enable_grad():
                logits = head(means.requires_grad_()) / temperature
                log_odds = logits.diag() - logits.masked_fill(own_class, _LEFT_OUT).logsumexp(dim=1)
                [slopes] = torch.autograd.grad(log_odds.sum(), means)
            # Each step is as long as it takes to raise the log odds by this much, whatever the embeddings' scale.
            gains = (math.log(99) - log_odds.detach()).clamp(0, 0.1)
            means = means.detach() + slopes * (gains / slopes.square().sum(dim=1).clamp_min(1e-12))[:, None]
        deviation = 0.1 * means.norm(dim=1).median()
        return cls(means.numpy(), torch.full_like(means, float(deviation)).numpy())

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self | None:
        """The memory among a stored network's auxiliary arrays. Those of stored formats 1 and 2 have none."""
        if f"{MEMORY_PREFIX}means" not in arrays:
            return None
        return cls(arrays[f"{MEMORY_PREFIX}means"], arrays[f"{MEMORY_PREFIX}deviations"])

    def to_arrays(self) -> Arrays:
        return {f"{MEMORY_PREFIX}means": self.means, f"{MEMORY_PREFIX}deviations": self.deviations}

    def joined(self, other: "ClassMemory") -> "ClassMemory":
        return ClassMemory(np.vstack([self.means, other.means]), np.vstack([self.deviations, other.deviations]))


@dataclass
class ParentKnowledge:
    """What fine-tuning keeps of the network that it starts from. The arrays are (m,), for the new network's classes."""

    memory: ClassMemory
    #: The parent's calibration: a calibrated logit is `slope * logit + offset`.
    slopes: np.ndarray
    offsets: np.ndarray
    #: The classes that the parent has.
    known: np.ndarray
    #: The classes that no new training row has.
    absent: np.ndarray

    def arrays(self) -> Arrays:
        """All of it, by name."""
        own = {"slopes": self.slopes, "offsets": self.offsets, "known": self.known, "absent": self.absent}
        return vars(self.memory) | own


class Rehearsal(nn.Module, ABC):
    """The objective that fine-tunes a network's head, which must still be the parent's when this is made."""

    weights: Tensor
    # The arrays of `ParentKnowledge`.
    means: Tensor
    deviations: Tensor
    slopes: Tensor
    offsets: Tensor
    known: Tensor
    absent: Tensor

    def __init__(self, network: ScanNetwork, weights: Tensor, parent: ParentKnowledge, reads_embeddings: bool) -> None:
        super().__init__()
        self.encoder = nn.Identity() if reads_embeddings else network.encoder.requires_grad_(False)
        self.head = network.head
        self.parent_head = copy.deepcopy(network.head).requires_grad_(False)
        self.dropout = network.architecture.dropout
        self.class_loss = network.class_loss
        self.register_buffer("weights", weights, persistent=False)
        for name, values in parent.arrays().items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode: no batch norm may take on the new site's statistics, nor rehearsal be noisy."""
        return super().train(False)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        embeddings = functional.dropout(self.encoder(batch.inputs), self.dropout)
        logits = self._calibrated(self.head(embeddings))
        new_rows = self.loss_on_new_rows(logits, batch.targets)

        remembered = self._draw_from_memory(len(logits) * _REHEARSED_PER_ROW)
        changes = self.change(self._calibrated(self.head(remembered)), self._calibrated(self.parent_head(remembered)))
        rehearsal = changes.view(len(logits), -1).mean(dim=1)
        return {"loss": new_rows + rehearsal, "new_rows": new_rows, "rehearsal": rehearsal}, logits

    def validate(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.head(self.encoder(inputs))
        return self.class_loss(self._calibrated(logits), targets, self.weights), logits

    @abstractmethod
    def loss_on_new_rows(self, logits: Tensor, targets: Tensor) -> Tensor:
        """(n,) from calibrated `logits` (n, m)."""

    @abstractmethod
    def change(self, logits: Tensor, parent_logits: Tensor) -> Tensor:
        """(n,) how far the head's answers are from the parent's, to which a new class never applies."""

    def _calibrated(self, logits: Tensor) -> Tensor:
        """Training works on the parent's calibrated scale, so that its calibration still holds afterwards."""
        return logits.float() * self.slopes + self.offsets

    def _draw_from_memory(self, count: int) -> Tensor:
        """(count, d) embeddings such as the parent was trained on."""
        drawn = torch.randint(len(self.means), (count,), device=self.means.device)
        deviations = self.deviations[drawn]
        return self.means[drawn] + deviations * torch.randn_like(deviations)


class ClassRehearsal(Rehearsal):
    """For a task whose classes compete in one softmax."""

    def loss_on_new_rows(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The new rows are no evidence against a class that they lack.

        Its logit is never pushed down. It is in the softmax only while a row's own class has yet to beat it.
        """
        own = logits.gather(1, targets[:, None])
        rivals = logits.detach().masked_fill(logits < own - _MARGIN, _LEFT_OUT)
        return self.class_loss(torch.where(self.absent, rivals, logits), targets, self.weights)

    def change(self, logits: Tensor, parent_logits: Tensor) -> Tensor:
        parent_answers = parent_logits.masked_fill(~self.known, _LEFT_OUT).softmax(dim=1)
        disagreement = functional.kl_div(logits.log_softmax(dim=1), parent_answers, reduction="none").sum(dim=1)
        # A change that all the classes share alters no probability, so only the changes' variance counts.
        drift = (logits - parent_logits)[:, self.known].var(dim=1, correction=0)
        return disagreement + _DRIFT_WEIGHT * drift


class FindingRehearsal(Rehearsal):
    """For a task whose findings stand alone. One that the new data does not list is unknown in its targets."""

    def loss_on_new_rows(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Without class weights, which would shift the calibration that is being kept."""
        return self.class_loss(logits, targets, torch.ones_like(self.weights))

    def change(self, logits: Tensor, parent_logits: Tensor) -> Tensor:
        parent_answers = parent_logits.sigmoid() * self.known
        disagreement = functional.binary_cross_entropy_with_logits(logits, parent_answers, reduction="none")
        drift = (logits - parent_logits).square() * self.known
        return (disagreement + _DRIFT_WEIGHT * drift).mean(dim=1)
