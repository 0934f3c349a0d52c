"""A trained network's embedding as a feature, and the resized scans that it was trained on."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from duoscope.features.base import Feature, Picture, unit_rows
from duoscope.networks.architecture import Architecture, head_layers
from duoscope.networks.inference.onnx_runtime import Predict, compile_for_cpu
from duoscope.networks.scans import resize_scan
from duoscope.storage.model_format import fingerprint

if TYPE_CHECKING:
    from duoscope.networks.inference.predict import Predictor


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
    has_heat_map = True
    wraps_network = True
    signature_rank = 3

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.settings)

    @cached_property
    def predictor(self) -> "Predictor":
        from duoscope.networks.inference.predict import Predictor

        return Predictor(self.architecture, self.state)

    @cached_property
    def _predict(self) -> Predict:
        """Wide linear layers stay on torch, which takes a whole batch through them at once."""
        a = self.architecture
        compiled = compile_for_cpu(self.extraction_key(), lambda: self.predictor, a.shape) if a.encoder else None
        return compiled or self.predictor.rows

    def prepare(self) -> None:
        _ = self._predict

    def scans(self, pictures: Sequence[Picture]) -> np.ndarray:
        return Scans.of(self.architecture).extract(pictures)

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        """(n, logits + embedding + signature)"""
        return self._predict(self.scans(inputs))

    def heat_map(self, picture: Picture) -> np.ndarray:
        """(h, w) from 0 to 1."""
        return self.predictor.heat_maps(self.scans([picture]))[0]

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
