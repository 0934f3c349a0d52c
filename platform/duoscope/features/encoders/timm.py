"""Any timm network as a feature."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from duoscope.classify.ood import MIDDLE_STAGES
from duoscope.config.jobs.build import BuildJob
from duoscope.features.base import Feature, Picture, unit_rows
from duoscope.networks.inference.backend import Backend
from duoscope.storage.model_format import Arrays, fingerprint

if TYPE_CHECKING:
    from torch import nn

#: How many principal components are kept.
DIMENSIONS = 256
_FEWEST_ROWS_TO_SCALE = 10
#: Principal components of fewer rows than this would not span the collections that come later.
_FEWEST_ROWS_TO_PROJECT = 1000


class Encoder(Feature):
    """The mean and deviation of each channel at up to five depths, and the network's own embedding.

    The early stages see the grain and contrast that tell imaging devices apart, which the last one has learned
    to ignore. `fit` gives each block an equal say, and keeps the principal components.
    """

    uses_gpu = True
    signature_rank = 2

    @classmethod
    def configure(cls, name: str, job: BuildJob) -> Self:
        import torch

        from duoscope.networks.inference.feature_taps import StageProbe
        from duoscope.networks.pretrained import input_side, load_pretrained, resize_input

        architecture = name.removeprefix("timm/")
        network: Any = load_pretrained(architecture, job.encoder.weights, num_classes=0).eval()
        side = input_side(network, job.encoder.size)
        resize_input(network, side, side)
        with torch.inference_mode():
            embedding, stages = StageProbe(network, network)(torch.zeros(1, 3, side, side))
        settings = {
            "architecture": architecture,
            "side": side,
            "mean": list(network.pretrained_cfg["mean"]),
            "std": list(network.pretrained_cfg["std"]),
            "precision": job.encoder.precision,
            "blocks": [2 * mean.shape[1] for mean, _ in stages] + [embedding.shape[1]],
        }
        return cls(name, settings, {f"network.{key}": value.numpy() for key, value in network.state_dict().items()})

    @property
    def _weights(self) -> Arrays:
        """The network's part of the state. The rest is what `fit` learned."""
        keys = sorted(key for key in self.state if key.startswith("network."))
        return {key.removeprefix("network."): self.state[key] for key in keys}

    @cached_property
    def backend(self) -> Backend:
        side = self.settings["side"]
        return Backend(
            name=self.name,
            key=self.extraction_key(),
            build=partial(_build_encoder, self.settings, self._weights),
            shape=(side, side, 3),
            bfloat16=self.settings["precision"] == "bfloat16",
        )

    def prepare(self) -> None:
        self.backend.prepare()

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        """(n, the sum of `blocks`)"""
        # The whole image, stretched: a crop would cut off the axes and labels of a figure.
        side = self.settings["side"]
        images = [picture.image.resize((side, side), Image.Resampling.BILINEAR) for picture in inputs]
        return self.backend(np.stack([np.asarray(image) for image in images]))

    def _blocks(self, values: np.ndarray) -> list[np.ndarray]:
        """Split the last axis into each stage's means and deviations, and then the embedding."""
        return np.split(values, np.cumsum(self.settings["blocks"])[:-1], axis=-1)

    def fit(self, extracted: np.ndarray, seed: int) -> Self:
        from sklearn.utils.extmath import randomized_svd

        if len(extracted) < _FEWEST_ROWS_TO_SCALE:
            return self
        blocks = self._blocks(extracted.var(axis=0))
        # The floor keeps a channel that hardly varies from being blown up.
        scale = np.concatenate([1 / np.sqrt(len(block) * (block + 0.05 * block.mean() + 1e-12)) for block in blocks])
        state = {"centre": extracted.mean(axis=0), "scale": scale.astype(np.float32)}
        if len(extracted) >= _FEWEST_ROWS_TO_PROJECT:
            scaled = (extracted - state["centre"]) * state["scale"]
            state["components"] = randomized_svd(scaled, DIMENSIONS, n_iter=2, random_state=seed)[2]
        return type(self)(self.name, self.settings, self.state | state)

    def encode(self, extracted: np.ndarray) -> np.ndarray:
        vectors = (extracted - self.state.get("centre", 0)) * self.state.get("scale", 1)
        return unit_rows(vectors @ self.state["components"].T if "components" in self.state else vectors)

    def signature(self, extracted: np.ndarray) -> np.ndarray:
        *stages, embedding = self._blocks(extracted)
        means = [stage[:, : stage.shape[1] // 2] for stage in stages[MIDDLE_STAGES]]
        return np.hstack(means or [embedding])

    def extraction_key(self) -> str:
        return fingerprint(self.name, self.version, self.settings, *self._weights.values())


def _build_encoder(settings: dict[str, Any], weights: Arrays) -> "nn.Module":
    import torch

    from duoscope.networks.inference.feature_taps import StageStatistics
    from duoscope.networks.inference.folding import fold_batch_norms
    from duoscope.networks.pretrained import create_untrained, resize_input

    network = create_untrained(settings["architecture"], num_classes=0).eval().requires_grad_(False)
    resize_input(network, settings["side"], settings["side"])
    network.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    fold_batch_norms(network, (3, settings["side"], settings["side"]))
    return StageStatistics(network, settings["mean"], settings["std"]).eval()
