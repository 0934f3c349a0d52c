"""The app as a Ray Serve deployment. `application` is what the configs in `serve/` import."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray._common.network_utils import build_address
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from ray.serve import metrics
from ray.serve._private import replica

from duoscope.cluster.nodes import live_nodes, possible_nodes, total
from duoscope.config.jobs.serve import ReplicaSettings, ServeJob
from duoscope.errors import DuoscopeError
from duoscope.serving.app import Replica, create_app
from duoscope.serving.batching import Task, answer_all
from duoscope.serving.guard import key_digest
from duoscope.serving.metrics import joined_metrics
from duoscope.serving.reloader import ModelReloader

NAME = "duoscope"
_MOST_REPLICAS_BY_DEFAULT = 8
# Access logs would hold item ids.
_LOGGING: Any = {"enable_access_log": False}


def bind_grpc_to_this_node() -> None:
    """Every replica opens a gRPC port on all interfaces, and Ray has no setting for it."""
    add_port = replica.add_port_to_grpc_server
    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


@serve.ingress()
class Duoscope:
    def __init__(self, settings: ReplicaSettings, digest: str | None, here: Path) -> None:
        bind_grpc_to_this_node()
        # The next poll is the retry. MLflow's own would hold a starting replica up for minutes.
        os.environ.update(MLFLOW_HTTP_REQUEST_MAX_RETRIES="0", MLFLOW_HTTP_REQUEST_TIMEOUT="20")
        reloader = ModelReloader(settings.model, settings.threshold, here)
        self.replica = Replica(reloader, self._run, _metrics, settings.queue, digest or key_digest())
        self._model_thread = ThreadPoolExecutor(1, "model")
        tags: Any = ("model", "task", "outcome")
        self._answers = metrics.Counter("duoscope_answers", "Answers, by version and outcome.", tags)
        if ray.get_gpu_ids():
            self._run.set_max_batch_size(32)  # type: ignore[attr-defined]

    # No waiting: a batch is whatever arrived while the last one ran, so a lone request is not held up.
    @serve.batch(max_batch_size=8, batch_wait_timeout_s=0)
    async def _run(self, tasks: list[Task]) -> list[Any]:
        answers = await asyncio.get_running_loop().run_in_executor(self._model_thread, answer_all, tasks)
        for task, answer in zip(tasks, answers, strict=True):
            tags = {"model": task.model.name, "task": "search" if task.search else "classify"}
            self._answers.inc(tags=tags | {"outcome": _outcome(answer)})
        return answers

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self.replica)


def _outcome(answer: Any) -> str:
    if isinstance(answer, Exception):
        return "error"
    prediction = answer[-1] if isinstance(answer, list) else answer["query"]
    return "unfamiliar" if prediction and prediction["unfamiliar"] else "ok"


def _metrics() -> str:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    exporters = [build_address(node["NodeManagerAddress"], node["MetricsExportPort"]) for node in nodes]
    return joined_metrics(exporters, get_auth_headers_if_auth_enabled({}))


def application(arguments: dict[str, Any]) -> serve.Application:
    """`arguments` are those of `ReplicaSettings`."""
    settings, nodes = ReplicaSettings.parse(arguments), possible_nodes()
    cpus, gpus = total(nodes, "CPU"), total(live_nodes(), "GPU")
    least = settings.replicas or 1
    most = settings.max_replicas or settings.replicas or min(cpus, _MOST_REPLICAS_BY_DEFAULT)
    if least * (settings.cpus or 1) > cpus:
        raise DuoscopeError(f"{least} replicas need {least * (settings.cpus or 1):g} CPUs, and the cluster has {cpus}.")
    # A replica's share must fit within one node, and within one GPU.
    smallest = min(int(node["CPU"]) for node in nodes if node.get("CPU"))
    shares = (share for share in (4, 2) if share <= smallest and cpus // share >= most and smallest % share == 0)
    each = {"num_cpus": settings.cpus or next(shares, 1), "num_gpus": settings.gpus}
    if settings.gpus is None:
        each["num_gpus"] = int(1e4 / -(-most // gpus)) / 1e4 if gpus else 0
    scaling = {"min_replicas": least, "max_replicas": most, "target_ongoing_requests": 4}
    scaling |= {"upscale_delay_s": 3, "downscale_delay_s": 300, "look_back_period_s": 10, "metrics_interval_s": 2}
    options: Any = {"autoscaling_config": scaling} if most > least else {"num_replicas": least}
    deployment = serve.deployment(
        Duoscope,
        name=NAME,
        # The replica refuses first, in our error's shape. Ray's own limit is behind that.
        max_ongoing_requests=2 * settings.queue + 16,
        max_queued_requests=2 * settings.queue + 16,
        max_constructor_retry_count=3,
        health_check_period_s=2,
        logging_config=_LOGGING,
        ray_actor_options=each,
        **options,
    )
    return deployment.bind(settings, key_digest(), Path.cwd())


def deploy(job: ServeJob) -> None:
    """Returns once the replicas answer."""
    app = application(job.model_dump(include=set(ReplicaSettings.model_fields)))
    http = {"host": job.host, "port": job.port}
    serve.start(proxy_location="HeadOnly", http_options=http, logging_config=_LOGGING)
    try:
        serve.run(app, name=NAME)
    except RuntimeError as error:
        raise DuoscopeError(f"The replicas did not start: {str(error).strip().splitlines()[-1]}") from error


def withdraw() -> None:
    """Serve's own actors go too, unless another application needs them."""
    serve.delete(NAME)
    if not serve.status().applications:
        serve.shutdown()
