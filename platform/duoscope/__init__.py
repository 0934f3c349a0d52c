"""From medical images and captions to a tuned, tracked and served classifier and search engine."""

from typing import TYPE_CHECKING, Any

from duoscope.errors import DuoscopeError

if TYPE_CHECKING:
    from duoscope.api import build, embed, evaluate, index, inspect, load, run, train, tune

__all__ = ["DuoscopeError", "build", "embed", "evaluate", "index", "inspect", "load", "run", "train", "tune"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'duoscope' has no attribute '{name}'")
    from duoscope import api

    return getattr(api, name)
