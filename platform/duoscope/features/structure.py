"""Whether a picture shows anything at all.

A blank picture lies in the middle of many features' spaces, so its distance from the training images does not give
it away. These measures read the pixels instead.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from duoscope.features.base import Feature, Picture
from duoscope.features.thumbnail import thumbnail

#: A picture is measured on a grid of at most this many pixels a side.
_SIDE = 128
#: A picture whose levels span less than this, of 255, is flat.
_LEAST_SPAN = 16
#: This share of the darkest pixels, and of the brightest, is taken for dust.
_DUST = 0.001
#: A picture whose pixels correlate less than this with those nearby, beyond chance, is noise.
_LEAST_CORRELATION = 0.05
#: How far "nearby" is. JPEG compression makes direct neighbours correlate even in noise.
_LAG = 2
#: A model's floor is at most this share of what its plainest class's images have.
_MARGIN = 1 / 3


class Structure(Feature):
    """A picture's contrast and coherence, each scaled so that a blank has less than 1. Real images have several.

    It is extracted and cached like a feature, so that an image is decoded once.
    """

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        """(n, 2)"""
        rows = np.array([_measure(picture.image) for picture in inputs], np.float32)
        # A faint shape in heavy noise shows once the picture is smaller, and a pipeline's floor comes from thumbnails.
        for row in np.flatnonzero((rows < 1).any(axis=1)).tolist():
            rows[row] = structure_of_thumbnails([thumbnail(inputs[row].image)])[0]
        return rows


STRUCTURE = Structure("picture structure")


def structure_of_thumbnails(jpegs: Sequence[bytes | None]) -> np.ndarray:
    """(n, 2) as `Structure` gives, and NaN for an item that has no image."""
    rows = np.full((len(jpegs), 2), np.nan, np.float32)
    for row, jpeg in enumerate(jpegs):
        if jpeg:
            rows[row] = _measure(Image.open(io.BytesIO(jpeg), formats=["JPEG"]))
    return rows


@dataclass(frozen=True)
class StructureFloor:
    """The least contrast and coherence of a picture that a model reads. They are lower if it was trained on less."""

    contrast: float = 1.0
    coherence: float = 1.0

    @classmethod
    def fit(cls, structure: np.ndarray, targets: np.ndarray) -> Self:
        """From the `structure` (n, 2) of some training images, which may be NaN, and their classes (n,)."""
        known = ~np.isnan(structure).any(axis=1)
        if not known.any():
            return cls()
        quartiles = [np.quantile(structure[known & (targets == one)], 0.25, axis=0) for one in set(targets[known])]
        contrast, coherence = np.min(quartiles, axis=0).tolist()
        # The coherence of noise is anywhere from 0 to 1 by chance, so a class of noise leaves no floor at all.
        return cls(min(1.0, _MARGIN * contrast), min(1.0, _MARGIN * coherence) if coherence > 1.5 else 0.0)

    def is_blank(self, structure: np.ndarray) -> np.ndarray:
        """(n,) True for a flat picture or pure noise. A row of NaN is neither."""
        return (structure[:, 0] < self.contrast) | (structure[:, 1] < self.coherence)


def _measure(image: Image.Image) -> tuple[float, float]:
    grid = image.resize((min(image.width, _SIDE), min(image.height, _SIDE)), Image.Resampling.NEAREST)
    return _span(grid) / _LEAST_SPAN, _coherence(grid)


def _span(grid: Image.Image) -> int:
    """The widest range of levels in a channel."""
    shares_below = np.reshape(grid.histogram(), (-1, 256)).cumsum(axis=1) / (grid.width * grid.height)
    return int(((shares_below > _DUST) & (shares_below < 1 - _DUST)).sum(axis=1).max())


def _coherence(grid: Image.Image) -> float:
    """The correlation of nearby pixels, across or down, in units of the most that noise reaches."""
    grey = np.asarray(grid.convert("L"), np.float32)
    grey = grey - grey.mean()
    across = (grey[:, _LAG:] * grey[:, :-_LAG]).sum()
    down = (grey[_LAG:] * grey[:-_LAG]).sum()
    correlation = max(abs(across), abs(down)) / max(np.square(grey).sum(), 1e-6)
    by_chance = 4 / np.sqrt(grey.size)
    return float(correlation / (_LEAST_CORRELATION + by_chance))
