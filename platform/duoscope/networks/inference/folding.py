"""Merging batch norms into convolutions, which makes a network quicker once it will only predict."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def fold_batch_norms(network: nn.Module, shape: tuple[int, ...]) -> None:
    """Merge each batch norm into the convolution that feeds it, in place. `shape` is that of one input.

    The network is left as it was if that would change its output.
    """
    example = torch.linspace(-1, 1, math.prod(shape)).view(1, *shape)
    expected, pairs = _trace(network, example)

    originals = []
    for convolution, name in pairs:
        norm: Any = network.get_submodule(name)
        originals.append((convolution, convolution.weight, convolution.bias, name, norm))
        statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
        fused = nn.utils.fuse_conv_bn_weights(convolution.weight, convolution.bias, *statistics)
        convolution.weight, convolution.bias = fused
        network.set_submodule(name, getattr(norm, "act", nn.Identity()))  # timm's norms hold their activation

    # A convolution whose output also goes elsewhere, as in a pre-activation block, cannot be merged.
    if (network(example) - expected).norm() > 1e-3 * expected.norm():
        for convolution, weight, bias, name, norm in reversed(originals):
            convolution.weight = weight
            convolution.bias = bias
            network.set_submodule(name, norm)


def _trace(network: nn.Module, example: Tensor) -> tuple[Tensor, list[tuple[nn.Conv2d, str]]]:
    """The network's output, and each convolution that feeds a batch norm, with that norm's name."""
    # By the id of each output. Holding the tensor keeps its id from being reused.
    convolutions: dict[int, tuple[nn.Conv2d, Tensor]] = {}
    pairs: list[tuple[nn.Conv2d, str]] = []

    def after_convolution(convolution: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        convolutions[id(output)] = convolution, output

    def before_norm(name: str, norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if id(inputs[0]) in convolutions:
            convolution, _ = convolutions[id(inputs[0])]
            pairs.append((convolution, name))

    hooks = []
    for name, module in network.named_modules():
        if type(module) is nn.Conv2d:
            hooks.append(module.register_forward_hook(after_convolution))
        elif isinstance(module, nn.BatchNorm2d) and module.affine and module.track_running_stats:
            hooks.append(module.register_forward_pre_hook(partial(before_norm, name)))
    output = network(example)
    for hook in hooks:
        hook.remove()
    return output, pairs
