"""Time and peak memory of a whole command on a large synthetic collection.

train: one dual-stream epoch over 105,000 generated scans of 512 x 128.
build: the paper's descriptors and text over 100,000 generated, captioned and labelled images of 96 x 96.
Memory is summed over the command and all of Ray's processes. Mapped files, which the kernel can drop at any time,
are counted apart.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
from harness import report, scratch_workspace
from PIL import Image

from duoscope.data.phantoms import FINDINGS, draw_phantom

KINDS = ("CT", "XR", "US", "MC")
CLASSES = ("CNV", "DME", "DRUSEN", "NORMAL")


@cache
def original(number: int, side: int) -> Image.Image:
    return (
        draw_phantom(KINDS[number % 4], FINDINGS[number % 3], np.random.default_rng(number))
        .convert("L")
        .resize((side, side))
    )


def write(folder: Path, size: tuple[int, int], number: int) -> list[str]:
    """A random window of one of 200 phantoms, with a caption of random words that lean towards its class."""
    random = np.random.default_rng(number)
    source = original(number % 200, 2 * size[0])
    left, top = (int(random.integers(spare)) for spare in np.subtract(source.size, size))
    image = source.crop((left, top, left + size[0], top + size[1]))
    image.save(folder / f"{number}.jpg", comment=str(number))  # the comment keeps two alike windows apart
    words = random.zipf(1.3, 12) % 5000 + 7 * (number % 4) * (random.random(12) < 0.15)
    return [f"{number}.jpg", " ".join(f"w{word}" for word in words), CLASSES[number % 4], str(number // 4)]


def resident(process: psutil.Process) -> np.ndarray:
    """Bytes of the process tree's own memory, and of its mapped files; shared pages count once."""
    total = np.zeros(2)
    for member in [process, *process.children(recursive=True)]:
        with suppress(OSError):
            sizes = dict(re.findall(r"Pss_(\w+):\s+(\d+)", Path(f"/proc/{member.pid}/smaps_rollup").read_text()))
            total += int(sizes.get("Anon", 0)) + int(sizes.get("Shmem", 0)), int(sizes.get("File", 0))
    return total * 1024


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("command", choices=["train", "build"])
    options.add_argument("--items", type=int)
    options.add_argument("--json", action="store_true")
    arguments, passed_on = options.parse_known_args()
    if arguments.command == "train":
        count, size = arguments.items or 106_000, (512, 128)
        settings = ["--model", "dual-stream", "--set", "train.epochs=1", "--set", "train.classifier_epochs=1"]
        settings += ["--set", "data.val=0.004", "--set", "data.test=0.004"]
    else:
        count, size, settings = arguments.items or 100_000, (96, 96), ["--features", "cld,ehd,cedd,fcth,text"]

    with scratch_workspace() as home:
        (folder := home / "data").mkdir()
        with ProcessPoolExecutor() as pool, (manifest := folder / "items.csv").open("w", newline="") as file:
            rows = pool.map(partial(write, folder, size), range(count), chunksize=500)
            csv.writer(file).writerows([["image", "caption", "label", "group"], *rows])
        command = [sys.executable, "-m", "duoscope", arguments.command, manifest, "--name", "scale", "--json"]
        started, most = time.perf_counter(), np.zeros(2)
        with (output := home / "result.json").open("w") as file:
            process = subprocess.Popen([*command, *settings, *passed_on], stdout=file)
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    most = np.maximum(most, resident(psutil.Process(process.pid)))
                time.sleep(1)
        seconds, result = time.perf_counter() - started, json.loads(output.read_text())
    memory = {"peak_gb": most[0] / 1e9, "peak_mapped_gb": most[1] / 1e9}
    report(
        {"items": count, "seconds": seconds, **memory, "accuracy": result["classification"]["accuracy"]}, arguments.json
    )


if __name__ == "__main__":
    main()
