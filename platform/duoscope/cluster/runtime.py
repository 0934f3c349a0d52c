"""Ray for one job: the user's cluster if there is one, else an embedded one that stays on loopback."""

import ipaddress
import json
import logging
import os
import secrets
import shutil
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from duoscope.cluster.nodes import on_every_node, shareable_settings
from duoscope.errors import DuoscopeError
from duoscope.host.environment import environment
from duoscope.host.progress import log_path, log_to_file, notice, step
from duoscope.host.workspace import workspace
from duoscope.storage.job_storage import MIRROR, storage

#: For every process of a job.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working folder
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_EMBEDDED = {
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
    return os.environ.get("RAY_ADDRESS", "") in ("", "local")


def is_on_loopback() -> bool:
    """Whether the running Ray is one machine's alone."""
    import ray

    return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback


@contextmanager
def quietly(library: str) -> Iterator[None]:
    """Send what one of Ray's libraries logs or prints to the workspace's log."""
    log_to_file("ray", library)
    with log_path().open("a", encoding="utf-8") as log, redirect_stdout(log):
        yield


@contextmanager
def runtime() -> Iterator[None]:
    """Have Ray running inside the block. A Ray that was already running is used, and left running."""
    if is_running():
        yield
        return
    with environment(QUIET), _embedded() if is_embedded() else _connected(os.environ["RAY_ADDRESS"]):
        yield


@contextmanager
def keeping_handler(number: signal.Signals) -> Iterator[None]:
    """Put back the program's own handler of a signal, which Ray replaces and never restores."""
    handler = signal.getsignal(number)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(number, handler)


def _init(address: str, **options: Any) -> None:
    import ray

    with keeping_handler(signal.SIGTERM):
        ray.init(address, log_to_driver=False, configure_logging=False, **options)


@contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray

    if address.startswith(("http://", "https://")):
        raise DuoscopeError(f"RAY_ADDRESS is a dashboard, {address}. Send the job there with `duoscope submit`.")
    log_to_file("ray")
    try:
        # A submitted job has QUIET already, and Ray refuses a variable that is given twice.
        given = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env", {})
        variables = {
            name: value
            for name, value in (QUIET | shareable_settings()).items()
            if name not in given.get("env_vars", ())
        }
        _init(address, runtime_env={"env_vars": variables})
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise DuoscopeError(f"RAY_ADDRESS is {address}, but Ray cannot connect to it: {error}") from error
    try:
        if ray.available_resources().get("CPU", 0) < ray.cluster_resources().get("CPU", 0):
            notice("Other work holds some of the cluster's CPUs. If this job needs them, it will wait for them.")
        yield
    finally:
        if storage().is_remote and ray.is_initialized():
            on_every_node(_drop_copies, 20)
        ray.shutdown()


def _drop_copies() -> None:
    """No node keeps what it fetched of the cache, where a purge would not reach it."""
    for copy in workspace(MIRROR).glob("*/[!.]*"):  # another job has them mapped, or fetches them again
        copy.unlink(missing_ok=True)


@contextmanager
def _embedded() -> Iterator[None]:
    # Ray's sockets are in this folder, and a socket's path has room for about 100 characters.
    short = tempfile.gettempdir() if len(tempfile.gettempdir()) < 16 else "/tmp"
    session = Path(tempfile.mkdtemp(prefix="duoscope-", dir=short))
    # A Ray head asks the cloud metadata services who it is, unless this file is in its home folder.
    (session / "ray_bootstrap_config.yaml").write_text("{}")
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_AUTH_MODE": "token"}
    # The workers' home moves, so say where the things are that they would look for under the real one.
    homeless = {"HOME": str(session), "DUOSCOPE_HOME": str(workspace()), "PYTHONUSERBASE": site.getuserbase()}

    with environment(token):
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        log_to_file("ray")
        # Ray reads this once, on import, and the caller's program may have imported it already.
        multi_node, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            with step("Starting Ray"), environment(_EMBEDDED | homeless):
                _init(
                    "local",
                    resources={"TPU": 0},  # detecting TPUs asks a metadata service too
                    include_dashboard=False,
                    _temp_dir=str(session),
                    _system_config={"preload_python_modules": ["duoscope.host.startup"]},
                )
            yield
        except Exception as error:
            if not isinstance(error, DuoscopeError):
                _keep_logs(session)
            raise
        finally:
            ray.shutdown(wait_for_processes=True)
            ray_constants.ENABLE_RAY_CLUSTER = multi_node
            AuthenticationTokenLoader.instance().reset_cache()
            shutil.rmtree(session, ignore_errors=True)


def _keep_logs(session: Path) -> None:
    kept = workspace("logs") / session.name
    try:
        shutil.copytree(session / "session_latest" / "logs", kept)
        notice(f"Ray's logs are in {kept}")
    except OSError:
        logging.getLogger(__name__).exception("Ray's logs could not be kept")
