"""The training code that a competent user would write, as the baseline of `train` and `campaign`."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional


class Jpegs(torch.utils.data.Dataset):
    def __init__(self, paths: list[str], targets: np.ndarray, height: int, width: int) -> None:
        self.paths = paths
        self.targets = targets
        self.size = (width, height)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        image = Image.open(self.paths[row]).convert("L").resize(self.size, Image.Resampling.BILINEAR)
        return normalised(torch.from_numpy(np.array(image))[None]), self.targets[row]


def normalised(scans: Tensor) -> Tensor:
    scans = scans.float()
    return (scans - scans.mean(dim=(-2, -1), keepdim=True)) / (scans.std(dim=(-2, -1), keepdim=True) + 2.5)


def dual_stream_loss(
    network: Any, scans: Tensor, targets: Tensor, table: Tensor, cross: float, latent: float
) -> Tensor:
    """Eq. 1-4, as they are written."""
    decoder, encode, decode = (network.aids[name] for name in ("decoder", "attribute_encoder", "attribute_decoder"))
    x = scans.flatten(1)
    a = table[targets]
    z_image = network.encoder(scans)
    z_attributes = encode(a)
    recon = (x - decoder(z_image)).norm(dim=1) + (a - decode(z_attributes)).norm(dim=1)
    crossed = (x - decoder(z_attributes)).norm(dim=1) + (a - decode(z_image)).norm(dim=1)
    distances = torch.cdist(z_image.float(), encode(table).float())
    return (recon + cross * crossed).mean() + latent * functional.cross_entropy(-distances, targets)
