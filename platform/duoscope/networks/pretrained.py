"""timm's pretrained networks, from the hub or from a folder."""

from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from torch import nn

from duoscope.errors import DuoscopeError, suggest
from duoscope.host.progress import notice


def check_architecture(name: str) -> None:
    # timm also takes `hf-hub:` and `local-dir:` names, which would make a stored model fetch when it loads.
    if ":" in name or not timm.is_model(name):
        raise DuoscopeError(f"timm has no network '{name}'. {suggest(name.split('.')[0], timm.list_models())}")


def create_untrained(name: str, **arguments: Any) -> nn.Module:
    check_architecture(name)
    return timm.create_model(name, pretrained=False, **arguments)


def input_side(network: Any, wanted: int | None) -> int:
    config = network.pretrained_cfg
    usual = config["input_size"][-1]
    if (
        wanted
        and wanted != usual
        and (config.get("fixed_input_size") or wanted < config.get("min_input_size", [0])[-1])
    ):
        raise DuoscopeError(f"{config['architecture']} cannot take {wanted}-pixel images. Leave the size at {usual}.")
    return wanted or usual


def load_pretrained(name: str, folder: Path | None, **arguments: Any) -> nn.Module:
    """The network with its weights. The hub is asked only for weights that are not already on this machine."""
    check_architecture(name)
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        known = timm.list_pretrained(name.split(".")[0] + ".*")
        raise DuoscopeError(f"timm has no weights named '{name}'. {suggest(name, known)}") from None
    assert config is not None
    repository = config.hf_hub_id or f"timm/{name}"
    if folder:
        stems = dict.fromkeys([name, repository.split("/")[-1]])
        places = [folder / f"{stem}{end}" for end in (".safetensors", "/model.safetensors") for stem in stems]
        file = next((str(place) for place in places if place.is_file()), None)
        if file is None:
            raise DuoscopeError(f"{places[0]} is missing. Save model.safetensors of {repository} under that name.")
    else:
        cached = try_to_load_from_cache(repository, "model.safetensors")
        file = cached if isinstance(cached, str) else None
        if file is None:
            notice(f"Downloading the weights of {repository}")
    overlay = {"file": file, "custom_load": False} if file else None
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
    except Exception as error:  # the hub, the network and safetensors each have their own kinds
        raise DuoscopeError(
            f"The weights of {name} could not be loaded: {str(error).splitlines()[0]}\n"
            f"On a machine without the hub, put model.safetensors of {repository} in a folder as "
            f"{name}.safetensors, and give that folder as the job's `weights` setting."
        ) from error
