"""How many workers and trials fit, and what each takes. What could never fit is refused, not waited for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from duoscope.cluster.nodes import Resources, live_nodes, possible_nodes, total
from duoscope.errors import DuoscopeError

#: Beyond this, another worker does more for a CPU job than another thread.
_MOST_CPUS_A_WORKER = 16
_MOST_CPUS_A_GPU_WORKER = 4
_MOST_CPUS_A_TRIAL = 8


def count_fitting(nodes: Sequence[Resources], needs: Mapping[str, float]) -> int:
    """How many processes with these needs the nodes have room for. None can span two nodes."""
    count = 0
    for node in nodes:
        count += min(int(node.get(resource, 0) // need) for resource, need in needs.items() if need)
    return count


def place_workers(wanted: int | None, batch: int) -> tuple[int, dict[str, int]]:
    """How many workers, and each one's resources. An autoscaling cluster grows only for workers asked for."""
    nodes = possible_nodes()
    gpu_nodes = [node for node in nodes if node.get("GPU", 0) >= 1]
    device = "GPU" if gpu_nodes else "CPU"
    if wanted:
        workers = wanted
    elif gpu_nodes:
        workers = max(min(total(live_nodes(), "GPU"), batch // 2), 1)
    else:
        workers = 1

    room = total(nodes, device)
    if workers > room:
        raise DuoscopeError(
            f"{workers} workers need a {device} each, and the cluster has {room} at most. Lower --workers."
        )
    if batch < 2 * workers:
        raise DuoscopeError(f"A batch of {batch} is too small for {workers} workers: each needs two rows of it.")
    if gpu_nodes:
        cpus_a_gpu = min(math.floor(node.get("CPU", 0) / node["GPU"]) for node in gpu_nodes)
        return workers, {"GPU": 1, "CPU": min(cpus_a_gpu, _MOST_CPUS_A_GPU_WORKER)}
    shares = range(1, _MOST_CPUS_A_WORKER + 1)
    return workers, {"CPU": max(cpus for cpus in shares if count_fitting(nodes, {"CPU": cpus}) >= workers)}


@dataclass(frozen=True, kw_only=True)
class TrialDemand:
    """What a campaign's trials need."""

    #: More than this many could not run at once, however large the cluster.
    trials: int
    #: The bytes that one process needs.
    memory: float
    #: With more than one, each trial is a Ray Train job.
    workers: int = 1
    #: A one-process trial's share of a GPU, or 0 if it has no use for one.
    gpus: float = 0
    #: Whether a trial takes seconds at most, which is less than a new node takes to start.
    brief: bool = False


@dataclass(frozen=True)
class Placement:
    #: How many trials run at once.
    concurrency: int
    #: What a trial's own process takes.
    trial: dict[str, float]
    #: What each of its Ray Train workers takes, if it has any.
    worker: dict[str, int]
    #: How many more trials wait, ready for the first actor that is free.
    queued: int = 0


def place_brief_trials(nodes: Sequence[Resources], demand: TrialDemand) -> Placement:
    """One CPU for each trial. One more trial waits, because Tune would stop an actor that has none waiting."""
    concurrency = min(total(nodes, "CPU"), int(total(nodes, "memory") // demand.memory), demand.trials)
    return Placement(max(concurrency, 1), {"CPU": 1}, {}, queued=1)


def place_trials(nodes: Sequence[Resources], demand: TrialDemand) -> Placement:
    """Run only as many trials at once as fit whole, workers included, so that none waits on another."""
    gpu_share = 0.0
    if demand.gpus and any(node.get("GPU", 0) >= 1 for node in nodes):
        gpu_share = 1 if demand.workers > 1 else demand.gpus

    def trials_that_fit(cpus: int) -> int:
        return sum(_processes_that_fit(node, demand, cpus, gpu_share) for node in nodes) // demand.workers

    if not trials_that_fit(1):
        unit = "a GPU and a CPU" if gpu_share else "a CPU"
        raise DuoscopeError(f"A trial has {demand.workers} workers, which need {unit} each, and the cluster has fewer.")
    concurrency = min(trials_that_fit(1), demand.trials)
    cpus = max(cpus for cpus in range(1, _MOST_CPUS_A_TRIAL + 1) if trials_that_fit(cpus) >= concurrency)
    if demand.workers == 1:
        return Placement(concurrency, {"CPU": cpus, "GPU": gpu_share}, {})
    worker = {"CPU": cpus, "GPU": 1} if gpu_share else {"CPU": cpus}
    # The trial's own process only waits, so it takes no CPU from its workers.
    return Placement(concurrency, {"CPU": 0, "memory": 2**20}, worker)


def _processes_that_fit(node: Resources, demand: TrialDemand, cpus: int, gpu_share: float) -> int:
    # The memory is an estimate, so it never rules out the first trial on a node.
    by_memory = max(node.get("memory", 0) // demand.memory, demand.workers)
    fitting = int(min(node.get("CPU", 0) // cpus, by_memory))
    if gpu_share:
        return min(fitting, int(node.get("GPU", 0)) * int(1 / gpu_share))
    return fitting
