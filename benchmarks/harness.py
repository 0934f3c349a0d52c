"""What the benchmarks share: their arguments, a clock, and one way to print."""

import argparse
import json
import os
import platform
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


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


@contextmanager
def scratch_workspace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DUOSCOPE_HOME"] = folder
        yield Path(folder)


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{name[1] if name else platform.machine()}, {os.cpu_count()} cores"


def report(results: dict[str, Any], as_json: bool) -> None:
    results = results | {"hardware": hardware()}
    if as_json:
        print(json.dumps(results))
    else:
        for name, value in results.items():
            print(f"{name:<36} {value:.4g}" if isinstance(value, float) else f"{name:<36} {value}")
