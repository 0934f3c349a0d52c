"""Running an encoder or a trained network: on ONNX Runtime where that serves, and otherwise on torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from duoscope.networks.inference.onnx_runtime import Predict, compile_graph, has_gpu

if TYPE_CHECKING:
    from torch import nn


@dataclass
class Backend:
    """Takes 8-bit pixels (n, *shape) to rows (n, d). With a cached graph it never imports torch."""

    #: What the log calls the network.
    name: str
    #: Covers all that shapes the network. Its graph is cached under this name.
    key: str
    #: Makes the torch module, in evaluation mode.
    build: Callable[[], "nn.Module"]
    shape: tuple[int, ...]
    #: False for wide linear layers, which are quickest on torch with a whole batch at once.
    convolutional: bool = True
    bfloat16: bool = False

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self._graph(pixels) if self._graph else self.run_on_torch(pixels)

    def prepare(self) -> None:
        """Load or compile now what the first call would have to."""
        if self._graph is None:
            _ = self.module

    @cached_property
    def module(self) -> "nn.Module":
        """The torch module, on a GPU if there is one."""
        import torch

        with torch.random.fork_rng([]):  # new layers draw random weights, which must not disturb the caller's draws
            module = self.build()
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @cached_property
    def device(self) -> str:
        return "cuda" if has_gpu() else "cpu"

    @cached_property
    def _graph(self) -> Predict | None:
        if self.bfloat16 or not self.convolutional or self.device != "cpu":
            return None
        return compile_graph(self.name, self.key, lambda: self.module, self.shape)

    def run_on_torch(self, pixels: np.ndarray) -> np.ndarray:
        import torch

        module = self.module  # made outside inference mode, so that a heat map can take gradients through it
        # On a CPU, a few images at a time keep a convolution's activations in its cache.
        size = 4 if self.device == "cpu" and self.convolutional else len(pixels)
        with torch.inference_mode(), torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16):
            batches = torch.from_numpy(pixels).to(self.device).split(size)
            return torch.cat([module(batch) for batch in batches]).cpu().numpy()
