"""Environment variables that hold for one block of code, so that the calling program keeps its own."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_lock = threading.Lock()
#: For each variable that some block has set: the program's own value, and the open blocks' values, oldest first.
_originals: dict[str, str | None] = {}
_overrides: dict[str, dict[object, str]] = {}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of the block.

    Blocks may overlap, as those of two threads do. The newest one's value holds, and the program's own comes back
    when the last has ended.
    """
    block = object()
    values = dict(values)
    with _lock:
        for name, value in values.items():
            _originals.setdefault(name, os.environ.get(name))
            _overrides.setdefault(name, {})[block] = value
            _assign(name, value)
    try:
        yield
    finally:
        with _lock:
            for name in values:
                _withdraw(name, block)


def is_overridden(name: str) -> bool:
    """Whether an open block has set this variable."""
    return name in _originals


def _withdraw(name: str, block: object) -> None:
    del _overrides[name][block]
    remaining = list(_overrides[name].values())
    _assign(name, remaining[-1] if remaining else _originals.pop(name))


def _assign(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    elif os.environ.get(name) != value:
        os.environ[name] = value
