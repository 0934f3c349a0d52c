"""What a cluster has, what it could grow to, and asking each of its nodes."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from duoscope.errors import DuoscopeError, redacted

Answer = TypeVar("Answer")
Resources = dict[str, float]

#: Where things are. A job's workers get these from its driver. Credentials they must have of their own.
SETTINGS = ("DUOSCOPE_STORAGE", "MLFLOW_TRACKING_URI", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION")
_MOST_NODES = 1024


def shareable_settings() -> dict[str, str]:
    """Ray shows a job's environment to whoever can see the cluster, so an address with a password stays here."""
    return {name: value for name in SETTINGS if (value := os.environ.get(name)) and value == redacted(value)}


def live_nodes() -> list[Resources]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def this_node() -> Resources:
    import ray

    return next(node["Resources"] for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())


def possible_nodes() -> list[Resources]:
    """The nodes that an autoscaling cluster may grow to, or else those that there are."""
    from ray._private.state import state

    if (config := state.get_cluster_config()) is None or not config.node_group_configs:
        return live_nodes()
    return [
        {"memory": 2.0**40} | dict(group.resources)  # a group need not declare its memory
        for group in config.node_group_configs
        for _ in range(_MOST_NODES if group.max_count < 0 else min(group.max_count, _MOST_NODES))
    ]


def total(nodes: list[Resources], resource: str) -> int:
    return sum(int(node.get(resource, 0)) for node in nodes)


def cluster_size() -> tuple[int, int]:
    """The CPUs and GPUs that there are now. A cluster that has no CPU yet, but can get one, counts as having it."""
    nodes = live_nodes()
    if not total(nodes, "CPU") and not total(possible_nodes(), "CPU"):
        raise DuoscopeError("The Ray cluster has no CPU to run work on. Start a worker node.")
    return total(nodes, "CPU") or 1, total(nodes, "GPU")


def _on(node: str) -> dict[str, Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def beside_the_driver() -> dict[str, Any]:
    """Options for a small actor that must not be lost with a worker node."""
    import ray

    return _on(ray.get_runtime_context().get_node_id())


def on_every_node(work: Callable[[], Answer], seconds: float) -> list[tuple[dict[str, Any], Answer | Exception]]:
    """Each node, with its answer or its failure. This takes no CPU, so a busy cluster answers too."""
    import ray

    nodes = [node for node in ray.nodes() if node["Alive"]]
    task: Any = ray.remote(max_retries=0)(lambda: work())
    pending = [task.options(**_on(node["NodeID"])).remote() for node in nodes]
    ray.wait(pending, num_returns=len(pending), timeout=seconds)

    def outcome(reference: Any) -> Any:
        try:
            return ray.get(reference, timeout=1)
        except ray.exceptions.RayError as error:
            ray.cancel(reference)
            return error

    return [(node, outcome(reference)) for node, reference in zip(nodes, pending, strict=True)]
