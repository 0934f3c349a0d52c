"""Seconds that a user waits for each command, Python call and HTTP route, cold and warm, on synthetic extremes.

tiny    60 images of 16 x 16, 2 classes, no captions
huge    60 images of 20 megapixels, 2 classes, short captions
wide    2,000 images of 256 x 256, 100 classes, captions of 500 words
large   41,650 images of 512 x 384, 8 classes, captions of 20 words

Cold is the first time in its workspace, process or server; warm is the second, or for a query the median of ten.
`floor` rows are what libraries take in the same run. Networks train for one epoch, and not on `large`.
"""

import argparse
import multiprocessing
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import httpx
from generated import Shape, numbered, write_collection
from harness import DUOSCOPE, PORT, process, report, running, scratch_workspace, timed
from PIL import Image

SHAPES = {
    "tiny": Shape(60, (16, 16), numbered(2), 0),
    "huge": Shape(60, (5472, 3648), numbered(2), 8),
    "wide": Shape(2000, (256, 256), numbered(100), 500),
    "large": Shape(41_650, (512, 384), numbered(8), 20),
}
SPACE = """
job: {model: single-stream, network: {height: 32, width: 32, hidden: 64}, train: {epochs: 4, classifier_epochs: 4}}
parameters: {train.learning_rate: {log_uniform: [1e-4, 1e-2]}}
"""
Times = dict[str, list[float]]


def cold_and_warm(work: Callable[[], Any], repeats: int = 10) -> list[float]:
    return [timed(work)[0], statistics.median(timed(work)[0] for _ in range(repeats))]


def commands(data: Path, more: Path, image: Path, text: str, scratch: Path, networks: bool) -> Times:
    (space := scratch / "space.yaml").write_text(SPACE)
    lines: dict[str, Any] = {
        "inspect": ["inspect", data],
        "build": ["build", data, "--name", "m"],
        "models list": ["models", "list"],
        "models export": (["models", "export", "m", scratch / f"export-{number}"] for number in count()),
        "classify": ["classify", "m", image],
        "classify --out, 1%": ["classify", "m", more, "--out", scratch / "answers.csv"],
        "search --text": text and ["search", "m", "--text", text],
        "search --text, exported": text and ["search", scratch / "export-0", "--text", text],
        "search --image": ["search", "m", "--image", image],
        "search --image, exported": ["search", scratch / "export-0", "--image", image],
        "index --append, 1%": ["index", "m:1", more, "--append", "--name", "more"],
        "embed": ["embed", "m", data, "--out", scratch / "vectors.parquet"],
        "evaluate": ["evaluate", "m"],
        "models promote": (["models", "promote", f"m:{number}"] for number in (2, 1)),
        "models rollback": ["models", "rollback", "m"],
        "purge": (["purge", "--group", f"case-{number}", "--yes"] for number in count()),
        "gc": ["gc"],
        "train": networks and ["train", data, "--name", "n", "--set", "train.epochs=1"],
        "classify, a network": networks and ["classify", "n", image],
        "tune, 4 trials": networks and ["tune", data, "--name", "t", "--space", space, "--trials", 4],
    }

    def run(line: Any) -> None:
        process(*DUOSCOPE, *(line if isinstance(line, list) else next(line)))

    return {name: cold_and_warm(partial(run, line), 1) for name, line in lines.items() if line}


def python_calls(image: Path, text: str) -> Times:
    """Jobs are left out: their commands are the same calls."""
    import duoscope

    times = {"load": cold_and_warm(lambda: duoscope.load("m"))}
    model = duoscope.load("m")
    calls = {
        "classify": lambda: model.classify(image),
        "search, text": text and (lambda: model.search(text)),
        "search, image": lambda: model.search(text, image),
        "search, mlr": lambda: model.search(text, image, fusion="mlr"),
        "search, item and filter": lambda: model.search(item="20.jpg", where="class=class-0", collapse="group"),
        "search, no duplicates": lambda: model.search(item="20.jpg", collapse="duplicates"),
    }
    return times | {name: cold_and_warm(call) for name, call in calls.items() if call}


def routes(image: Path, text: str) -> Times:
    upload = {"files": {"image": ("a.jpg", image.read_bytes())}}
    asked: dict[str, Any] = {
        "POST /v1/classify": upload,
        "POST /v1/search, text": text and {"json": {"text": text}},
        "POST /v1/search, image": upload | {"data": {"text": text}},
        "POST /v1/explain": upload,
    }
    paths = ("/v1/items/20.jpg", "/v1/items/20.jpg/thumbnail", "/v1/model", "/healthz", "/metrics", "/docs", "/")
    asked |= {f"GET {path}": {"headers": {}} for path in paths}
    server = running(*DUOSCOPE, "serve", "m", "--port", PORT, "--replicas", 1)
    times = {"serve, until it answers": [timed(server.__enter__)[0]]}
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{PORT}", timeout=60, trust_env=False) as client:

            def send(name: str) -> None:
                client.request(*name.partition(",")[0].split(), **asked[name]).raise_for_status()

            return times | {name: cold_and_warm(partial(send, name)) for name in asked if asked[name]}
    finally:
        server.__exit__(None, None, None)


def measure(shape: Shape, networks: bool) -> dict[str, Times]:
    with scratch_workspace() as scratch:
        data = write_collection(scratch / "data", shape)
        few = Shape(shape.items // 100 + 1, shape.size, shape.classes, shape.words)
        more = write_collection(scratch / "more", few, 4 * shape.items)
        name, text, *_ = more.read_text().splitlines()[1].split(",")
        image = more.with_name(name)
        found = {"floor": {"decoding one image": cold_and_warm(lambda: Image.open(image).load())}}
        found["command"] = commands(data, more, image, text, scratch, networks)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            found["Python"] = fresh.submit(python_calls, image, text).result()
        return found | {"HTTP": routes(image, text)}


def without_input() -> Times:
    lines = {f"floor: import {name}": ["-c", f"import {name}"] for name in ("mlflow", "timm", "ray")}
    lines |= {f"command: {name}": [*DUOSCOPE, name] for name in ("--help", "schema", "demo", "doctor")}
    with scratch_workspace():
        return {name: cold_and_warm(partial(process, *line), 1) for name, line in lines.items()}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--inputs", nargs="+", choices=["none", *SHAPES], default=["none", *SHAPES])
    options.add_argument("--json", action="store_true")
    arguments = options.parse_args()
    results = without_input() if "none" in arguments.inputs else {}
    for name in filter(SHAPES.get, arguments.inputs):
        for interface, times in measure(SHAPES[name], networks=name != "large").items():
            results |= {f"{name}, {interface}: {what}": seconds for what, seconds in times.items()}
    report({what: [float(f"{one:.3g}") for one in seconds] for what, seconds in results.items()}, arguments.json)


if __name__ == "__main__":
    main()
