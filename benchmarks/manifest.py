"""`inspect` of a long manifest: its time for each row, and its memory against the size of the CSV file.

    python benchmarks/manifest.py --rows 100000,1000000          # bare names of synthetic images in 100 folders
    python benchmarks/manifest.py --rows 100000,1000000 --text   # synthetic captions, and no images

Each size runs in a fresh process. Memory is how far that process's peak rises above what it needs after inspecting a
hundred rows, so it leaves out the libraries, and the workers that open the images.
"""

import argparse
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from harness import report, scratch_workspace, timed
from PIL import Image

from duoscope.config.jobs.base import DataSettings
from duoscope.data.load import read_collection
from duoscope.workflows.apply.inspect import inspect

FOLDERS = 100
SIDE = 12
CAPTION_WORDS = 24


def write_collection(folder: Path, rows: int, *, text: bool) -> Path:
    """A table that needs every rule: names without folders or extensions, and headers that are not ours."""
    random = np.random.default_rng(0)
    folder.mkdir()
    with (folder / "table.csv").open("w") as table:
        table.write("code,dx,lesion_id,age,caption\n")
        for row in range(rows):
            caption = " ".join(f"word{word}" for word in random.integers(0, 5000, CAPTION_WORDS))
            table.write(f"scan_{row:08},{'ABCD'[row // 2 % 4]},L{row // 2},{row % 80},{caption}\n")
            if not text:
                part = folder / f"images_part_{row % FOLDERS}"
                part.mkdir(exist_ok=True)
                Image.fromarray(random.integers(0, 256, (SIDE, SIDE), np.uint8)).save(part / f"scan_{row:08}.png")
    return folder / "table.csv"


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(table: Path, warm_up: Path) -> dict[str, float]:
    inspect(DataSettings(path=warm_up))
    before = peak_bytes()
    data = DataSettings(path=table)
    reading_seconds, rows = timed(lambda: len(read_collection(data)))
    after_reading = peak_bytes()
    inspect_seconds, _ = timed(lambda: inspect(data))
    size = table.stat().st_size
    return {
        "rows": rows,
        "csv_mib": size / 2**20,
        "reading_seconds": reading_seconds,
        "inspect_seconds": inspect_seconds,
        "inspect_microseconds_a_row": 1e6 * inspect_seconds / rows,
        "reading_memory_over_csv": (after_reading - before) / size,
        "inspect_memory_over_csv": (peak_bytes() - before) / size,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", default="10000,100000")
    parser.add_argument("--text", action="store_true")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with scratch_workspace() as folder:
        warm_up = write_collection(folder / "warm-up", 100, text=arguments.text)
        for rows in map(int, arguments.rows.split(",")):
            table = write_collection(folder / f"rows-{rows}", rows, text=arguments.text)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                report({"data": "synthetic", **pool.submit(measure, table, warm_up).result()}, arguments.json)


if __name__ == "__main__":
    main()
