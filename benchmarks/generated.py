"""Synthetic collections at the extremes, for timing. No setting was chosen on them, and their scores mean nothing."""

import csv
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from duoscope.data.images.phantoms import FINDINGS, draw_phantom

_KINDS = ("CT", "XR", "US", "MC")


@dataclass(frozen=True)
class Shape:
    items: int
    size: tuple[int, int]
    classes: tuple[str, ...]
    #: Of each caption.
    words: int
    mode: str = "RGB"


def numbered(count: int) -> tuple[str, ...]:
    return tuple(f"class-{number}" for number in range(count))


def write_collection(folder: Path, shape: Shape, first: int = 0) -> Path:
    """Returns the manifest. Collections that begin at another `first` share no item."""
    folder.mkdir(parents=True)
    with ProcessPoolExecutor() as pool, (manifest := folder / "items.csv").open("w", newline="") as file:
        numbers = range(first, first + shape.items)
        rows = pool.map(partial(_write_item, folder, shape), numbers, chunksize=shape.items // 64 + 1)
        csv.writer(file).writerows([["image", "caption", "label", "group"], *rows])
    return manifest


@cache
def _phantom(number: int) -> Image.Image:
    return draw_phantom(_KINDS[number % 4], FINDINGS[number % 3], np.random.default_rng(number))


def _write_item(folder: Path, shape: Shape, number: int) -> list[str]:
    """A random window of one of 200 phantoms, with a caption of random words that lean towards its class."""
    random, label, source = np.random.default_rng(number), number % len(shape.classes), _phantom(number % 200)
    left, top = random.random(2) * source.width / 2
    image = source.resize(shape.size, box=(left, top, left + source.width / 2, top + source.height / 2))
    image.convert(shape.mode).save(folder / f"{number}.jpg", comment=str(number))  # keeps two alike windows apart
    words = random.zipf(1.3, shape.words) % 5000 + 7 * label * (random.random(shape.words) < 0.15)
    return [f"{number}.jpg", " ".join(f"w{word}" for word in words), shape.classes[label], f"case-{number // 4}"]
