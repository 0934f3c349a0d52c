"""A running average of a module's weights, which is steadier than the weights after any one update."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from duoscope.networks.training.checkpoint import Tensors

#: The average reaches back over about this share of a stage's updates.
_SPAN = 0.2


class WeightAverage:
    """Of the parameters and of the batch norms' statistics, over a stage of `total_updates` updates.

    Args:
        saved: The `tensors` of an average to go on from. It is empty for a new one.
    """

    def __init__(self, module: nn.Module, total_updates: int, saved: Tensors) -> None:
        self._least_rate = min(1 / (_SPAN * total_updates), 1)
        # These share their memory with the module, so they follow its training.
        self._live = {key: value for key, value in module.state_dict().items() if value.is_floating_point()}
        self.tensors = {key: value.clone() for key, value in self._live.items()}
        for key, value in saved.items():
            self.tensors[key].copy_(value)

    def update(self, updates_made: int) -> None:
        """Take in the module's weights. It is a plain mean at first, and then an exponential one."""
        rate = max(1 / updates_made, self._least_rate)
        torch._foreach_lerp_(list(self.tensors.values()), list(self._live.values()), rate)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the module the average as its weights, and afterwards its own again."""
        own = {key: value.clone() for key, value in self._live.items()}
        self._load(self.tensors)
        try:
            yield
        finally:
            self._load(own)

    def _load(self, tensors: Tensors) -> None:
        for key, value in self._live.items():
            value.copy_(tensors[key])
