"""A trained network, made ready to predict and for nothing else."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from duoscope.classify.ood import MIDDLE_STAGES
from duoscope.errors import DuoscopeError
from duoscope.networks.architecture import Architecture
from duoscope.networks.inference.feature_taps import StageProbe, fold_batch_norms
from duoscope.networks.inference.gradcam import heat_maps
from duoscope.networks.models import ScanNetwork, standardise
from duoscope.storage.model_format import Arrays


class Predictor(nn.Module):
    """8-bit scans (n, c, h, w) to rows (n, logits + embedding + signature)."""

    def __init__(self, architecture: Architecture, weights: Arrays) -> None:
        super().__init__()
        self.network = network = ScanNetwork(architecture, with_aids=False).eval().requires_grad_(False)
        try:
            network.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
        except RuntimeError as error:
            raise DuoscopeError(
                f"The network '{architecture.model}' has other layers than when this model was trained. "
                "Install the version that trained it, or train it again."
            ) from error
        if backbone := network.backbone:
            shape = architecture.shape
            fold_batch_norms(backbone, torch.linspace(-1, 1, torch.Size(shape).numel()).view(1, *shape))
        self.probe = StageProbe(network.encoder, backbone.timm if backbone else None)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.eval().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, scans: Tensor) -> Tensor:
        embedding, stages = self.probe(scans := standardise(scans))
        signature = [mean for mean, _ in stages[MIDDLE_STAGES]] or _coarse_statistics(scans)
        return torch.cat([self.network.head(embedding), embedding, *signature], dim=1)

    @torch.inference_mode()
    def rows(self, scans: np.ndarray) -> np.ndarray:
        # On a CPU, a few images at a time keep a convolution's activations in its cache.
        size = 4 if self.device == "cpu" and self.network.backbone else len(scans)
        return torch.cat(list(map(self, torch.from_numpy(scans).to(self.device).split(size)))).cpu().numpy()

    def heat_maps(self, scans: np.ndarray) -> np.ndarray:
        """(n, h, w) from 0 to 1."""
        return heat_maps(self.network, standardise(torch.from_numpy(scans).to(self.device))).cpu().numpy()


def _coarse_statistics(scans: Tensor) -> list[Tensor]:
    """For a network without stages: brightness, and how much it changes across and down, in a coarse grid."""
    smooth = functional.adaptive_avg_pool2d(scans, 32)
    planes = (smooth, smooth.diff(dim=2).abs(), smooth.diff(dim=3).abs())
    return [functional.adaptive_avg_pool2d(plane, 4).flatten(1) for plane in planes]
