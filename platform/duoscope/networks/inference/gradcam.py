"""Where in a scan a network found its answer."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from duoscope.networks.models import ScanNetwork


def heat_maps(network: ScanNetwork, scans: Tensor) -> Tensor:
    """(n, h, w) from 0 to 1, for the most probable class of each standardised scan.

    This is Grad-CAM (Selvaraju et al., 2017) on the encoder's last feature map. A network with no such map gets
    the size of its input's gradient, smoothed.
    """
    scans = scans.clone().requires_grad_()
    source = scans
    with torch.enable_grad():
        if backbone := network.backbone:
            timm: Any = backbone.timm
            features = timm.forward_features(scans.expand(-1, 3, -1, -1))
            logits = network.head(network.encoder[1:](timm.forward_head(features)))
            source = features if features.ndim == 4 and features.shape[1] == timm.num_features else scans
        else:
            logits = network(scans)
        [gradient] = torch.autograd.grad((logits.max(dim=1).values - logits.mean(dim=1)).sum(), source)
    if source is scans:
        heat = functional.adaptive_avg_pool2d(gradient.abs().sum(dim=1, keepdim=True), 16)
    else:
        heat = (gradient.mean(dim=(2, 3), keepdim=True) * source.detach()).sum(dim=1, keepdim=True).relu()
    heat = functional.interpolate(heat, scans.shape[2:], mode="bilinear")[:, 0]
    return heat / heat.amax(dim=(1, 2), keepdim=True).clamp_min(1e-12)
