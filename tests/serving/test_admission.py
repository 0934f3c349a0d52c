"""A real server on a busy machine, with clients that send too much or too slowly."""

import io
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from PIL import Image

from tests.support import read_rows, served, serving_replicas, wait_until

pytestmark = pytest.mark.services

#: Holds up Serve's proxy, which is the one process that imports its middleware without the deployment.
SLOW_PROXY = """
import pathlib, sys, time

def hold_up(event, arguments):
    if event == "import" and arguments[0] == "duoscope.serving.errors":
        if "ray" in sys.modules and "duoscope.serving.deployment" not in sys.modules:
            pathlib.Path(__file__).with_name("held-up").touch()
            time.sleep(7)

sys.addaudithook(hold_up)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text(SLOW_PROXY)
    return folder


@pytest.fixture(scope="module")
def http(small_pipeline, site):
    python_path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    with served(small_pipeline, "--replicas", 1, env=os.environ | {"PYTHONPATH": python_path}) as client:
        yield client


@contextmanager
def peak_memory(process):
    """Yields a list of the process's resident bytes, sampled until the block ends."""
    samples, ended = [process.memory_info().rss], threading.Event()

    def sample():
        while not ended.wait(0.02):
            samples.append(process.memory_info().rss)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(sample)
        try:
            yield samples
        finally:
            ended.set()


def test_a_proxy_that_starts_slowly_is_waited_for(http, site):
    assert (site / "held-up").exists()
    assert http.get("/healthz").json()["status"] == "ok"


def test_huge_uploads_are_decoded_in_turn_and_hold_up_no_other_request(http, phantoms):
    file = io.BytesIO()
    Image.new("RGB", (8900, 8900), "teal").save(file, "PNG", compress_level=1)
    decoded_bytes = 8900 * 8900 * 4
    small = Path(read_rows(phantoms)[0]["image"]).read_bytes()
    [replica] = serving_replicas(http)

    with peak_memory(replica) as memory, ThreadPoolExecutor(6) as pool:
        uploads = [pool.submit(http.post, "/v1/classify", files={"image": file.getvalue()}) for _ in range(6)]
        wait_until(lambda: memory[-1] > memory[0] + decoded_bytes / 2)
        assert http.post("/v1/search", data={"text": "cyst"}).json()["hits"]
        assert http.post("/v1/classify", files={"image": small}).json()[0]["label"] == "CT"
        assert sum(upload.done() for upload in uploads) <= 2
        assert [upload.result().status_code for upload in uploads] == [200] * 6
    assert max(memory) - memory[0] < 1.8 * decoded_bytes


def test_stalled_uploads_give_up_their_places(http, phantoms):
    start = b"POST /v1/classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"
    small = Path(read_rows(phantoms)[0]["image"]).read_bytes()
    with ExitStack() as stack:
        stalled = []
        for _ in range(300):  # more than the replica and Ray's proxy together would let in
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", http.base_url.port), timeout=30))
            connection.sendall(start)
            stalled.append(connection)
            time.sleep(0.002)
        assert stalled[0].recv(12) == b"HTTP/1.1 503"
        assert http.post("/v1/search", data={"text": "cyst"}).status_code == 200
        assert http.post("/v1/classify", files={"image": small}).status_code == 200
