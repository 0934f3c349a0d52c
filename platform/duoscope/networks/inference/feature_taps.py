"""Statistics of what a timm network's stages put out, from fine texture to whole shapes."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_MOST_STAGES = 5


class StageProbe:
    """Runs `network`, watching the stages of the timm network `within` it. Several threads may use one probe."""

    def __init__(self, network: nn.Module, within: nn.Module | None) -> None:
        self.network = network
        self._thread = threading.local()
        if within is None:
            return
        stages: list[dict[str, Any]] = list(getattr(within, "feature_info", []))
        modules = dict(within.named_modules())
        evenly_spaced = np.linspace(0, len(stages) - 1, min(len(stages), _MOST_STAGES)).round().astype(int)
        for position in np.unique(evenly_spaced):
            stage = stages[position]
            if stage["module"] in modules:
                modules[stage["module"]].register_forward_hook(partial(self._record, stage["num_chs"]))

    def __call__(self, images: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The network's output (n, d), and each stage's channel means and deviations (n, c)."""
        self._thread.stages = []
        try:
            return self.network(images).float(), self._thread.stages
        finally:
            self._thread.stages = None

    def _record(self, channels: int, module: nn.Module, inputs: object, output: Tensor | Sequence[Tensor]) -> None:
        stages = getattr(self._thread, "stages", None)
        if stages is not None:  # it is None when the network is run by something else, such as Grad-CAM
            values = output if isinstance(output, Tensor) else output[0]
            stages.append(_channel_statistics(values.float(), channels))


def _channel_statistics(output: Tensor, channels: int) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation (n, c), of feature maps (n, c, h, w) or of tokens (n, ..., c)."""
    channels_first = output.ndim == 4 and output.shape[1] == channels
    if channels_first and torch.jit.is_tracing():  # as pooling, which ONNX Runtime does without a change of layout
        mean = functional.adaptive_avg_pool2d(output, 1).flatten(1)
        mean_square = functional.adaptive_avg_pool2d(output * output, 1).flatten(1)
    else:
        values = (output.movedim(1, -1) if channels_first else output).flatten(1, -2)
        mean = values.mean(dim=1)
        mean_square = values.square().mean(dim=1)
    return mean, (mean_square - mean.square()).clamp_min(0).sqrt()


class StageStatistics(nn.Module):
    """8-bit pixels (n, h, w, 3) to one row (n, d) of each stage's means and deviations, and then the embedding."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.probe = StageProbe(network, network)
        self.register_buffer("mean", 255 * torch.tensor(mean)[:, None, None])
        self.register_buffer("std", 255 * torch.tensor(std)[:, None, None])

    def forward(self, pixels: Tensor) -> Tensor:
        # Channels first: ONNX Runtime broadcasts along a last axis of three very slowly.
        images = (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std
        embedding, stages = self.probe(images)
        statistics = [statistic for stage in stages for statistic in stage]
        return torch.cat([*statistics, embedding], dim=1)
