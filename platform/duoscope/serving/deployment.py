"""The app as a Ray Serve deployment."""

from pathlib import Path
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray._common.network_utils import build_address
from ray.serve._private import replica

from duoscope.cluster.runtime import cluster_size
from duoscope.errors import DuoscopeError
from duoscope.models.loading import open_model
from duoscope.serving.app import create_app


def _bind_grpc_to_this_node() -> None:
    """Every replica opens a gRPC port on all interfaces, and Ray has no setting for it."""
    add_port = replica.add_port_to_grpc_server
    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


@serve.ingress()
class Replica:
    def __init__(self, folder: Path, name: str, threshold: float | None) -> None:
        _bind_grpc_to_this_node()
        self.model = open_model(folder, name)
        self.model.threshold = threshold or self.model.threshold
        self.model.warm_up()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self.model)


def deploy(folder: Path, name: str, port: int, replicas: int, threshold: float | None) -> None:
    """Returns once the replicas answer."""
    cpus, gpus = cluster_size()
    if replicas > cpus:
        raise DuoscopeError(f"{replicas} replicas need as many CPUs, and the cluster has {cpus}.")
    # Access logs would hold item ids.
    logging: Any = {"enable_access_log": False}
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port}, logging_config=logging)
    deployment = serve.deployment(
        Replica,
        name="duoscope",
        num_replicas=replicas,
        max_ongoing_requests=8,
        max_queued_requests=256,
        max_constructor_retry_count=2,
        logging_config=logging,
        ray_actor_options={"num_cpus": min(cpus // replicas, 4), "num_gpus": min(gpus / replicas, 1)},
    )
    serve.run(deployment.bind(folder, name, threshold), name="duoscope")


def withdraw() -> None:
    serve.delete("duoscope")
