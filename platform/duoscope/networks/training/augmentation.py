"""Random changes that leave a scan's diagnosis alone, made a batch at a time on the training device."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

#: How many random numbers `augment` needs for each scan.
DRAWS = 12


def augment(scans: Tensor, draws: Tensor) -> Tensor:
    """Vary what varies between devices: framing, sharpness, contrast, noise, and white wedges at the border.

    Never upside down: the order of a retina's layers is part of the diagnosis. All randomness comes from `draws`
    (n, DRAWS), uniform on [0, 1), so a scan is changed alike on whichever worker it lands.

    Args:
        scans: (n, c, h, w) from 0 to 255, as is the result.
    """
    flip, turn, wide, tall, across, down, wedge, blur, gamma, noise, speckle, start = draws.to(scans.device).T

    def each(values: Tensor) -> Tensor:
        return values.view(-1, 1, 1, 1)

    angle, x_scale, y_scale = 0.4 * (turn - 0.5), torch.exp(0.7 * wide - 0.4), torch.exp(tall - 0.55)
    x_scale = torch.where(flip < 0.5, -x_scale, x_scale)
    cos, sin = angle.cos(), angle.sin()
    affine = [x_scale * cos, -x_scale * sin, 0.2 * (across - 0.5), y_scale * sin, y_scale * cos, 0.3 * (down - 0.5)]
    grid = functional.affine_grid(torch.stack(affine, dim=1).view(-1, 2, 3), list(scans.shape), align_corners=False)
    outside = each(torch.where(wedge > 0.85, wedge, 0))
    values = functional.grid_sample(scans / 255 - outside, grid, align_corners=False) + outside

    blurred = functional.avg_pool2d(values, 3, stride=1, padding=1, count_include_pad=False)
    values = torch.lerp(values, blurred, each((2 * blur - 1).clamp_min(0)))
    values = values.clamp_min(1e-4) ** each(torch.exp(1.2 * gamma - 0.6))
    size = values[0, 0].numel()
    grain = _noise(2 * size, values.device).unfold(0, size, 1)[(start * size).long()].view(-1, 1, *values.shape[2:])
    values += grain * (each((0.2 * noise - 0.1).clamp_min(0)) + values * each((0.6 * speckle - 0.4).clamp_min(0)))
    return values.clamp_(0, 1).mul_(255)


@cache
def _noise(length: int, device: torch.device) -> Tensor:
    """Each scan reads a window of this, which costs far less than drawing afresh."""
    return torch.randn(length, generator=torch.Generator().manual_seed(0)).to(device)
