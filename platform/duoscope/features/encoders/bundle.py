"""Another library's model folder as a feature's state, so that a stored model needs neither the hub nor the folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.storage.model_format import Arrays

#: Settings, vocabularies and weights: no code and no pickle.
_DATA = (".json", ".txt", ".model", ".safetensors")


def library(module: str, extra: str) -> Any:
    try:
        loaded = import_module(module)
    except ImportError:
        raise DuoscopeError(f"This feature needs {module}. In Duoscope's folder: pip install '.[{extra}]'") from None
    with suppress(ImportError):
        import_module("transformers").logging.disable_progress_bar()
    return loaded


def find_weights(repository: str, folder: Path | None, patterns: Sequence[str], needed: str) -> Path:
    """The model's folder: within `folder` if one is given, else from the hub, which is asked only if it must be."""
    if folder:
        places = [folder / repository, folder / repository.rpartition("/")[2]]
        if found := next((place for place in places if (place / needed).is_file()), None):
            return found
        raise DuoscopeError(f"{places[1] / needed} is missing. Save the files of {repository} in that folder.")
    from huggingface_hub import snapshot_download

    options: dict[str, Any] = {"allow_patterns": list(patterns), "ignore_patterns": ["onnx/*", "openvino/*"]}
    with suppress(Exception):
        cached = Path(snapshot_download(repository, local_files_only=True, **options))
        if (cached / needed).is_file() and (needed == "config.json" or any(map(_is_weights, cached.iterdir()))):
            return cached
    notice(f"Downloading {repository}")
    try:
        if ((found := Path(snapshot_download(repository, **options))) / needed).is_file():
            return found
        reason = f"it has no {needed}"
    except Exception as error:  # the hub and the network each have their own kinds
        reason = str(error).strip().splitlines()[0]
    raise DuoscopeError(
        f"{repository} could not be loaded: {reason}\nOn a machine without the hub, put its files in a folder named "
        f"{repository.rpartition('/')[2]}, and give the folder above that as encoder.weights."
    )


def _is_weights(path: Path) -> bool:
    return path.suffix in (".safetensors", ".bin")


def pack_folder(folder: Path) -> Arrays:
    paths = [path for path in sorted(folder.rglob("*")) if path.suffix in _DATA]
    return {path.relative_to(folder).as_posix(): np.fromfile(path, np.uint8) for path in paths}


@contextmanager
def unpacked(state: Arrays) -> Iterator[Path]:
    with TemporaryDirectory(prefix="duoscope-") as scratch:
        for name, content in state.items():
            path = Path(scratch, name).resolve()
            if path.suffix not in _DATA or not path.is_relative_to(Path(scratch).resolve()):
                raise DuoscopeError(f"The model holds a file that no encoder has: {name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            content.tofile(path)
        yield Path(scratch)
