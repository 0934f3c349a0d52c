"""A joint image-text encoder of open_clip's as a feature, so that text finds images that have no caption."""

import json
import shutil
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from PIL import Image

from duoscope.config.jobs.build import BuildJob
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Picture, unit_rows
from duoscope.features.encoders.bundle import TEXT_SUFFIXES, library, no_progress_bars, pack_folder, unpacked
from duoscope.networks.inference.weights import find_weights

if TYPE_CHECKING:
    from torch import Tensor

BIOMEDCLIP = "microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224"
_CONFIG = "open_clip_config.json"
_WEIGHTS = "open_clip_model.safetensors"
_TORCH_WEIGHTS = "open_clip_pytorch_model.bin"
_TEXT_TOWER = "text-tower"


class _OpenClip(NamedTuple):
    network: Any
    transform: Callable[[Image.Image], "Tensor"]
    tokenizer: Callable[[list[str]], "Tensor"]
    device: str


class JointEncoder(Feature):
    """`clip/OWNER/NAME` for any model in open_clip's hub format, or `clip/biomedclip`."""

    uses_gpu = True
    is_joint = True
    signature_rank = 1

    @classmethod
    def configure(cls, name: str, job: BuildJob) -> Self:
        library("open_clip", "clip")
        repository = BIOMEDCLIP if name == "clip/biomedclip" else name.removeprefix("clip/")
        with TemporaryDirectory() as scratch:
            _gather_files(repository, job.encoder.weights, Path(scratch))
            feature = cls(name, {}, pack_folder(Path(scratch)))
        feature.encode_text(["check"])  # a model that cannot be opened is refused before the long work
        return feature

    @cached_property
    def _model(self) -> _OpenClip:
        import torch

        open_clip = library("open_clip", "clip")
        device = "cuda" if torch.cuda.is_available() else "cpu"
        with unpacked(self.state) as folder, no_progress_bars():
            self._point_at_local_files(folder)
            # The whole image, stretched: a crop would cut off the axes and labels of a figure.
            network, transform = open_clip.create_model_from_pretrained(
                f"local-dir:{folder}", device=device, image_resize_mode="squash"
            )
            return _OpenClip(network.eval(), transform, open_clip.get_tokenizer(f"local-dir:{folder}"), device)

    def _point_at_local_files(self, folder: Path) -> None:
        """Rewrite the unpacked settings, so that opening the model asks the hub for nothing."""
        config = json.loads((folder / _CONFIG).read_bytes())
        if ":" in config["model_cfg"].get("vision_cfg", {}).get("timm_model_name", ""):
            raise DuoscopeError(f"{self.name} names an image tower on the hub, so it could not be opened offline.")
        if _text_tower(config):
            config["model_cfg"]["text_cfg"]["hf_model_name"] = str(folder / _TEXT_TOWER)
        (folder / _CONFIG).write_text(json.dumps(config))

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        import torch

        images = torch.stack([self._model.transform(picture.image) for picture in inputs])
        return self._run(self._model.network.encode_image, images)

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        return self._run(self._model.network.encode_text, self._model.tokenizer(list(texts)))

    def _run(self, tower: Callable[["Tensor"], "Tensor"], inputs: "Tensor") -> np.ndarray:
        import torch

        with torch.inference_mode():
            return unit_rows(tower(inputs.to(self._model.device)).float().cpu().numpy())


def _gather_files(repository: str, weights: Path | None, folder: Path) -> None:
    """Put all that the model needs in `folder`, with its weights as safetensors."""
    patterns = [*(f"*{suffix}" for suffix in TEXT_SUFFIXES), _WEIGHTS]
    config = find_weights(repository, [_CONFIG], weights, beside=patterns)
    for file in config.parent.iterdir():
        if file.name == _WEIGHTS or file.suffix in TEXT_SUFFIXES:
            shutil.copyfile(file, folder / file.name)
    if not (folder / _WEIGHTS).exists():  # BiomedCLIP is published as a torch file only
        _convert_to_safetensors(find_weights(repository, [_TORCH_WEIGHTS], weights), folder / _WEIGHTS)
    # open_clip would ask the hub for the text tower's settings whenever the model is opened.
    tower = _text_tower(json.loads(config.read_bytes()))
    if tower:
        (folder / _TEXT_TOWER).mkdir()
        shutil.copyfile(find_weights(tower, ["config.json"], weights), folder / _TEXT_TOWER / "config.json")


def _convert_to_safetensors(source: Path, target: Path) -> None:
    import torch
    from safetensors.torch import save_file

    tensors = torch.load(source, "cpu", weights_only=True)
    save_file({key: value.contiguous().clone() for key, value in tensors.items()}, target)


def _text_tower(config: dict[str, Any]) -> str | None:
    """The repository of the model's text tower, if that is one of transformers'."""
    return config["model_cfg"].get("text_cfg", {}).get("hf_model_name")
