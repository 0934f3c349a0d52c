"""A trained network, made ready to predict and for nothing else."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from duoscope.classify.ood import MIDDLE_STAGES
from duoscope.errors import DuoscopeError
from duoscope.networks.architecture import Architecture
from duoscope.networks.inference.feature_taps import StageProbe
from duoscope.networks.inference.folding import fold_batch_norms
from duoscope.networks.inference.gradcam import heat_maps
from duoscope.networks.models import ScanNetwork, network_input
from duoscope.storage.model_format import Arrays


class Predictor(nn.Module):
    """8-bit scans (n, c, h, w) to rows (n, logits + embedding + signature)."""

    def __init__(self, architecture: Architecture, weights: Arrays) -> None:
        super().__init__()
        self.network = ScanNetwork(architecture, with_auxiliary=False).eval().requires_grad_(False)
        try:
            self.network.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
        except RuntimeError as error:
            raise DuoscopeError(
                f"The network '{architecture.model}' has other layers than when this model was trained. "
                "Install the version that trained it, or train it again."
            ) from error
        backbone = self.network.backbone
        if backbone:
            fold_batch_norms(backbone, architecture.shape)
        self.probe = StageProbe(self.network.encoder, backbone.timm if backbone else None)
        self.eval()

    def forward(self, scans: Tensor) -> Tensor:
        inputs = network_input(scans, self.network.architecture)
        embedding, stages = self.probe(inputs)
        signature = [mean for mean, _ in stages[MIDDLE_STAGES]] or _coarse_statistics(inputs)
        return torch.cat([self.network.head(embedding), embedding, *signature], dim=1)

    def heat_maps(self, scans: Tensor) -> Tensor:
        """(n, h, w) from 0 to 1."""
        return heat_maps(self.network, network_input(scans, self.network.architecture))


def _coarse_statistics(scans: Tensor) -> list[Tensor]:
    """For a network without stages: brightness, and how much it changes across and down, in a coarse grid."""
    smooth = functional.adaptive_avg_pool2d(scans, 32)
    planes = (smooth, smooth.diff(dim=2).abs(), smooth.diff(dim=3).abs())
    return [functional.adaptive_avg_pool2d(plane, 4).flatten(1) for plane in planes]
