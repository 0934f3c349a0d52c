"""Another library's model folder as a feature's state, so that a stored model needs neither the hub nor the folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from duoscope.errors import DuoscopeError
from duoscope.storage.model_format import Arrays

#: Settings and vocabularies.
TEXT_SUFFIXES = (".json", ".txt", ".model")
#: Those and weights: no code and no pickle.
_DATA_SUFFIXES = (*TEXT_SUFFIXES, ".safetensors")


def library(module: str, extra: str) -> Any:
    """Import an optional library, which Duoscope's `extra` installs."""
    try:
        return import_module(module)
    except ImportError:
        raise DuoscopeError(f"This feature needs {module}. In Duoscope's folder: pip install '.[{extra}]'") from None


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Keep transformers from drawing bars within the block. The calling program keeps its own."""
    if find_spec("transformers") is None:  # open_clip works without it
        yield
        return
    set_hook = import_module("transformers.utils.logging").set_tqdm_hook
    earlier = set_hook(lambda make_bar, args, keywords: make_bar(*args, **keywords | {"disable": True}))
    try:
        yield
    finally:
        set_hook(earlier)


def pack_folder(folder: Path) -> Arrays:
    """The bytes of each data file, by its path in the folder."""
    paths = [path for path in sorted(folder.rglob("*")) if path.suffix in _DATA_SUFFIXES]
    return {path.relative_to(folder).as_posix(): np.fromfile(path, np.uint8) for path in paths}


@contextmanager
def unpacked(state: Arrays) -> Iterator[Path]:
    """The reverse of `pack_folder`, in a temporary folder."""
    with TemporaryDirectory(prefix="duoscope-") as scratch:
        for name, content in state.items():
            path = Path(scratch, name).resolve()
            if path.suffix not in _DATA_SUFFIXES or not path.is_relative_to(Path(scratch).resolve()):
                raise DuoscopeError(f"The model holds a file that no encoder has: {name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            content.tofile(path)
        yield Path(scratch)
