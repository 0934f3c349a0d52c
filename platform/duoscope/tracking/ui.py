"""MLflow's own UI over the workspace."""

import os
import sys

from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.host.workspace import workspace
from duoscope.tracking.store import client, is_in_workspace, tracking_uri


def run_ui(port: int) -> None:
    """Become the server's process, so that it is the one that Ctrl-C stops."""
    if not is_in_workspace():
        raise DuoscopeError("MLFLOW_TRACKING_URI is set, so your runs are in that server's UI. Open it there.")
    client()
    notice(f"MLflow is starting at http://127.0.0.1:{port}")
    server = ["server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    store = [
        "--backend-store-uri",
        tracking_uri(),
        "--default-artifact-root",
        workspace("artifacts").as_uri(),
    ]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", *server, *store], environment)
