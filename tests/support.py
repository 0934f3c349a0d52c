"""What several test files need."""

import csv
import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import psutil

from duoscope.data.images.decode import check_frame, open_frame

QUICK = {"svm": {"C": [1, 10], "gamma": [0.5], "folds": 3}, "concept": {"words": 32}}
DUOSCOPE = [sys.executable, "-m", "duoscope"]


def flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


QUICK_FLAGS = flags({"svm.C": "1,10", "svm.gamma": 0.5, "svm.folds": 3})


def command(*arguments, **options):
    return subprocess.run([*DUOSCOPE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def command_json(*arguments, **options):
    done = command(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def check_image(source):
    """The digest of an image that is whole."""
    check_frame(frame := open_frame(source))
    return frame.digest


def save_random_weights(name, folder, shape):
    """Seeded weights for a timm network, whose batch norms have seen batches of `shape`."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    network = timm.create_model(name)
    for _ in range(20):
        network(torch.randn(shape))
    save_file(network.state_dict(), folder / f"{name}.safetensors")


def read_rows(manifest):
    with manifest.open(newline="", encoding="utf-8") as file:
        return [row | {"image": str(manifest.parent / row["image"])} for row in csv.DictReader(file)]


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return found


def chromium():
    """The one on PATH, or else the one that `make test` has Playwright install."""
    from playwright.sync_api import sync_playwright

    if found := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None):
        return found
    with sync_playwright() as playwright:
        return playwright.chromium.executable_path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def served(model, *arguments, **options):
    """A client of a real `duoscope serve`, whose process is its `server`."""
    port = free_port()
    server = subprocess.Popen([*DUOSCOPE, "serve", *map(str, (model, "--port", port, *arguments))], **options)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
    client.server = psutil.Process(server.pid)

    def healthy():
        assert server.poll() is None, "the server stopped"
        try:
            return client.get("/healthz").status_code == 200
        except httpx.TransportError:
            return False

    try:
        wait_until(healthy, 240)
        yield client
    finally:
        server.terminate()
        server.wait(60)


def serving_replicas(client):
    """The replica processes of a `served` client."""
    children = client.server.children(recursive=True)
    return [child for child in children if child.status() != "zombie" and "ServeReplica" in "".join(child.cmdline())]


def assert_alike(left, right, tolerance=1e-5):
    """Equal JSON values, but for rounding in their numbers."""
    if isinstance(left, dict):
        assert left.keys() == right.keys()
        left, right = list(left.values()), [right[key] for key in left]
    if isinstance(left, list):
        for pair in zip(left, right, strict=True):
            assert_alike(*pair, tolerance)
    elif isinstance(left, float):
        assert abs(left - right) <= tolerance, (left, right)
    else:
        assert left == right, (left, right)
