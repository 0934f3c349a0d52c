"""Where in a scan a network found its answer."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from duoscope.networks.models import ScanNetwork


def heat_maps(network: ScanNetwork, scans: Tensor) -> Tensor:
    """(n, h, w) from 0 to 1, for the most probable class of each of the network's inputs (n, c, h, w).

    This is Grad-CAM (Selvaraju et al., 2017) on the encoder's last feature map. A network with no such map gets
    the size of its input's gradient, smoothed.
    """
    scans = scans.clone().requires_grad_()
    with torch.enable_grad():
        logits, feature_map = _logits_and_feature_map(network, scans)
        margins = logits.max(dim=1).values - logits.mean(dim=1)
        [gradient] = torch.autograd.grad(margins.sum(), scans if feature_map is None else feature_map)
    if feature_map is None:
        heat = functional.adaptive_avg_pool2d(gradient.abs().sum(dim=1, keepdim=True), 16)
    else:
        channel_weights = gradient.mean(dim=(2, 3), keepdim=True)
        heat = (channel_weights * feature_map.detach()).sum(dim=1, keepdim=True).relu()
    heat = functional.interpolate(heat, scans.shape[2:], mode="bilinear")[:, 0]
    return heat / heat.amax(dim=(1, 2), keepdim=True).clamp_min(1e-12)


def _logits_and_feature_map(network: ScanNetwork, scans: Tensor) -> tuple[Tensor, Tensor | None]:
    if not network.backbone:
        return network(scans), None
    timm: Any = network.backbone.timm
    features = timm.forward_features(scans.expand(-1, 3, -1, -1))
    logits = network.head(network.encoder[1:](timm.forward_head(features)))
    is_map = features.ndim == 4 and features.shape[1] == timm.num_features
    return logits, features if is_map else None
