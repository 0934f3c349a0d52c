"""Signal handlers around libraries that replace them, or that cannot be interrupted safely."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any, Self, TypeVar

Value = TypeVar("Value")

#: Ctrl-C, a scheduler's stop, a closed terminal, and the signal that Ray Tune takes as a request to stop.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


def _python_handlers() -> dict[signal.Signals, Any]:
    """The handlers that this thread can replace and put back. Only the main thread can do so for any."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    return {number: handler for number, handler in handlers.items() if handler is not None}


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Put the program's own handlers back after the block. Ray replaces some, and never restores them."""
    handlers = _python_handlers()
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


class DeferredErrors:
    """Holds back the first exception until the block ends, so that a library's loop can stop in its own way.

    It catches what `call` raises, and what the handler of a stop signal raises, such as `KeyboardInterrupt`.
    The loop must watch `pending`. A second signal is not held back.
    """

    def __init__(self) -> None:
        self._error: BaseException | None = None
        self._calling = False
        self._restore = ExitStack()

    @property
    def pending(self) -> bool:
        return self._error is not None

    def call(self, function: Callable[[], Value]) -> Value | None:
        """What `function` returns, or None if it fails. Once an error is pending, it is not called."""
        if self.pending:
            return None
        try:
            self._calling = True
            return function()
        except BaseException as error:
            self._error = error
            return None
        finally:
            self._calling = False

    def __enter__(self) -> Self:
        self._restore.enter_context(keeping_signal_handlers())
        for number, handler in _python_handlers().items():
            if callable(handler):
                signal.signal(number, partial(self._on_signal, handler))
        return self

    def _on_signal(self, handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
        if self._calling or self.pending:
            handler(number, frame)
        else:
            self.call(lambda: handler(number, frame))

    def __exit__(self, *details: object) -> None:
        self._restore.close()
        if self._error is not None:
            raise self._error
