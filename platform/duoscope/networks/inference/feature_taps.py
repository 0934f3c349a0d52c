"""Statistics of what a timm network's stages put out, from fine texture to whole shapes."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_MOST_STAGES = 5


class StageProbe:
    """Runs `network`, watching the stages of the timm network `within` it. Several threads may use one probe."""

    def __init__(self, network: nn.Module, within: Any) -> None:
        self.network, self._seen = network, threading.local()
        stages: Any = list(getattr(within, "feature_info", []))
        for position in np.unique(np.linspace(0, len(stages) - 1, min(len(stages), _MOST_STAGES)).round()):
            stage = stages[int(position)]
            if stage["module"] in dict(within.named_modules()):
                module = within.get_submodule(stage["module"])
                module.register_forward_hook(lambda _, __, output, stage=stage: self._record(output, stage["num_chs"]))

    def _record(self, output: Any, channels: int) -> None:
        if (seen := getattr(self._seen, "stages", None)) is not None:
            output = (output if isinstance(output, Tensor) else output[0]).float()
            first = output.ndim == 4 and output.shape[1] == channels
            if first and torch.jit.is_tracing():  # as pooling, which ONNX Runtime does without a change of layout
                mean, square = (nn.functional.adaptive_avg_pool2d(x, 1).flatten(1) for x in (output, output * output))
            else:
                values = (output.movedim(1, -1) if first else output).flatten(1, -2)
                mean, square = values.mean(dim=1), values.square().mean(dim=1)
            seen.append((mean, (square - mean.square()).clamp_min(0).sqrt()))

    def __call__(self, images: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The network's output (n, d), and each stage's channel means and deviations (n, c)."""
        self._seen.stages = []
        try:
            return self.network(images).float(), self._seen.stages
        finally:
            self._seen.stages = None


class StageStatistics(nn.Module):
    """8-bit pixels (n, h, w, 3) to one row (n, d) of each stage's means and deviations, and then the embedding."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network, self.probe = network, StageProbe(network, network)
        self.register_buffer("mean", 255 * torch.tensor(mean)[:, None, None])
        self.register_buffer("std", 255 * torch.tensor(std)[:, None, None])

    def forward(self, pixels: Tensor) -> Tensor:
        # Channels first: ONNX Runtime broadcasts along a last axis of three very slowly.
        embedding, stages = self.probe((pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std)
        return torch.cat([*(part for stage in stages for part in stage), embedding], dim=1)


def fold_batch_norms(network: nn.Module, example: Tensor) -> None:
    """Merge each batch norm into the convolution that feeds it, for a network that will only predict."""
    makers: dict[int, tuple[nn.Conv2d, Tensor]] = {}
    pairs: list[tuple[nn.Conv2d, str]] = []

    def after_convolution(module: Any, _: Any, output: Tensor) -> None:
        makers[id(output)] = module, output  # holding the tensor keeps its id from being reused

    hooks = []
    for name, module in network.named_modules():
        if type(module) is nn.Conv2d:
            hooks.append(module.register_forward_hook(after_convolution))
        elif isinstance(module, nn.BatchNorm2d) and module.affine and module.track_running_stats:
            hooks.append(
                module.register_forward_pre_hook(
                    lambda _, inputs, name=name: (
                        pairs.append((makers[id(inputs[0])][0], name)) if id(inputs[0]) in makers else None
                    )
                )
            )
    expected = network(example)
    for hook in hooks:
        hook.remove()

    undo = []
    for convolution, name in pairs:
        norm: Any = network.get_submodule(name)
        undo.append((convolution, convolution.weight, convolution.bias, name, norm))
        convolution.weight, convolution.bias = nn.utils.fuse_conv_bn_weights(
            convolution.weight,
            convolution.bias,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
        network.set_submodule(name, getattr(norm, "act", nn.Identity()))  # timm's norms hold their activation
    # A convolution whose output also goes elsewhere, as in a pre-activation block, cannot be merged.
    if (network(example) - expected).norm() > 1e-3 * expected.norm():
        for convolution, weight, bias, name, norm in reversed(undo):
            convolution.weight, convolution.bias = weight, bias
            network.set_submodule(name, norm)
