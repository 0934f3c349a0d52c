"""A trained network's embedding as a feature, and the resized scans that it was trained on."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from duoscope.features.base import Feature, Picture, unit_rows
from duoscope.networks.architecture import Architecture, head_layers
from duoscope.networks.inference.backend import Backend
from duoscope.networks.scans import resize_scan
from duoscope.storage.model_format import Arrays, fingerprint

if TYPE_CHECKING:
    from torch import nn


class Scans(Feature):
    """Images as a network reads them. Extracting this fills the uint8 cache that training maps."""

    @classmethod
    def of(cls, architecture: Architecture) -> Self:
        return cls("scans", {key: getattr(architecture, key) for key in ("height", "width", "colour", "clear_borders")})

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        """(n, c, h, w)"""
        return np.stack([resize_scan(picture.image, **self.settings) for picture in inputs])


class _Outputs(NamedTuple):
    logits: np.ndarray
    embedding: np.ndarray
    signature: np.ndarray


class NetworkFeature(Feature):
    """`settings` is the network's `Architecture`, and `state` the weights of its encoder and head."""

    uses_gpu = True
    has_heat_map = True
    wraps_network = True
    signature_rank = 3

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.settings)

    @cached_property
    def backend(self) -> Backend:
        architecture = self.architecture
        return Backend(
            name=f"The {architecture.model} network",
            key=self.extraction_key(),
            build=partial(_build_predictor, architecture, self.state),
            shape=architecture.shape,
            convolutional=bool(architecture.encoder),
        )

    def prepare(self) -> None:
        self.backend.prepare()

    def scans(self, pictures: Sequence[Picture]) -> np.ndarray:
        return Scans.of(self.architecture).extract(pictures)

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        """(n, logits + embedding + signature)"""
        self.prepare()
        return self.backend(self.scans(inputs))

    def heat_map(self, picture: Picture) -> np.ndarray:
        import torch

        predictor: Any = self.backend.module
        scans = torch.from_numpy(self.scans([picture])).to(self.backend.device)
        return predictor.heat_maps(scans)[0].cpu().numpy()

    def _split(self, extracted: np.ndarray) -> _Outputs:
        first_layer = head_layers(self.state)[0]
        embedding_size = self.state[f"{first_layer}.weight"].shape[1]
        return _Outputs(*np.split(extracted, np.cumsum([self.architecture.classes, embedding_size]), axis=1))

    def logits(self, extracted: np.ndarray) -> np.ndarray:
        return self._split(extracted).logits

    def embeddings(self, extracted: np.ndarray) -> np.ndarray:
        """(n, d) as the head reads them. `encode` scales them to a length of 1."""
        return self._split(extracted).embedding

    def encode(self, extracted: np.ndarray) -> np.ndarray:
        return unit_rows(self.embeddings(extracted))

    def signature(self, extracted: np.ndarray) -> np.ndarray:
        return self._split(extracted).signature

    def extraction_key(self) -> str:
        """The name is left out: it changes when the network is registered, and its vectors do not."""
        weights = (self.state[key] for key in sorted(self.state))
        return fingerprint("network", self.version, Scans.version, self.settings, *weights)


def _build_predictor(architecture: Architecture, weights: Arrays) -> "nn.Module":
    from duoscope.networks.inference.predict import Predictor

    return Predictor(architecture, weights)
