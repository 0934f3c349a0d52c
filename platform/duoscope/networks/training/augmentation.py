"""Random changes that imitate other devices, made a batch at a time on the training device."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class _Draws(NamedTuple):
    """(n,) each, uniform on [0, 1). Their order is part of what a seed means."""

    mirror: Tensor
    turn: Tensor
    width: Tensor
    height: Tensor
    across: Tensor
    down: Tensor
    wedge: Tensor
    blur: Tensor
    gamma: Tensor
    noise: Tensor
    speckle: Tensor
    #: Whether the scan is changed at all, and then where in the table of noise its own begins.
    chance: Tensor


#: How many random numbers `augment` needs for each scan.
DRAWS = len(_Draws._fields)


def augment(
    scans: Tensor, draws: Tensor, *, share: float, mirror: bool, vary_brightness: bool, strength: float = 1
) -> Tensor:
    """Vary framing, sharpness, contrast and noise, and add white wedges at the border. Nothing is turned upside down.

    Args:
        scans: (n, c, h, w) from 0 to 255, as is the result.
        draws: (n, DRAWS) uniform on [0, 1). They are all the randomness, so a scan is changed alike on any worker.
        share: Of the scans to change. Any change can hide some finding: a crop one at the edge, a blur a fine
            texture. The network learns those from the scans that are left as they are.
        mirror: Whether to swap left and right in half of the changed scans.
        vary_brightness: Whether to change gamma.
        strength: From 0 to 1. At a half or less there are no wedges, blur or noise.
    """
    chosen = torch.nonzero(_Draws(*draws.T).chance < share)[:, 0]
    result = scans.to(torch.float32, copy=True)
    if not len(chosen):
        return result
    drawn = _weakened(_Draws(*draws[chosen].to(scans.device).T), strength)
    values = _reframe(scans[chosen] / 255, drawn, mirror)
    values = _blur(values, drawn)
    if vary_brightness:
        values = values.clamp_min(1e-4) ** _per_scan(torch.exp(1.2 * drawn.gamma - 0.6))
    values += _noise(values, drawn)
    result[chosen] = values.clamp_(0, 1).mul_(255)
    return result


def _weakened(drawn: _Draws, strength: float) -> _Draws:
    """Move the draws towards the values that change nothing. A strength of 1 leaves them exactly as they are."""

    def towards(neutral: float, draw: Tensor, kept: float) -> Tensor:
        return torch.lerp(torch.full_like(draw, neutral), draw, kept)

    # Turning, shifting and gamma keep a finding's proportions and texture, so they are weakened less, or not at all.
    at_least_half = max(strength, 0.5)
    return drawn._replace(
        width=towards(0.4 / 0.7, drawn.width, strength),
        height=towards(0.55, drawn.height, strength),
        across=towards(0.5, drawn.across, at_least_half),
        down=towards(0.5, drawn.down, at_least_half),
        gamma=towards(0.5, drawn.gamma, at_least_half),
        wedge=strength * drawn.wedge,
        blur=strength * drawn.blur,
        noise=strength * drawn.noise,
        speckle=strength * drawn.speckle,
    )


def _per_scan(values: Tensor) -> Tensor:
    """From (n,) to a shape that multiplies scans (n, c, h, w)."""
    return values.view(-1, 1, 1, 1)


def _reframe(values: Tensor, drawn: _Draws, mirror: bool) -> Tensor:
    """Turn, stretch and shift. What comes into view is black, or now and then nearly white, like a device's wedge."""
    angle = 0.4 * (drawn.turn - 0.5)
    x_scale = torch.exp(0.7 * drawn.width - 0.4)
    y_scale = torch.exp(drawn.height - 0.55)
    if mirror:
        x_scale = torch.where(drawn.mirror < 0.5, -x_scale, x_scale)
    x_row = [x_scale * angle.cos(), -x_scale * angle.sin(), 0.2 * (drawn.across - 0.5)]
    y_row = [y_scale * angle.sin(), y_scale * angle.cos(), 0.3 * (drawn.down - 0.5)]
    affine = torch.stack(x_row + y_row, dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(affine, list(values.shape), align_corners=False)
    # grid_sample can only fill with zero, so the fill is taken off first and put back afterwards.
    fill = _per_scan(torch.where(drawn.wedge > 0.85, drawn.wedge, 0))
    return functional.grid_sample(values - fill, grid, align_corners=False) + fill


def _blur(values: Tensor, drawn: _Draws) -> Tensor:
    """Blend half of the scans with their 3 x 3 mean."""
    blurred = functional.avg_pool2d(values, 3, stride=1, padding=1, count_include_pad=False)
    return torch.lerp(values, blurred, _per_scan((2 * drawn.blur - 1).clamp_min(0)))


def _noise(values: Tensor, drawn: _Draws) -> Tensor:
    """Even noise for half of the scans, and for a third of them speckle, which grows with brightness."""
    height, width = values.shape[2:]
    size = height * width
    windows = _noise_table(2 * size, values.device).unfold(0, size, 1)
    grain = windows[(drawn.chance * size).long()].view(-1, 1, height, width)
    even = _per_scan((0.2 * drawn.noise - 0.1).clamp_min(0))
    speckle = _per_scan((0.6 * drawn.speckle - 0.4).clamp_min(0))
    return grain * (even + values * speckle)


@cache
def _noise_table(length: int, device: torch.device) -> Tensor:
    """Each scan reads a window of this, which costs far less than drawing afresh."""
    return torch.randn(length, generator=torch.Generator().manual_seed(0)).to(device)
