"""What the benchmarks share: their arguments, a clock, and one way to print."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

DUOSCOPE = ("-m", "duoscope")
PORT = 8731


def parser(description: str | None, data: str) -> argparse.ArgumentParser:
    """`data` is the default collection, within the folder that DUOSCOPE_TEST_DATA names."""
    folder = os.environ.get("DUOSCOPE_TEST_DATA")
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--data", type=Path, default=folder and Path(folder, data), required=not folder)
    arguments.add_argument("--json", action="store_true")
    return arguments


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def process(*arguments: object) -> tuple[float, Any]:
    """How long Python takes with `arguments`, and the JSON that it prints, if any. It must succeed."""
    line = [sys.executable, *map(str, arguments)]
    seconds, done = timed(lambda: subprocess.run(line, capture_output=True, text=True))
    if done.returncode:
        sys.exit(f"{' '.join(line)} failed:\n{done.stderr[-4000:]}")
    return seconds, json.loads(done.stdout) if done.stdout.startswith(("{", "[")) else None


@contextmanager
def running(*arguments: object) -> Iterator[psutil.Process]:
    """A server, from when it says that it is serving."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as server:
        try:
            seen = []
            while not seen or not seen[-1].startswith("Serving"):
                seen.append(server.stderr.readline())
                assert seen[-1], "".join(seen)
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield psutil.Process(server.pid)
        finally:
            server.terminate()


@contextmanager
def scratch_workspace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DUOSCOPE_HOME"] = folder
        yield Path(folder)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    return f"{name[1] if name else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB"


def report(results: dict[str, Any], as_json: bool) -> None:
    results = results | {"hardware": hardware()}
    if as_json:
        print(json.dumps(results))
    else:
        for name, value in results.items():
            print(f"{name:<36} {shown(value)}")


def shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {shown(one)}" for key, one in value.items())
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
