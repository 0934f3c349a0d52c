"""`inspect` against decoding the same images on all cores, in time and memory.

    python benchmarks/ingest.py --images 25000,50000,100000     # synthetic 256 x 256 JPEGs in class folders
    python benchmarks/ingest.py --data figures.csv              # your own

The baseline is `Preprocessing.decode` of every image in a forked process for each core; it is given the list of
files. `inspect` also lists them, starts its own workers and writes its report. Each runs in a fresh process, after
its imports, and the best of `--repeats` counts. Memory is the peak of all of a side's processes together.
"""

import argparse
import io
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from harness import report, scratch_workspace, timed
from joblib import cpu_count
from PIL import Image

from duoscope.config.jobs.base import DataSettings
from duoscope.data.images.decode import Preprocessing
from duoscope.data.load import read_collection
from duoscope.workflows.apply.inspect import inspect

SIDE, SHARD = 256, 500
FORK = multiprocessing.get_context("fork")


def write_shard(folder: Path, shard: int) -> None:
    """Smooth shapes under speckle, named as Kermany's are. One in 100 is the one before it, compressed again."""
    random = np.random.default_rng(shard)
    speckle = random.integers(0, 32, (2 * SIDE, 2 * SIDE), np.uint8)
    for number in range(shard * SHARD, (shard + 1) * SHARD):
        if number % 100 != 99:
            shapes = Image.fromarray(random.integers(0, 224, (12, 12), np.uint8)).resize((SIDE, SIDE), Image.BILINEAR)
            top, left = random.integers(0, SIDE, 2)
            image = Image.fromarray(np.asarray(shapes) + speckle[top : top + SIDE, left : left + SIDE])
        label, split = "ABCD"[number % 4], "test" if number // 20 % 5 == 0 else "train"
        (path := folder / split / label / f"{label}-{number // 4}-1.jpeg").parent.mkdir(parents=True, exist_ok=True)
        image.save(content := io.BytesIO(), "JPEG", quality=60 if number % 100 == 99 else 85)
        path.write_bytes(content.getvalue())


def decode(path: str) -> None:
    Preprocessing().decode(path)


def decode_all(data: DataSettings) -> tuple[float, dict]:
    paths = list(filter(None, read_collection(data)["image"]))

    def work() -> None:
        with FORK.Pool(cpu_count()) as pool:
            pool.map(decode, paths, min(len(paths) // (8 * cpu_count()) + 1, 256))

    return timed(work)[0], {"images": len(paths)}


def inspect_all(data: DataSettings) -> tuple[float, dict]:
    seconds, found = timed(lambda: inspect(data))
    return seconds, {"near_duplicates": found["duplicates"]["near"]}


def measure(side, data: DataSettings) -> tuple[float, float, dict]:
    """Seconds, peak MiB, and what the side found."""
    peak = 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future = pool.submit(side, data)
        while not future.done():
            try:
                peak = max(peak, sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
        seconds, facts = future.result()
    return seconds, peak / 2**20, facts


def compare(path: Path, repeats: int) -> dict:
    data = DataSettings(path=path)
    runs = [(measure(decode_all, data), measure(inspect_all, data)) for _ in range(repeats)]
    baseline, ours = (min(side, key=lambda run: run[0]) for side in zip(*runs, strict=True))
    times = {"decode_seconds": baseline[0], "inspect_seconds": ours[0], "ratio": ours[0] / baseline[0]}
    return baseline[2] | times | {"inspect_peak_mib": ours[1]} | ours[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--images", default="25000,50000,100000")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with scratch_workspace() as folder:
        if arguments.data:
            report({"data": os.fspath(arguments.data), **compare(arguments.data, arguments.repeats)}, arguments.json)
            return
        written = 0
        for shards in sorted(int(count) // SHARD for count in arguments.images.split(",")):
            with FORK.Pool(cpu_count()) as pool:
                pool.starmap(write_shard, [(folder / "images", shard) for shard in range(written, shards)])
            written = shards
            report({"data": "synthetic", **compare(folder / "images", arguments.repeats)}, arguments.json)


if __name__ == "__main__":
    main()
