"""What a cluster has, what it could grow to, and asking each of its nodes."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from duoscope.cluster.ray_internals import autoscaler_node_groups
from duoscope.errors import DuoscopeError, redacted

Answer = TypeVar("Answer")
#: One node's amounts by Ray's names for them: `CPU`, `GPU` and `memory`.
Resources = Mapping[str, float]

#: Where things are. A job's workers get these from its driver. Credentials they must have of their own.
SETTINGS = ("DUOSCOPE_STORAGE", "MLFLOW_TRACKING_URI", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION")
_MOST_NODES = 1024


class ClusterSize(NamedTuple):
    cpus: int
    gpus: int


def shareable_settings() -> dict[str, str]:
    """Ray shows a job's environment to whoever can see the cluster, so an address with a password stays here."""
    settings = {name: os.environ.get(name, "") for name in SETTINGS}
    return {name: value for name, value in settings.items() if value and value == redacted(value)}


def _alive() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def _this_node_id() -> str:
    import ray

    return ray.get_runtime_context().get_node_id()


def live_nodes() -> list[Resources]:
    return [node["Resources"] for node in _alive()]


def this_node() -> Resources:
    return next(node["Resources"] for node in _alive() if node["NodeID"] == _this_node_id())


def possible_nodes() -> list[Resources]:
    """The nodes that an autoscaling cluster may grow to, or else those that there are."""
    groups = autoscaler_node_groups()
    if not groups:
        return live_nodes()
    nodes: list[Resources] = []
    for group in groups:
        count = _MOST_NODES if group.max_count < 0 else min(group.max_count, _MOST_NODES)
        resources = {"memory": 2.0**40} | group.resources  # a group need not declare its memory
        nodes += [resources] * count
    return nodes


def total(nodes: Sequence[Resources], resource: str) -> int:
    return sum(int(node.get(resource, 0)) for node in nodes)


def cluster_size() -> ClusterSize:
    """The CPUs and GPUs that there are now. A cluster that has no CPU yet, but can get one, counts as having it."""
    nodes = live_nodes()
    if not total(nodes, "CPU") and not total(possible_nodes(), "CPU"):
        raise DuoscopeError("The Ray cluster has no CPU to run work on. Start a worker node.")
    return ClusterSize(total(nodes, "CPU") or 1, total(nodes, "GPU"))


def _pinned_to(node_id: str) -> dict[str, Any]:
    """Options for a task or actor that runs on this node, and takes none of its CPUs."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


def beside_the_driver() -> dict[str, Any]:
    """Options for a small actor that must not be lost with a worker node."""
    return _pinned_to(_this_node_id())


def on_every_node(function: Callable[[], Answer], seconds: float) -> list[tuple[str, Answer | Exception]]:
    """Each node's address, with its answer or its failure. This takes no CPU, so a busy cluster answers too."""
    import ray

    nodes = _alive()
    task: Any = ray.remote(max_retries=0)(lambda: function())
    pending = [task.options(**_pinned_to(node["NodeID"])).remote() for node in nodes]
    ray.wait(pending, num_returns=len(pending), timeout=seconds)

    def outcome(reference: Any) -> Any:
        try:
            return ray.get(reference, timeout=1)
        except ray.exceptions.RayError as error:
            ray.cancel(reference)
            return error

    return [(node["NodeManagerAddress"], outcome(reference)) for node, reference in zip(nodes, pending, strict=True)]
