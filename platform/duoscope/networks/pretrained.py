"""timm's networks, untrained or with their pretrained weights."""

from pathlib import Path
from typing import Any

import timm
from timm.layers import PatchEmbed
from timm.models import PretrainedCfg, VisionTransformer
from torch import nn

from duoscope.errors import DuoscopeError, suggest
from duoscope.networks.inference.weights import SAFETENSORS, find_weights

#: DINOv2 was trained at this size. timm lists the 518 pixels of its last few steps, which cost seven times as much.
_DINOV2_SIDE = 224
#: Images of up to this many pixels a side are enlarged only so far. Any more adds cost, and no detail.
_THUMBNAIL_SIDE = 32
_SIDE_FOR_THUMBNAILS = 112


def check_architecture(name: str) -> None:
    # timm also takes `hf-hub:` and `local-dir:` names, which would make a stored model fetch when it loads.
    if ":" in name or not timm.is_model(name):
        raise DuoscopeError(f"timm has no network '{name}'. {suggest(name.split('.')[0], timm.list_models())}")


def create_untrained(name: str, **arguments: Any) -> nn.Module:
    check_architecture(name)
    return timm.create_model(name, pretrained=False, **arguments)


def input_side(network: Any, wanted: int | None) -> int:
    """The side of the images that a timm network is to be given: `wanted`, or else its usual one."""
    config = network.pretrained_cfg
    name = config["architecture"]
    usual = config["input_size"][-1]
    if not wanted:
        return _DINOV2_SIDE if "dinov2" in name else usual
    if wanted == usual:
        return usual
    patch = _patch_side(network)
    if patch:
        if wanted % patch:  # the pixels that are left over at two edges would never be seen
            nearest = max(round(wanted / patch), 1) * patch
            raise DuoscopeError(f"{name} cannot take {wanted}-pixel images. Use a multiple of {patch}, as {nearest}.")
    elif config.get("fixed_input_size") or wanted < config.get("min_input_size", [0])[-1]:
        raise DuoscopeError(f"{name} cannot take {wanted}-pixel images. Leave the size at {usual}.")
    return wanted


def side_for_images(network: Any, longest_side: int) -> int:
    """The side at which a timm network is to read images that have at most `longest_side` pixels a side."""
    usual = input_side(network, None)
    if longest_side > _THUMBNAIL_SIDE or usual < _SIDE_FOR_THUMBNAILS:
        return usual
    try:
        return input_side(network, _SIDE_FOR_THUMBNAILS)
    except DuoscopeError:  # it takes no such size
        return usual


def resize_input(network: Any, height: int, width: int) -> None:
    """Make a timm network take images of a size that `input_side` allows, in place.

    A vision transformer's position embeddings are interpolated. Other networks need no change.
    """
    if _patch_side(network) and network.patch_embed.img_size != (height, width):
        network.set_input_size(img_size=(height, width))


def _patch_side(network: Any) -> int | None:
    """The side of a plain vision transformer's patches. It is None for any other network."""
    is_plain = type(network) is VisionTransformer and isinstance(network.patch_embed, PatchEmbed)
    return network.patch_embed.patch_size[0] if is_plain else None


def load_pretrained(name: str, folder: Path | None, **arguments: Any) -> nn.Module:
    """The network with its weights, from `folder` if one is given, or else from the hub."""
    config = _pretrained_config(name)
    overlay = None
    if folder or config.hf_hub_id:  # a few old weights are at other addresses, from which timm fetches them itself
        names = [SAFETENSORS] if folder else _hub_names(config)
        file = find_weights(config.hf_hub_id or f"timm/{name}", names, folder, alias=name)
        overlay = {"file": str(file), "custom_load": False}
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
    except Exception as error:  # torch and safetensors each have their own kinds
        reason = str(error).strip().partition("\n")[0]
        source = overlay["file"] if overlay else config.url
        raise DuoscopeError(f"The weights of {name} could not be loaded from {source}: {reason}") from error


def _pretrained_config(name: str) -> PretrainedCfg:
    check_architecture(name)
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        known = timm.list_pretrained(name.split(".")[0] + ".*")
        raise DuoscopeError(f"timm has no weights named '{name}'. {suggest(name, known)}") from None
    assert config is not None
    return config


def _hub_names(config: PretrainedCfg) -> list[str]:
    """What the weights may be called on the hub, with safetensors first."""
    published = config.hf_hub_filename or "pytorch_model.bin"
    return [published.replace("pytorch_model.bin", SAFETENSORS), published]
