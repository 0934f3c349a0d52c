"""Any timm network as a feature."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from PIL import Image

from duoscope.classify.ood import MIDDLE_STAGES
from duoscope.config.jobs.build import BuildJob
from duoscope.features.base import Feature, Picture, unit_rows
from duoscope.networks.inference.onnx_runtime import Predict, compile_for_cpu
from duoscope.storage.model_format import fingerprint

DIMENSIONS = 256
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
        from duoscope.networks.pretrained import input_side, load_pretrained

        architecture = name.removeprefix("timm/")
        network: Any = load_pretrained(architecture, job.encoder.weights, num_classes=0).eval()
        side = input_side(network, job.encoder.size)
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
    def _weights(self) -> dict[str, np.ndarray]:
        return {
            key.removeprefix("network."): self.state[key] for key in sorted(self.state) if key.startswith("network.")
        }

    @cached_property
    def _network(self) -> Any:
        import torch

        from duoscope.networks.inference.feature_taps import StageStatistics, fold_batch_norms
        from duoscope.networks.pretrained import create_untrained

        network = create_untrained(self.settings["architecture"], num_classes=0).eval().requires_grad_(False)
        network.load_state_dict({key: torch.tensor(value) for key, value in self._weights.items()})
        side = self.settings["side"]
        fold_batch_norms(network, torch.linspace(-1, 1, 3 * side * side).view(1, 3, side, side))
        whole = StageStatistics(network, self.settings["mean"], self.settings["std"]).eval()
        device = "cuda" if torch.cuda.is_available() else "cpu"
        return whole.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @cached_property
    def _compiled(self) -> Predict | None:
        if self.settings["precision"] != "float32":
            return None
        side = self.settings["side"]
        return compile_for_cpu(self.extraction_key(), lambda: self._network, (side, side, 3))

    def prepare(self) -> None:
        _ = self._compiled or self._network

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        # The whole image, stretched: a crop would cut off the axes and labels of a figure.
        size = (self.settings["side"],) * 2
        pixels = np.stack([np.asarray(picture.image.resize(size, Image.Resampling.BILINEAR)) for picture in inputs])
        if self._compiled:
            return self._compiled(pixels)
        import torch

        device = self._network.mean.device
        with (
            torch.inference_mode(),
            torch.autocast(device.type, torch.bfloat16, self.settings["precision"] == "bfloat16"),
        ):
            # On a CPU, a few images at a time keep the activations in its cache.
            batches = torch.from_numpy(pixels).to(device).split(4 if device.type == "cpu" else len(pixels))
            return torch.cat(list(map(self._network, batches))).cpu().numpy()

    def fit(self, extracted: np.ndarray, seed: int) -> Self:
        from sklearn.utils.extmath import randomized_svd

        if len(extracted) < 10:  # too few for statistics
            return self
        blocks = np.split(extracted.var(axis=0), np.cumsum(self.settings["blocks"])[:-1])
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
        *stages, embedding = np.split(extracted, np.cumsum(self.settings["blocks"])[:-1], axis=1)
        return np.hstack([stage[:, : stage.shape[1] // 2] for stage in stages[MIDDLE_STAGES]] or [embedding])

    def extraction_key(self) -> str:
        return fingerprint(self.name, self.version, self.settings, *self._weights.values())
