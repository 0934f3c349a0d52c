"""Using all of this process's cores, without Ray."""

import os
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Result = TypeVar("Result")

#: Each may hold a whole decoded image.
_MOST_AT_ONCE = 8


def threads() -> int:
    """How many this process may keep busy. Ray tells its workers through OMP_NUM_THREADS."""
    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(given):
        return int(given)
    from joblib import cpu_count  # it knows a container's limit

    return cpu_count()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Its threads last, because each keeps its zip or row group open. A forked process needs its own."""
    return ThreadPoolExecutor(min(threads(), _MOST_AT_ONCE), "worker")


def map_threads(work: Callable[[Any], Result], items: Collection[Any]) -> list[Result]:
    """For work that releases the interpreter's lock, and does not come back here."""
    return list((_pool(os.getpid()).map if len(items) > 1 and threads() > 1 else map)(work, items))
