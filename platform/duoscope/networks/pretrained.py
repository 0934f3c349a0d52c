"""timm's networks, untrained or with their pretrained weights."""

from pathlib import Path
from typing import Any

import timm
from timm.models import PretrainedCfg
from torch import nn

from duoscope.errors import DuoscopeError, suggest
from duoscope.networks.inference.weights import SAFETENSORS, find_weights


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
    usual = config["input_size"][-1]
    if not wanted or wanted == usual:
        return usual
    if config.get("fixed_input_size") or wanted < config.get("min_input_size", [0])[-1]:
        raise DuoscopeError(f"{config['architecture']} cannot take {wanted}-pixel images. Leave the size at {usual}.")
    return wanted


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
