"""The image terms of Eq. 1 and 2, at the cost of one pass through the decoder's wide last layer.

Written directly they take two passes, each with several batch-by-pixels temporaries. But a batch has only a few
distinct attribute vectors, so those are decoded once each, in the same product as the images, and their
distances come from |x - y|^2 = |x|^2 - 2 x.y + |y|^2.
"""

from typing import Any

import torch
from torch import Tensor, nn


def reconstruction_errors(
    layer: nn.Linear, scans: Tensor, from_scans: Tensor, from_attributes: Tensor, which: Tensor
) -> tuple[Tensor, Tensor]:
    """Each scan's distance (n,) from its own reconstruction, and (n,) from that of its attributes.

    Args:
        layer: The decoder's last layer.
        scans: (n, d)
        from_scans: (n, h) the layer's input for each scan.
        from_attributes: (k, h) its input for each distinct attribute vector. With none, the second result is 0.
        which: (n,) each scan's row of `from_attributes`.
    """
    device = scans.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else scans.dtype
    hidden = torch.cat([from_scans, from_attributes]).to(dtype)
    with torch.autocast(device, enabled=False):
        return _Errors.apply(hidden, layer.weight.to(dtype), layer.bias.to(dtype), scans, which)


class _Errors(torch.autograd.Function):
    """The first n rows of `hidden` are the scans' own, and the other k are the attribute vectors'."""

    @staticmethod
    def forward(
        context: Any, hidden: Tensor, weight: Tensor, bias: Tensor, scans: Tensor, which: Tensor
    ) -> tuple[Tensor, Tensor]:
        count = len(scans)
        decoded = torch.addmm(bias, hidden, weight.T)
        # In place, so that these rows become the residuals that `backward` needs.
        own = torch.linalg.vector_norm(decoded[:count].sub_(scans), dim=1, dtype=scans.dtype)
        # The expansion cancels, so it stays in full precision.
        shared = decoded[count:].to(scans.dtype, copy=True)
        cross = torch.zeros_like(own)
        if len(shared):
            products = (scans @ shared.T).gather(1, which[:, None])[:, 0]
            squares = torch.linalg.vector_norm(scans, dim=1).square() + shared.square().sum(dim=1)[which]
            cross = (squares - 2 * products).clamp_min(0).sqrt()
        context.save_for_backward(hidden, weight, scans, which, shared, own, cross)
        context.residuals = decoded
        return own, cross

    @staticmethod
    def backward(context: Any, own_gradient: Tensor, cross_gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, scans, which, shared, own, cross = context.saved_tensors
        count = len(scans)
        residuals = context.residuals
        # d|r|/dr = r / |r|, taken as 0 at r = 0. The scale goes on the narrow factor of each product.
        scale = torch.cat([torch.where(own > 0, own_gradient / own, 0), own.new_ones(len(shared))])
        if len(shared):
            # (k, n) how strongly each scan pulls on the reconstruction from its attributes.
            pulls = scans.new_zeros(len(shared), count)
            pulls.scatter_(0, which[None], torch.where(cross > 0, cross_gradient / cross, 0)[None])
            residuals[count:] = pulls.sum(dim=1, keepdim=True) * shared - pulls @ scans
        scale = scale.to(hidden.dtype)[:, None]
        hidden_gradient = (residuals @ weight) * scale
        weight_gradient = residuals.T @ (hidden * scale)
        bias_gradient = (scale.T @ residuals)[0]
        return hidden_gradient, weight_gradient, bias_gradient, None, None
