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
    given = os.environ.get("OMP_NUM_THREADS", "")
    if given.isdigit() and int(given):
        return int(given)
    from joblib import cpu_count  # it knows a container's limit

    return cpu_count()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Its threads last, because each keeps its zip or row group open. A forked process needs its own."""
    return ThreadPoolExecutor(min(threads(), _MOST_AT_ONCE), "worker")


def map_threads(work: Callable[[Any], Result], items: Collection[Any]) -> list[Result]:
    """`work` of each item, in order. It should release the interpreter's lock, and must not call this itself."""
    if len(items) < 2 or threads() == 1:
        return list(map(work, items))
    return list(_pool(os.getpid()).map(work, items))
