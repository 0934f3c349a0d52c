"""One function over many chunks, as Ray tasks. A task whose node is lost runs again."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from duoscope.cluster.nodes import cluster_size
from duoscope.errors import DuoscopeError

Shared = TypeVar("Shared")
Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


def map_on_ray(
    work: Callable[[Shared, Chunk], Result], shared: Shared, chunks: Sequence[Chunk], *, gpu: bool, in_order: bool
) -> Iterator[tuple[Chunk, Result]]:
    """Only a few results are ever waiting to be taken, however many chunks there are."""
    import ray

    cpus, gpus = cluster_size()
    # Up to eight decoding processes feed each GPU.
    share = max(gpus / cpus, 1 / 8) if gpus and gpu else 0
    task = ray.remote(num_cpus=1, num_gpus=min(share, 1), max_calls=0, max_retries=10)(_run)
    reference = [ray.put(shared)]  # in a list, so that a worker fetches it only when it must
    waiting = list(reversed(chunks))
    running: dict[Any, Chunk] = {}
    try:
        while waiting or running:
            # More than fit at once, so that an autoscaling cluster sees a reason to grow.
            while waiting and len(running) < 2 * cpus:
                running[task.remote(work, reference, waiting[-1])] = waiting[-1]
                waiting.pop()
            [done], _ = ray.wait(list(running)[: 1 if in_order else None])
            yield running.pop(done), ray.get(done)
            cpus = cluster_size()[0] if len(waiting) % 64 == 1 else cpus
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, DuoscopeError):
            raise error.cause from None
        raise


#: A worker keeps the last job's shared object, because building an encoder takes longer than a chunk does.
_kept: dict[str, Any] = {}


def _run(work: Callable[[Any, Any], Any], reference: list[Any], chunk: Any) -> Any:
    import ray

    if (key := reference[0].hex()) not in _kept:
        _kept.clear()
        _kept[key] = ray.get(reference[0])
    return work(_kept[key], chunk)
