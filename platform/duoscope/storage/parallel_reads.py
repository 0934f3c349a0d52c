"""Doing something to many files at once."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from duoscope.storage import files

Result = TypeVar("Result")

#: Enough requests under way to hide the latency of object storage.
_REMOTE_THREADS = 32
#: With fewer files than this, starting processes costs more than sharing one interpreter does.
_WORTH_PROCESSES = 8192


def _each(work: Callable[[str], Result], locators: Sequence[str]) -> list[Result]:
    return [work(locator) for locator in locators]


def map_files(work: Callable[[str], Result], locators: Sequence[str], *, heavy: bool = False) -> Iterator[Result]:
    """`work` of each locator, in order. `heavy` work, which must pickle, may run in other processes."""
    remote = any(map(files.is_remote, locators))
    if len(locators) < 2 or not (remote or heavy):
        yield from map(work, locators)
        return
    # joblib's processes, unlike the standard library's, neither fork threads nor run the user's script again.
    from joblib import Parallel, cpu_count, delayed

    workers = max(cpu_count(), _REMOTE_THREADS * remote)
    processes = not remote and len(locators) >= _WORTH_PROCESSES and "#row=" not in locators[0]  # one row group each
    size = min(max(len(locators) // (8 * workers), 1), 256)
    options = {"backend": "loky", "idle_worker_timeout": 5} if processes else {"backend": "threading"}
    pool = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None, **options)
    task = delayed(partial(_each, work))
    for results in pool(task(locators[start : start + size]) for start in range(0, len(locators), size)):
        yield from results
