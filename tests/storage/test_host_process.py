"""MLflow and the S3 client leave the calling program as it was, and still call nobody."""

import os
import subprocess
import sys

import pytest

from tests.stored.workspaces import unpack

#: Runs with loopback alone, where a server stands in for S3. The kernel counts attempts to reach anything else.
HOST_PROGRAM = """
import logging, os, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

asked = []

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        asked.append(self.path)
        self.send_error(404)
    do_HEAD = do_PUT = do_GET

server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.server_port}"
handler = logging.NullHandler()
loggers = [logging.getLogger(name) for name in ("mlflow", "alembic", "sqlalchemy.engine")]
for logger in loggers:
    logger.addHandler(handler)

def settings():
    return {name: value for name, value in os.environ.items() if "MLFLOW" in name or "AWS" in name}

before = settings()

import duoscope
from duoscope.storage.job_storage import Folder

duoscope.load("figures")
assert Folder("s3://bucket/folder").read("file") is None

assert settings() == before, settings()
assert all(handler in logger.handlers and logger.propagate for logger in loggers)
assert set(asked) == {"/bucket/folder/file"}, asked
names, counts = (line.split() for line in open("/proc/net/snmp") if line.startswith("Ip:"))
assert counts[names.index("OutNoRoutes")] == "0"

from mlflow.telemetry import get_telemetry_client

assert get_telemetry_client() is None
"""


@pytest.mark.services
def test_mlflow_and_s3_leave_the_hosts_environment_and_loggers_and_ask_for_no_metadata(tmp_path, monkeypatch):
    workspace = unpack(tmp_path, monkeypatch)
    without_network = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
    if sys.platform != "linux" or subprocess.run([*without_network, "true"], capture_output=True).returncode:
        pytest.skip("a private network namespace is not allowed here")
    # None of the variables of CI or pytest, which switch MLflow's telemetry off by themselves.
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment |= {"HOME": str(tmp_path), "DUOSCOPE_HOME": str(workspace.home)}
    done = subprocess.run([*without_network, sys.executable, "-c", HOST_PROGRAM], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
