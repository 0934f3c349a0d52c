"""How many replicas a server has, and each one's share of the cluster."""

import math
from dataclasses import dataclass

from duoscope.cluster.nodes import Resources, live_nodes, possible_nodes, total
from duoscope.config.jobs.serve import ReplicaSettings
from duoscope.errors import DuoscopeError

_MOST_REPLICAS_BY_DEFAULT = 8


@dataclass(frozen=True)
class Scaling:
    min_replicas: int
    max_replicas: int
    #: Of each replica.
    cpus: float
    gpus: float


def plan_scaling(settings: ReplicaSettings) -> Scaling:
    """Fill in what `settings` leave open, to suit the connected cluster."""
    nodes = possible_nodes()
    cluster_cpus = total(nodes, "CPU")
    min_replicas = settings.replicas or 1
    max_replicas = settings.max_replicas or settings.replicas or min(cluster_cpus, _MOST_REPLICAS_BY_DEFAULT)
    needed_cpus = min_replicas * (settings.cpus or 1)
    if needed_cpus > cluster_cpus:
        raise DuoscopeError(f"{min_replicas} replicas need {needed_cpus:g} CPUs, and the cluster has {cluster_cpus}.")
    return Scaling(
        min_replicas=min_replicas,
        max_replicas=max_replicas,
        cpus=settings.cpus or _cpu_share(nodes, max_replicas),
        gpus=_gpu_share(max_replicas) if settings.gpus is None else settings.gpus,
    )


def _cpu_share(nodes: list[Resources], replicas: int) -> int:
    """The most CPUs that each replica can have, such that replicas fill the smallest node exactly."""
    smallest_node = min(int(node["CPU"]) for node in nodes if node.get("CPU"))
    for share in (4, 2):
        if smallest_node % share == 0 and total(nodes, "CPU") // share >= replicas:
            return share
    return 1


def _gpu_share(replicas: int) -> float:
    """A replica's share must fit within one GPU."""
    gpus = total(live_nodes(), "GPU")
    if not gpus:
        return 0
    replicas_a_gpu = math.ceil(replicas / gpus)
    return math.floor(10_000 / replicas_a_gpu) / 10_000  # Ray counts resources to four decimals
