"""How many workers and trials fit, and what each takes. What could never fit is refused, not waited for."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from duoscope.cluster.nodes import live_nodes, possible_nodes, total
from duoscope.errors import DuoscopeError

#: Beyond this, another worker does more for a CPU job than another thread.
_MOST_CPUS_A_WORKER = 16


def place_workers(wanted: int | None, batch: int) -> tuple[int, dict[str, int]]:
    """How many workers, and each one's resources. An autoscaling cluster grows only for workers asked for."""
    nodes = possible_nodes()
    kind = "GPU" if any(node.get("GPU", 0) >= 1 for node in nodes) else "CPU"
    room = [int(node.get(kind, 0)) for node in nodes]
    workers = wanted or (max(min(total(live_nodes(), kind), batch // 2), 1) if kind == "GPU" else 1)
    if workers > sum(room):
        raise DuoscopeError(
            f"{workers} workers need a {kind} each, and the cluster has {sum(room)} at most. Lower --workers."
        )
    if batch < 2 * workers:
        raise DuoscopeError(f"A batch of {batch} is too small for {workers} workers: each needs two rows of it.")
    if kind == "GPU":
        cpus = min(math.floor(node.get("CPU", 0) / node["GPU"]) for node in nodes if node.get("GPU", 0) >= 1)
        return workers, {"GPU": 1, "CPU": min(cpus, 4)}
    shares = range(_MOST_CPUS_A_WORKER, 0, -1)
    return workers, {"CPU": next(share for share in shares if sum(cpus // share for cpus in room) >= workers)}


@dataclass(frozen=True)
class Placement:
    concurrency: int
    #: What a trial's own process takes, and what each of its Ray Train workers takes if it has any.
    trial: dict[str, float]
    worker: dict[str, int]


def place_trials(
    nodes: Iterable[Mapping[str, float]], trials: int, workers: int, gpus: float, memory: float
) -> Placement:
    """Run only as many trials at once as fit whole, workers included, so that none waits on another.

    Args:
        nodes: Each node's resources.
        gpus: A one-process trial's share of a GPU, or 0 if it has no use for one.
        memory: The bytes that a process needs.
    """
    nodes = list(nodes)
    on_gpu = gpus > 0 and any(node.get("GPU", 0) >= 1 for node in nodes)
    share = (1 if workers > 1 else gpus) if on_gpu else 0

    def room(cpus: int) -> int:
        fitting = 0
        for node in nodes:
            limits = [node.get("CPU", 0) // cpus, max(node.get("memory", 0) // memory, workers)]
            fitting += int(min(*limits, int(node.get("GPU", 0)) * int(1 / share)) if share else min(limits))
        return fitting // workers

    if not room(1):
        unit = "a GPU and a CPU" if on_gpu else "a CPU"
        raise DuoscopeError(f"A trial has {workers} workers, which need {unit} each, and the cluster has fewer.")
    concurrency = min(room(1), trials)
    cpus = next(cpus for cpus in range(8, 0, -1) if room(cpus) >= concurrency)
    if workers > 1:  # its own process only waits, so it takes no CPU from the workers
        return Placement(concurrency, {"CPU": 0, "memory": 2**20}, {"CPU": cpus} | ({"GPU": 1} if on_gpu else {}))
    return Placement(concurrency, {"CPU": cpus, "GPU": share}, {})
