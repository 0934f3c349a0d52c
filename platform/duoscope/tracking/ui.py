"""MLflow's own UI over the workspace."""

import os
import subprocess
import sys
from contextlib import suppress

from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.tracking import mlflow_environment
from duoscope.tracking.addresses import artifacts_folder
from duoscope.tracking.store import client, is_in_workspace, tracking_uri


def run_ui(port: int) -> None:
    """Serve the UI on loopback until it is stopped."""
    if not is_in_workspace():
        raise DuoscopeError("MLFLOW_TRACKING_URI is set, so your runs are in that server's UI. Open it there.")
    store = client().tracking_uri
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--workers", "1", "--no-serve-artifacts"),
        *("--host", "127.0.0.1", "--port", str(port)),
        *("--backend-store-uri", store, "--default-artifact-root", artifacts_folder().as_uri()),
    ]
    environment = os.environ | mlflow_environment() | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    notice(f"MLflow is starting at http://127.0.0.1:{port}")
    if store == tracking_uri():
        os.execve(sys.executable, command, environment)  # so that the server is the process that a signal stops

    # The store is a temporary copy, which this process has to outlive the server to remove.
    notice("The workspace cannot be written, so changes made in the UI are not kept.")
    with subprocess.Popen(command, env=environment) as server:
        with suppress(KeyboardInterrupt):
            server.wait()
        server.terminate()
