"""Time and peak memory of a whole command on a large synthetic collection.

train: one dual-stream epoch over 105,000 generated scans of 512 x 128.
build: the paper's descriptors and text over 100,000 generated, captioned and labelled images of 96 x 96.
Memory is summed over the command and all of Ray's processes. Mapped files, which the kernel can drop at any time,
are counted apart.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from generated import Shape, write_collection
from harness import report, scratch_workspace

CLASSES = ("CNV", "DME", "DRUSEN", "NORMAL")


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
        manifest = write_collection(home / "data", Shape(count, size, CLASSES, 12, "L"))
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
