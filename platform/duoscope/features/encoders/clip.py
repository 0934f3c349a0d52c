"""A joint image-text encoder of open_clip's as a feature, so that text finds images that have no caption."""

import json
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from duoscope.config.jobs.build import BuildJob
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Picture, unit_rows
from duoscope.features.encoders.bundle import find_weights, library, pack_folder, unpacked

BIOMEDCLIP = "microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224"
_CONFIG, _WEIGHTS, _TOWER = "open_clip_config.json", "open_clip_model.safetensors", "text-tower"


class JointEncoder(Feature):
    """`clip/OWNER/NAME` for any model in open_clip's hub format, or `clip/biomedclip`."""

    uses_gpu = True
    is_joint = True
    signature_rank = 1

    @classmethod
    def configure(cls, name: str, job: BuildJob) -> Self:
        import torch
        from safetensors.torch import save_file

        library("open_clip", "clip")
        repository = BIOMEDCLIP if name == "clip/biomedclip" else name.removeprefix("clip/")
        source = find_weights(repository, job.encoder.weights, ["*.json", "*.txt", "*.model", _WEIGHTS], _CONFIG)
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for file in source.iterdir():
                if file.name == _WEIGHTS or file.suffix in (".json", ".txt", ".model"):
                    shutil.copyfile(file, folder / file.name)
            if not (folder / _WEIGHTS).exists():  # BiomedCLIP is published as a torch file only
                older = "open_clip_pytorch_model.bin"
                tensors = torch.load(find_weights(repository, job.encoder.weights, [older], older) / older, "cpu")
                save_file({key: value.contiguous().clone() for key, value in tensors.items()}, folder / _WEIGHTS)
            # open_clip would ask the hub for the text tower's settings whenever the model is opened.
            if tower := _text_settings(json.loads((folder / _CONFIG).read_bytes())).get("hf_model_name"):
                (folder / _TOWER).mkdir()
                settings = find_weights(tower, job.encoder.weights, ["config.json"], "config.json")
                shutil.copyfile(settings / "config.json", folder / _TOWER / "config.json")
            feature = cls(name, {}, pack_folder(folder))
        feature.encode_text(["check"])
        return feature

    @cached_property
    def _parts(self) -> tuple[Any, Any, Any]:
        """The network, its image transform and its tokenizer."""
        import torch

        open_clip = library("open_clip", "clip")
        with unpacked(self.state) as folder:
            config = json.loads((folder / _CONFIG).read_bytes())
            if (text := _text_settings(config)).get("hf_model_name"):
                text["hf_model_name"] = str(folder / _TOWER)
            if ":" in config["model_cfg"].get("vision_cfg", {}).get("timm_model_name", ""):
                raise DuoscopeError(f"{self.name} names an image tower on the hub, so it could not be opened offline.")
            (folder / _CONFIG).write_text(json.dumps(config))
            # The whole image, stretched: a crop would cut off the axes and labels of a figure.
            network, transform = open_clip.create_model_from_pretrained(
                f"local-dir:{folder}", device="cuda" if torch.cuda.is_available() else "cpu", image_resize_mode="squash"
            )
            return network.eval(), transform, open_clip.get_tokenizer(f"local-dir:{folder}")

    def _run(self, tower: Any, inputs: Any) -> np.ndarray:
        import torch

        with torch.inference_mode():
            return unit_rows(tower(inputs.to(next(self._parts[0].parameters()).device)).float().cpu().numpy())

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        import torch

        network, transform, _ = self._parts
        return self._run(network.encode_image, torch.stack([transform(picture.image) for picture in inputs]))

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        network, _, tokenizer = self._parts
        return self._run(network.encode_text, tokenizer(list(texts)))


def _text_settings(config: dict[str, Any]) -> dict[str, Any]:
    return config["model_cfg"].get("text_cfg", {})
