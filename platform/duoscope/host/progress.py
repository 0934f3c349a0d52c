"""Progress and notices, on standard error so that standard output stays the result."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from logging.handlers import RotatingFileHandler
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from duoscope.host.workspace import workspace

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_hushed = ContextVar("hushed", default=False)


def notice(message: str) -> None:
    console.print(message)


@contextmanager
def step(title: str, total: int | None = None, *, quiet: bool = False) -> Iterator[Callable[[int], None]]:
    """Show a bar while the block runs and its time afterwards. Yields a function that advances the bar.

    Steps within a `quiet` one show nothing of their own.
    """
    if _hushed.get():
        yield lambda done: None
        return
    started = time.perf_counter()
    columns = (TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(
        *(columns if total else columns[:2]),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as progress:
        task = progress.add_task(title, total=total)
        token = _hushed.set(quiet)
        try:
            yield lambda done: progress.advance(task, done)
        finally:
            _hushed.reset(token)
    console.print(f"{title}: {time.perf_counter() - started:.1f} s", style="dim")


@cache
def _log_handler(path: Path) -> logging.Handler:
    handler = RotatingFileHandler(path, maxBytes=20 * 2**20, backupCount=2, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(name)s %(levelname)s %(message)s"))
    return handler


def log_path() -> Path:
    return workspace("logs") / "duoscope.log"


def log_to_file(*libraries: str) -> None:
    """Send the loggers of `libraries`, which must be imported already, to the workspace's log."""
    for name in libraries:
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_log_handler(log_path())], False
