"""Doing something to many files at once."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from duoscope.storage.filesystems import is_remote

Result = TypeVar("Result")

#: Enough requests under way to hide the latency of object storage.
_REMOTE_THREADS = 32
#: With fewer files than this, starting processes costs more than sharing one interpreter does.
_WORTH_PROCESSES = 8192
_LARGEST_BATCH = 256


def _each(work: Callable[[str], Result], locators: Sequence[str]) -> list[Result]:
    return [work(locator) for locator in locators]


def map_files(work: Callable[[str], Result], locators: Sequence[str], *, heavy: bool = False) -> Iterator[Result]:
    """`work` of each locator, in order. `heavy` work, which must pickle, may run in other processes."""
    remote = any(map(is_remote, locators))
    if len(locators) < 2 or not (remote or heavy):
        yield from map(work, locators)
        return
    # joblib's processes, unlike the standard library's, neither fork threads nor run the user's script again.
    from joblib import Parallel, cpu_count, delayed

    workers = max(cpu_count(), _REMOTE_THREADS) if remote else cpu_count()
    # Each process would read a Parquet file's row groups for itself.
    in_parquet = "#row=" in locators[0]
    if remote or in_parquet or len(locators) < _WORTH_PROCESSES:
        backend: dict[str, str | int] = {"backend": "threading"}
    else:
        backend = {"backend": "loky", "idle_worker_timeout": 5}
    pool = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None, **backend)
    task = delayed(partial(_each, work))
    for results in pool(task(batch) for batch in _batches(locators, workers)):
        yield from results


def _batches(locators: Sequence[str], workers: int) -> Iterator[Sequence[str]]:
    """About eight for each worker, so that they end together."""
    size = min(max(len(locators) // (8 * workers), 1), _LARGEST_BATCH)
    for start in range(0, len(locators), size):
        yield locators[start : start + size]
