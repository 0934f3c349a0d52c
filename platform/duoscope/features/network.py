"""A trained network's embedding as a feature, and the resized scans that it was trained on."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from duoscope.classify.familiarity import MIDDLE_STAGES
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Picture, unit_rows
from duoscope.networks.explanation import heat_maps
from duoscope.networks.models import Architecture, ScanNetwork, head_layers
from duoscope.networks.scans import resize_scan, standardise
from duoscope.networks.stages import StageProbe, fold_batch_norms
from duoscope.schema.stored import fingerprint


class Scans(Feature):
    """Images as a network reads them. Extracting this fills the uint8 cache that training maps."""

    @classmethod
    def of(cls, architecture: Architecture) -> "Scans":
        return cls("scans", {key: getattr(architecture, key) for key in ("height", "width", "colour", "clear_borders")})

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        return np.stack([resize_scan(picture.image, **self.settings) for picture in inputs])


class NetworkFeature(Feature):
    """`settings` is the network's `Architecture`, and `state` the weights of its encoder and head."""

    uses_gpu = True
    signature_rank = 3

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.settings)

    @cached_property
    def network(self) -> ScanNetwork:
        """Ready to predict, and for nothing else."""
        network = ScanNetwork(self.architecture, with_aids=False).eval().requires_grad_(False)
        try:
            network.load_state_dict({key: torch.tensor(value) for key, value in self.state.items()})
        except RuntimeError as error:
            raise DuoscopeError(
                f"The network '{self.architecture.model}' has other layers than when this model was trained. "
                "Install the version that trained it, or train it again."
            ) from error
        if network.backbone:
            shape = self.architecture.shape
            fold_batch_norms(network.backbone, torch.linspace(-1, 1, torch.Size(shape).numel()).view(1, *shape))
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def device(self) -> str:
        return "cuda" if torch.cuda.is_available() else "cpu"

    @cached_property
    def _probe(self) -> StageProbe:
        backbone = self.network.backbone
        return StageProbe(self.network.encoder, backbone.timm if backbone else None)

    def inputs(self, pictures: Sequence[Picture]) -> torch.Tensor:
        return standardise(torch.from_numpy(Scans.of(self.architecture).extract(pictures)).to(self.device))

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        """(n, logits + embedding + signature)"""
        probe, rows = self._probe, []
        with torch.inference_mode():
            # On a CPU, a few images at a time keep a convolution's activations in its cache.
            for scans in self.inputs(inputs).split(
                4 if self.device == "cpu" and self.network.backbone else len(inputs)
            ):
                embedding, stages = probe(scans)
                signature = [mean for mean, _ in stages[MIDDLE_STAGES]] or _coarse_statistics(scans)
                rows.append(torch.cat([self.network.head(embedding), embedding, *signature], dim=1))
        return torch.cat(rows).cpu().numpy()

    def heat_map(self, picture: Picture) -> np.ndarray:
        """(h, w) from 0 to 1."""
        return heat_maps(self.network, self.inputs([picture]))[0].cpu().numpy()

    def _parts(self, extracted: np.ndarray) -> list[np.ndarray]:
        embedding = self.state[f"{head_layers(self.state)[0]}.weight"].shape[1]
        return np.split(extracted, np.cumsum([self.architecture.classes, embedding]), axis=1)

    def logits(self, extracted: np.ndarray) -> np.ndarray:
        return self._parts(extracted)[0]

    def encode(self, extracted: np.ndarray) -> np.ndarray:
        return unit_rows(self._parts(extracted)[1])

    def signature(self, extracted: np.ndarray) -> np.ndarray:
        return self._parts(extracted)[2]

    def extraction_key(self) -> str:
        """The name is left out: it changes when the network is registered, and its vectors do not."""
        weights = (self.state[key] for key in sorted(self.state))
        return fingerprint("network", self.version, Scans.version, self.settings, *weights)


def _coarse_statistics(scans: torch.Tensor) -> list[Any]:
    """For a network without stages: brightness, and how much it changes across and down, in a coarse grid."""
    smooth = functional.adaptive_avg_pool2d(scans, 32)
    planes = (smooth, smooth.diff(dim=2).abs(), smooth.diff(dim=3).abs())
    return [functional.adaptive_avg_pool2d(plane, 4).flatten(1) for plane in planes]
