"""Synthetic grey scans, each class with one kind of mark, and a network small enough to learn them in a moment."""

import numpy as np
from PIL import Image

SIDE = 48
TINY = {"model": "pixel", "network.height": 24, "network.width": 24, "network.hidden": 32}


def tissue(random, side=SIDE, level=50):
    """(side, side, 3) a dark, mottled, grey ground."""
    coarse = Image.fromarray(random.normal(level, 10, (6, 6)).astype(np.float32))
    grey = np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC)) + random.normal(0, 4, (side, side))
    return np.repeat(grey.clip(0, 240).astype(np.uint8)[..., None], 3, axis=2)


def marked(top, left, size, colour, side=SIDE):
    """A function that draws tissue with a square of this colour."""

    def draw(random):
        pixels = tissue(random, side)
        row = top + random.integers(2)
        pixels[row : row + size, left : left + size] = colour
        return pixels

    return draw


def write_classes(folder, classes, count=30, seed=0):
    """Write class folders. `classes` has a function that draws each class, and `count` may differ by class."""
    random = np.random.default_rng(seed)
    for label, draw in classes.items():
        (folder / label).mkdir(parents=True)
        for number in range(count[label] if isinstance(count, dict) else count):
            Image.fromarray(draw(random)).save(folder / label / f"{label}{seed}x{number}.png", compress_level=1)
    return folder


def share_called(model, draw, label, count=20):
    """The share of fresh images from `draw` to which the model gives `label`."""
    random = np.random.default_rng(99)
    answers = model.classify([Image.fromarray(draw(random)) for _ in range(count)])
    return np.mean([answer["label"] == label for answer in answers])
