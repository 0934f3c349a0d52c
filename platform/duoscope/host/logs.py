"""The workspace's log file, which takes what libraries would otherwise write to the terminal."""

import io
import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from logging.handlers import RotatingFileHandler
from pathlib import Path

from duoscope.errors import DuoscopeError
from duoscope.host.workspace import home, workspace

_FORMAT = logging.Formatter("%(asctime)s %(process)d %(name)s %(levelname)s %(message)s")


def log_path() -> Path:
    """The log file. It may not exist yet."""
    return home() / "logs" / "duoscope.log"


class _LogFile(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Drop the record: a full or read-only workspace must neither stop the work nor fill the terminal."""


@cache
def _log_file(path: Path) -> logging.Handler:
    handler = _LogFile(path, maxBytes=20 * 2**20, backupCount=2, encoding="utf-8", delay=True)
    handler.setFormatter(_FORMAT)
    return handler


class _WorkspaceHandler(logging.Handler):
    """Writes to the log of whichever workspace is in use. It touches no file before the first record."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(DuoscopeError, OSError):
            workspace("logs")
            _log_file(log_path()).handle(record)


_handler = _WorkspaceHandler()


class LogStream(io.TextIOBase):
    """A stand-in for standard output that writes to the workspace's log, for a library that prints."""

    def __init__(self, library: str) -> None:
        self._library = library

    def write(self, text: str) -> int:
        if text.strip():
            _handler.handle(logging.makeLogRecord({"name": self._library, "levelname": "PRINT", "msg": text.rstrip()}))
        return len(text)


def log_to_file(*libraries: str) -> None:
    """Send the loggers of `libraries` to the workspace's log for good. This is for Duoscope's own processes.

    A library that sets up its own handlers on import, as Ray does, must be imported first.
    """
    for name in libraries:
        logger = logging.getLogger(name)
        logger.handlers = [_handler]
        logger.propagate = False


_lock = threading.Lock()
_open_blocks: Counter[str] = Counter()
#: The handlers and the `propagate` that each redirected logger is to get back.
_originals: dict[str, tuple[list[logging.Handler], bool]] = {}


@contextmanager
def logging_to_file(*libraries: str) -> Iterator[None]:
    """`log_to_file` for the length of the block, so that a calling program keeps its own handlers."""
    loggers = {name: logging.getLogger(name) for name in libraries}
    with _lock:
        for name, logger in loggers.items():
            _originals.setdefault(name, (logger.handlers, logger.propagate))
            _open_blocks[name] += 1
        log_to_file(*loggers)
    try:
        yield
    finally:
        with _lock:
            for name, logger in loggers.items():
                _open_blocks[name] -= 1
                if not _open_blocks[name]:
                    logger.handlers, logger.propagate = _originals.pop(name)
