"""How preprocessing versions 1 and 2 scaled deep values: each frame by its own.

Models stored with those versions were fitted on these greys, so this arithmetic must never change.
"""

import math

import numpy as np
from PIL import Image

from duoscope.data.images.pixels import DeepPixels

#: From this version on, one stored value gives one grey.
FIRST_SHARED_SCALE = 3


def to_image(deep: DeepPixels, version: int) -> Image.Image:
    greys = scale_by_fewest_bits(deep.values, version)
    if deep.inverted and version > 1:  # version 1 overlooked that a deep TIFF may have white as zero
        greys = 255 - greys
    return Image.fromarray(greys)


def scale_by_fewest_bits(values: np.ndarray, version: int = 2) -> np.ndarray:
    """8-bit greys, from the fewest bits that hold the values, or for floats from 0-1."""
    whole = values.dtype.kind != "f"
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    low = min(float(values.min()), 0.0)
    high = float(values.max())
    if low < 0:
        return stretch(values, low, high)
    if whole and high <= 65535 and not (values % 257).any():  # an 8-bit picture saved as 16 bits
        return stretch(values, 0, 65535)
    if not whole and high <= 1:
        return stretch(values, 0, 1)
    if not whole and high < 16 and version > 1 and (values % 1).any():
        return stretch(values, 0, high)
    return stretch(values, 0, max(2 ** math.ceil(high).bit_length() - 1, 255))


def stretch(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """8-bit greys of values that lie between `low` and `high`."""
    return np.rint((values - float(low)) * (255 / (high - low or 1))).astype(np.uint8)
