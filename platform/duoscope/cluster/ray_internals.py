"""Every use of Ray's private interfaces, for what its public ones cannot do.

Each function has a test in tests/cluster/test_ray_internals.py that fails when Ray changes what it relies on.
Ray is imported inside the functions, because most commands never need it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class NodeGroup(NamedTuple):
    """One kind of node that an autoscaler may start."""

    resources: dict[str, float]
    #: Negative if there is no limit.
    max_count: int


def autoscaler_node_groups() -> list[NodeGroup]:
    """The kinds of node that the connected cluster may grow by. There are none without an autoscaler."""
    from ray._private.state import state

    config = state.get_cluster_config()
    if config is None:
        return []
    return [NodeGroup(dict(group.resources), group.max_count) for group in config.node_group_configs]


@contextmanager
def node_on_loopback() -> Iterator[None]:
    """Make 127.0.0.1 the address of a node that starts in the block.

    Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER once, on import, and the calling program may have imported it already.
    """
    from ray._private import ray_constants

    before = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def forget_auth_token() -> None:
    """Make Ray read its token anew. It would keep the first that it finds for the life of the process."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def auth_headers() -> dict[str, str]:
    """The HTTP headers that Ray's own endpoints ask for, such as each node's metrics."""
    from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled

    return get_auth_headers_if_auth_enabled({})


def host_and_port(host: str, port: int) -> str:
    """`host:port` as Ray writes it, with an IPv6 host in brackets."""
    from ray._common.network_utils import build_address

    return build_address(host, port)


def bind_replica_grpc_to(host: str) -> None:
    """Keep this Serve replica's gRPC port on one address. Ray opens it on all of them, and has no setting for it."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    address = host_and_port(host, 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


def dashboard_ray_version(client: Any) -> str:
    """The version of Ray behind a `JobSubmissionClient`. Its `get_version` gives only that of the Jobs API."""
    return client._do_request("GET", "/api/version").json()["ray_version"]


def torch_backend_class() -> Any:
    """Ray Train's backend for torch. A subclass's `on_start` chooses how the workers find one another."""
    from ray.train.torch.config import _TorchBackend

    return _TorchBackend


def join_process_group(backend: str, rank: int, size: int, init_method: str) -> None:
    """In a Ray Train worker, join torch's process group as Ray's own backend does, but by any `init_method`."""
    from ray.train.torch.config import _setup_torch_process_group

    _setup_torch_process_group(backend=backend, world_rank=rank, world_size=size, init_method=init_method)
