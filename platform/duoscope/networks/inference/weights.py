"""Finding pretrained weights: in a folder that the job names, in the hub's cache on this machine, or on the hub."""

from collections.abc import Sequence
from pathlib import Path

from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice

SAFETENSORS = "model.safetensors"


def find_weights(
    repository: str, names: Sequence[str], folder: Path | None, *, beside: Sequence[str] = (), alias: str = ""
) -> Path:
    """The first of the files `names` that the hub's `repository` has. The hub is asked only if it must be.

    Args:
        folder: The job's `weights` setting. With it, nothing is downloaded.
        beside: Patterns of the other files that must be in the same folder, the weights among them.
        alias: Another name that the model may have in `folder`.
    """
    stems = [stem for stem in (alias, repository.rpartition("/")[2], repository) if stem]
    if folder:
        places = _places(folder, stems, names)
        found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise DuoscopeError(f"{places[0]} is missing. Save {_wanted(repository, names, beside)} there.")
        return found

    cached = _in_hub_cache(repository, names)
    if cached and (not beside or _has_weights(cached.parent)):
        return cached
    notice(f"Downloading {repository}")
    try:
        return _download(repository, names, beside)
    except Exception as error:  # the hub and the network each have their own kinds
        reason = str(error).strip().partition("\n")[0]
        place = _places(Path("FOLDER"), stems, names)[0]
        raise DuoscopeError(
            f"{repository} could not be loaded: {reason}\nOn a machine without the hub, save "
            f"{_wanted(repository, names, beside)} as {place}, and give FOLDER as the job's `weights` setting "
            "(`encoder.weights` in a build)."
        ) from error


def _places(folder: Path, stems: Sequence[str], names: Sequence[str]) -> list[Path]:
    """A model that is one file may lie in `folder` under its own name. Any may have a folder there."""
    lone_files = [folder / f"{stem}.safetensors" for stem in stems] if SAFETENSORS in names else []
    return lone_files + [folder / stem / name for name in names for stem in stems]


def _wanted(repository: str, names: Sequence[str], beside: Sequence[str]) -> str:
    return f"{names[0]} of {repository}" + (", with its other files," if beside else "")


def _has_weights(folder: Path) -> bool:
    return any(path.suffix in (".safetensors", ".bin") for path in folder.iterdir())


def _in_hub_cache(repository: str, names: Sequence[str]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for name in names:
        path = try_to_load_from_cache(repository, name)
        if isinstance(path, str):
            return Path(path)
    return None


def _download(repository: str, names: Sequence[str], beside: Sequence[str]) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if beside:
        snapshot_download(repository, allow_patterns=list(beside), ignore_patterns=["onnx/*", "openvino/*"])
    for name in names:
        try:
            return Path(hf_hub_download(repository, name))
        except RemoteEntryNotFoundError:
            continue
    raise FileNotFoundError(f"it has no {names[0]}")
