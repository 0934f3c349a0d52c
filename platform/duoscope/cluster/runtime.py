"""Ray for one job: the user's cluster if there is one, else an embedded one that stays on loopback."""

import ipaddress
import json
import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from duoscope.cluster import ray_internals
from duoscope.cluster.nodes import on_every_node, shareable_settings
from duoscope.errors import DuoscopeError
from duoscope.host.environment import environment
from duoscope.host.logs import LogStream, logging_to_file
from duoscope.host.progress import notice, step
from duoscope.host.signals import keeping_signal_handlers
from duoscope.host.workspace import workspace
from duoscope.storage.job_storage import MIRROR, storage

#: For every process of a job.
NO_TELEMETRY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working folder
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
#: For the processes of an embedded Ray.
_ONE_MACHINE = {
    # Despite its name, this is what makes the node's address 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
    "HF_HUB_OFFLINE": "1",  # workers get their weights from the driver
}


def is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_embedded() -> bool:
    """Whether Ray would be the job's own, and not a cluster that the user has named."""
    return os.environ.get("RAY_ADDRESS", "") in ("", "local")


def is_on_loopback() -> bool:
    """Whether the running Ray is one machine's alone."""
    import ray

    return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback


@contextmanager
def quietly(library: str) -> Iterator[None]:
    """Send what one of Ray's libraries logs or prints within the block to the workspace's log."""
    with logging_to_file("ray", library), redirect_stdout(LogStream(library)):
        yield


@contextmanager
def runtime() -> Iterator[None]:
    """Have Ray running inside the block. A Ray that was already running is used, and left running."""
    if is_running():
        yield
        return
    session = _embedded() if is_embedded() else _connected(os.environ["RAY_ADDRESS"])
    with environment(NO_TELEMETRY | no_metadata_probe()), session:
        yield


def no_metadata_probe() -> dict[str, str]:
    """Ray Train makes S3 clients of its own, which would ask the cloud's metadata service for credentials.

    A user who wants an instance's role sets this variable to `false`.
    """
    return {"AWS_EC2_METADATA_DISABLED": os.environ.get("AWS_EC2_METADATA_DISABLED", "true")}


def _init(address: str, **options: Any) -> None:
    import ray

    with keeping_signal_handlers():
        ray.init(address, log_to_driver=False, configure_logging=False, **options)


@contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray

    if address.startswith(("http://", "https://")):
        raise DuoscopeError(f"RAY_ADDRESS is a dashboard, {address}. Send the job there with `duoscope submit`.")
    with logging_to_file("ray"):
        try:
            _init(address, runtime_env={"env_vars": _variables_for_workers()})
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise DuoscopeError(f"RAY_ADDRESS is {address}, but Ray cannot connect to it: {error}") from error
        try:
            if ray.available_resources().get("CPU", 0) < ray.cluster_resources().get("CPU", 0):
                notice("Other work holds some of the cluster's CPUs. If this job needs them, it will wait for them.")
            yield
        finally:
            if storage().is_remote and ray.is_initialized():
                on_every_node(_drop_mirrored_files, seconds=20)
            ray.shutdown()


def _variables_for_workers() -> dict[str, str]:
    """A submitted job has some of these already, and Ray refuses a variable that is given twice."""
    job_config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    given = job_config.get("runtime_env", {}).get("env_vars", {})
    wanted = NO_TELEMETRY | no_metadata_probe() | shareable_settings()
    return {name: value for name, value in wanted.items() if name not in given}


def _drop_mirrored_files() -> None:
    """No node keeps what it fetched of the cache, where a purge would not reach it."""
    for copy in workspace(MIRROR).glob("*/[!.]*"):  # another job has them mapped, or fetches them again
        copy.unlink(missing_ok=True)


@contextmanager
def _embedded() -> Iterator[None]:
    with ExitStack() as stack:
        session = stack.enter_context(_session_folder())
        stack.enter_context(environment({"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_AUTH_MODE": "token"}))
        import ray

        stack.enter_context(logging_to_file("ray"))
        stack.enter_context(ray_internals.node_on_loopback())
        ray_internals.forget_auth_token()
        stack.callback(ray_internals.forget_auth_token)
        stack.callback(ray.shutdown, wait_for_processes=True)
        try:
            _start_head(session)
            yield
        except Exception as error:
            if not isinstance(error, DuoscopeError):
                _keep_logs(session)
            raise


@contextmanager
def _session_folder() -> Iterator[Path]:
    """The embedded Ray's temporary folder, which is also the home folder of its processes."""
    # Ray's sockets are in this folder, and a socket's path has room for about 100 characters.
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 16 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="duoscope-", dir=parent, ignore_cleanup_errors=True) as folder:
        # A Ray head asks the cloud metadata services who it is, unless this file is in its home folder.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        yield Path(folder)


def _start_head(session: Path) -> None:
    # The workers' home moves, so say where the things are that they would look for under the real one.
    folders = {"HOME": str(session), "DUOSCOPE_HOME": str(workspace()), "PYTHONUSERBASE": site.getuserbase()}
    with step("Starting Ray"), environment(_ONE_MACHINE | folders):
        _init(
            "local",
            resources={"TPU": 0},  # detecting TPUs asks a metadata service too
            include_dashboard=False,
            _temp_dir=str(session),
            _system_config={
                "preload_python_modules": ["duoscope.host.startup"],
                "worker_niceness": 0,  # at Ray's 15, any other busy process leaves the workers a thirtieth of a core
            },
        )


def _keep_logs(session: Path) -> None:
    try:
        kept = workspace("logs") / session.name
        shutil.copytree(session / "session_latest" / "logs", kept)
        notice(f"Ray's logs are in {kept}")
    except (DuoscopeError, OSError):
        logging.getLogger(__name__).info("Ray's logs could not be kept", exc_info=True)
