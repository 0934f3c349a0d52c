"""One function over many chunks, as Ray tasks. A task whose node is lost runs again."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray

from duoscope.cluster.executors.base import Chunk, Output, Shared
from duoscope.cluster.nodes import cluster_size
from duoscope.errors import DuoscopeError

#: Up to this many decoding processes feed each GPU.
_MOST_TASKS_A_GPU = 8
_CHUNKS_BETWEEN_SIZE_CHECKS = 64

#: In a worker, the last job's shared object by its id. Building an encoder takes longer than a chunk does.
_shared_by_id: dict[str, Any] = {}


def map_on_ray(
    function: Callable[[Shared, Chunk], Output], shared: Shared, chunks: Sequence[Chunk], *, gpu: bool, in_order: bool
) -> Iterator[tuple[Chunk, Output]]:
    """`Executor.map_chunks` on the running Ray."""
    cpus, gpus = cluster_size()
    gpu_share = min(max(gpus / cpus, 1 / _MOST_TASKS_A_GPU), 1) if gpus and gpu else 0
    task = ray.remote(num_cpus=1, num_gpus=gpu_share, max_calls=0, max_retries=10)(_run_chunk)
    reference = [ray.put(shared)]  # in a list, so that a worker fetches it only when it must
    waiting = deque(chunks)
    running: dict[Any, Chunk] = {}
    try:
        while waiting or running:
            # More than fit at once, so that an autoscaling cluster sees a reason to grow.
            while waiting and len(running) < 2 * cpus:
                chunk = waiting.popleft()
                running[task.remote(function, reference, chunk)] = chunk
            awaited = [next(iter(running))] if in_order else list(running)
            [done], _ = ray.wait(awaited)
            yield running.pop(done), ray.get(done)
            if len(waiting) % _CHUNKS_BETWEEN_SIZE_CHECKS == 1:
                cpus = cluster_size().cpus
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, DuoscopeError):
            raise error.cause from None
        raise


def _run_chunk(function: Callable[[Any, Any], Any], reference: list[Any], chunk: Any) -> Any:
    object_id = reference[0].hex()
    if object_id not in _shared_by_id:
        _shared_by_id.clear()
        _shared_by_id[object_id] = ray.get(reference[0])
    return function(_shared_by_id[object_id], chunk)
