"""`serve`: run the deployment until interrupted."""

import socket
import time
from contextlib import nullcontext, suppress

from duoscope.cluster.runtime import is_embedded, runtime
from duoscope.config.jobs.serve import ServeJob
from duoscope.errors import DuoscopeError
from duoscope.host.environment import environment
from duoscope.host.logs import log_to_file
from duoscope.host.progress import notice, step
from duoscope.serving.guard import KEY_VARIABLE, is_loopback, key_digest
from duoscope.storage.model_format import ModelReader
from duoscope.workflows.cluster.checks import refuse
from duoscope.workflows.cluster.preflight import check_job
from duoscope.workflows.registry.resolve import locate

#: Nothing blocks the event loop, so Serve's extra threads would only pass each request back and forth.
SWITCHES = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_PROXY_USE_GRPC": "1",  # cheaper than actor calls
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**30),
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "duoscope.serving.guard.proxy_middleware",
}


def serve(job: ServeJob) -> None:
    if not key_digest() and not is_loopback(job.host):
        raise DuoscopeError(
            f"Serving on {job.host} lets other machines in, so it needs an API key. Set {KEY_VARIABLE} to at least "
            "16 random characters: openssl rand -hex 24"
        )
    folder, name = locate(job.model)
    ModelReader(folder).verify()
    if is_embedded():
        _check_free(job.host, job.port)

    with environment(SWITCHES if is_embedded() else {}), runtime():
        from duoscope.serving.deployment import deploy, sole_server

        log_to_file("ray", "ray.serve")
        if not is_embedded():
            refuse(check_job(job, submitted=False))
        # An embedded Ray has no other server, and ends with everything on it.
        with nullcontext() if is_embedded() else sole_server(job):
            with step(f"Loading {name}"):
                deploy(job)
            host = f"[{job.host}]" if ":" in job.host else job.host
            notice(f"Serving {name} at http://{host}:{job.port}. Ctrl-C stops it.")
            _wait_for_interrupt()


def _wait_for_interrupt() -> None:
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(3600)


def _check_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise DuoscopeError(
            f"{host}:{port} cannot be used: {error.strerror}. Choose another --port or --host."
        ) from None
