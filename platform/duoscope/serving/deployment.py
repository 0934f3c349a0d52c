"""The app as a Ray Serve deployment. `application` is what the configs in `serve/` import."""

import asyncio
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray.exceptions import RayError
from ray.serve import metrics
from ray.serve.exceptions import RayServeException

from duoscope.cluster.nodes import beside_the_driver
from duoscope.cluster.ray_internals import auth_headers, bind_replica_grpc_to, host_and_port
from duoscope.config.jobs.serve import ReplicaSettings, ServeJob
from duoscope.errors import DuoscopeError
from duoscope.models.requests import Answer
from duoscope.serving.admission import Admission
from duoscope.serving.app import create_app
from duoscope.serving.guard import key_digest
from duoscope.serving.metrics import joined_metrics
from duoscope.serving.reloader import ModelReloader
from duoscope.serving.replica import Batched, Replica, answer_batch
from duoscope.serving.scaling import Scaling, plan_scaling

#: Not the name in the shipped configs, so that the command never replaces what one of those deployed.
_APPLICATION = "duoscope-serve"
#: By default Serve kills a proxy that takes five seconds to start, as it may on a busy machine.
_PROXY_TIMEOUTS = {"RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "300", "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "60"}
# Access logs would hold item ids.
_LOGGING: Any = {"enable_access_log": False}


@serve.ingress()
class Duoscope:
    """One replica. `working_folder` is where the server was started, and `digest` is that of its API key."""

    def __init__(self, settings: ReplicaSettings, digest: str | None, working_folder: Path) -> None:
        bind_replica_grpc_to(ray.util.get_node_ip_address())
        # The next poll is the retry. MLflow's own would hold a starting replica up for minutes.
        os.environ.update(MLFLOW_HTTP_REQUEST_MAX_RETRIES="0", MLFLOW_HTTP_REQUEST_TIMEOUT="20")
        self._reloader = ModelReloader(settings.model, settings.threshold, working_folder)
        self._replica = Replica(settings.queue, self._join_batch, self._count)
        self._key_digest = digest or key_digest()
        self._model_thread = ThreadPoolExecutor(1, "model")
        tags: Any = ("model", "task", "outcome")  # Ray's annotation allows a single tag
        self._answers = metrics.Counter("duoscope_answers", "Answers, by version and outcome.", tags)
        if ray.get_gpu_ids():
            self._join_batch.set_max_batch_size(32)  # type: ignore[attr-defined]

    # No waiting: a batch is whatever arrived while the last one ran, so a lone request is not held up.
    @serve.batch(max_batch_size=8, batch_wait_timeout_s=0)
    async def _join_batch(self, batch: list[Batched]) -> list[Answer | Exception]:
        return await asyncio.get_running_loop().run_in_executor(self._model_thread, answer_batch, batch)

    def _count(self, model: str, task: str, answer: Answer | Exception) -> None:
        self._answers.inc(tags={"model": model, "task": task, "outcome": _outcome(answer)})

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._reloader, self._replica, self._key_digest, _metrics)


def _outcome(answer: Answer | Exception) -> str:
    if isinstance(answer, Exception):
        return "error"
    prediction = answer[-1] if isinstance(answer, list) else answer["query"]
    return "unfamiliar" if prediction and prediction["unfamiliar"] else "ok"


def _metrics() -> str:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    exporters = [host_and_port(node["NodeManagerAddress"], node["MetricsExportPort"]) for node in nodes]
    return joined_metrics(exporters, auth_headers())


def application(arguments: dict[str, Any]) -> serve.Application:
    """`arguments` are those of `ReplicaSettings`."""
    settings = ReplicaSettings.parse(arguments)
    scaling = plan_scaling(settings)
    # The replica refuses first, in our error's shape. Ray's own limit is behind that.
    most_requests = Admission.most_requests(settings.queue)
    deployment = serve.deployment(
        Duoscope,
        name="duoscope",
        max_ongoing_requests=most_requests,
        max_queued_requests=most_requests,
        max_constructor_retry_count=3,
        health_check_period_s=2,
        logging_config=_LOGGING,
        ray_actor_options={"num_cpus": scaling.cpus, "num_gpus": scaling.gpus},
        **_replica_options(scaling),
    )
    return deployment.bind(settings, key_digest(), Path.cwd())


def _replica_options(scaling: Scaling) -> dict[str, Any]:
    if scaling.max_replicas <= scaling.min_replicas:
        return {"num_replicas": scaling.min_replicas}
    return {
        "autoscaling_config": {
            "min_replicas": scaling.min_replicas,
            "max_replicas": scaling.max_replicas,
            "target_ongoing_requests": 4,
            "upscale_delay_s": 3,
            "downscale_delay_s": 300,
            "look_back_period_s": 10,
            "metrics_interval_s": 2,
        }
    }


@contextmanager
def sole_server(job: ServeJob) -> Iterator[None]:
    """Be the one `duoscope serve` of a shared cluster, whose Serve has a single HTTP port. Withdraw afterwards."""

    class Claim:
        """A name that only one driver can hold. Ray frees it when that driver ends, however it ends."""

    try:
        claim: Any = ray.remote(Claim).options(name=_APPLICATION, namespace="duoscope", **beside_the_driver()).remote()
    except ValueError:
        raise DuoscopeError(
            f"Another `duoscope serve` is running on this cluster, and serving {job.model} would replace its model. "
            "Stop that one first (see `duoscope jobs list`), or promote a version of the name that it serves."
        ) from None
    try:
        running = serve.status().applications
        others = sorted(running.keys() - {_APPLICATION})
        if "duoscope" in others:
            raise DuoscopeError(
                f"This cluster serves a model from a Serve config, and serving {job.model} would replace it. "
                "Change that config, or end it with Ray's `serve shutdown`."
            )
        if _APPLICATION in running:  # its driver was killed, and its address may be another
            _withdraw()
        try:
            yield
        finally:
            _withdraw()
    finally:
        ray.kill(claim)


def deploy(job: ServeJob) -> None:
    """Returns once the replicas answer."""
    app = application(job.model_dump(include=set(ReplicaSettings.model_fields)))
    try:
        # Ray gives up waiting for its proxy after a minute, but the proxy goes on starting, and `run` waits for it.
        with suppress(TimeoutError):
            serve.start(
                proxy_location="HeadOnly",
                http_options={"host": job.host, "port": job.port},
                logging_config=_LOGGING,
                controller_options={"runtime_env": {"env_vars": _PROXY_TIMEOUTS}},
            )
        serve.run(app, name=_APPLICATION)
    except (RuntimeError, OSError, RayError, RayServeException) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise DuoscopeError(f"The server did not start: {cause}") from error


def _withdraw() -> None:
    """Serve's own actors go too, unless another application needs them."""
    if _APPLICATION in serve.status().applications:
        serve.delete(_APPLICATION)
    if not serve.status().applications:
        serve.shutdown()
