"""Decoding images on all of this process's cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

from duoscope.data.images import ImageSource, split_frame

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
    return ThreadPoolExecutor(min(threads(), _MOST_AT_ONCE), "decoder")


def map_images(decode: Callable[[int], Result], sources: Sequence[ImageSource | None]) -> list[Result]:
    """`decode` of each place in `sources`. A volume's frames go in turn: some formats can only be read forwards."""
    files = (source is None or isinstance(source, bytes) or _is_whole_file(source) for source in sources)
    together = len(sources) > 1 and all(files) and threads() > 1
    return list((_pool(os.getpid()).map if together else map)(decode, range(len(sources))))


def _is_whole_file(source: ImageSource) -> bool:
    return isinstance(source, str | Path) and split_frame(str(source))[1] is None
