"""Progress and notices, on standard error so that standard output stays the result."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_hushed = ContextVar("hushed", default=False)


def notice(message: str) -> None:
    """Tell the user something in passing."""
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
    columns = [TextColumn(title, markup=False), BarColumn()]
    if total:
        columns += [MofNCompleteColumn(), TimeRemainingColumn()]
    with Progress(
        *columns,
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
