"""Leaving the calling program's process as it was.

Duoscope's own code changes no setting for longer than a block. The libraries that it imports do: they add environment
variables, warning filters and log handlers, and draw from the global random generators. The Python API undoes that.
"""

import csv
import logging
import os
import random
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from duoscope.host.environment import is_overridden

#: New variables that start so are removed. Any other was set by the program itself, perhaps in another thread.
_LIBRARY_VARIABLES: tuple[str, ...] = ("RAY_", "PYTHONBREAKPOINT", "TORCH", "CUDA_", "MLFLOW_", "_MLFLOW_", "HF_")
if sys.platform != "darwin":  # there, a second copy of OpenMP would end the process without these
    _LIBRARY_VARIABLES += ("KMP_",)
#: SQLAlchemy is not among them, because without the level that it gives itself it would log every statement.
_LIBRARY_LOGGERS = ("ray", "ray.tune", "ray.train", "ray.data", "mlflow", "alembic", "optuna", "huggingface_hub")

_lock = threading.Lock()
_open_calls = 0
_saved: "_ProcessSettings | None" = None
#: The warning filters that libraries have added. They add them once, so they are put back for each later call.
_library_filters: list[Any] = []


@contextmanager
def keeping_host_settings() -> Iterator[None]:
    """A block, or a decorator, after which the process has its settings back.

    Calls may nest, and overlap in threads. The settings come back when the last one ends.
    """
    _begin_call()
    try:
        with _keeping_random_states():
            yield
    finally:
        _end_call()


def _begin_call() -> None:
    global _open_calls, _saved
    with _lock:
        if not _open_calls:
            _saved = _ProcessSettings()
        _open_calls += 1


def _end_call() -> None:
    global _open_calls
    with _lock:
        _open_calls -= 1
        if not _open_calls and _saved:
            _saved.restore()


class _ProcessSettings:
    """The settings at the start of a call."""

    def __init__(self) -> None:
        self._variables = set(os.environ)
        self._excepthook = sys.excepthook
        self._csv_limit = csv.field_size_limit()
        # A logger that the program has never named keeps what its library gives it.
        loggers = [logging.getLogger(name) for name in _LIBRARY_LOGGERS if name in logging.root.manager.loggerDict]
        self._loggers = {logger: (list(logger.handlers), logger.level, logger.propagate) for logger in loggers}
        self._filters = list(warnings.filters)
        _set_filters([*_library_filters, *self._filters])

    def restore(self) -> None:
        for name in set(os.environ) - self._variables:
            if name.startswith(_LIBRARY_VARIABLES) and not is_overridden(name):
                del os.environ[name]
        sys.excepthook = self._excepthook
        csv.field_size_limit(self._csv_limit)
        for logger, (handlers, level, propagate) in self._loggers.items():
            logger.handlers = handlers
            logger.propagate = propagate
            if logger.level != level:
                logger.setLevel(level)
        _library_filters[:] = [entry for entry in warnings.filters if entry not in self._filters]
        _set_filters(self._filters)


def _set_filters(filters: list[Any]) -> None:
    """In place, as the `warnings` module changes its own list."""
    warnings.filters[:] = filters  # type: ignore[index]


@contextmanager
def _keeping_random_states() -> Iterator[None]:
    """Only for the main thread. Winding a generator back under a server's other threads would repeat their draws."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    python_state = random.getstate()
    torch = sys.modules.get("torch")
    torch_state = torch.get_rng_state() if torch else None
    try:
        yield
    finally:
        random.setstate(python_state)
        if torch:
            torch.set_rng_state(torch_state)
