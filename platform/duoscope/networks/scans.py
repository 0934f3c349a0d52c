"""From a decoded image to a network's input."""

import numpy as np
from PIL import Image

_WHITE = 245


def resize_scan(image: Image.Image, height: int, width: int, colour: bool, clear_borders: bool) -> np.ndarray:
    """(channels, height, width) uint8."""
    resized = (image if colour else image.convert("L")).resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.array(resized).reshape(height, width, -1).transpose(2, 0, 1)
    if clear_borders:
        # Registration leaves white wedges at an OCT scan's border, more in some classes than in others.
        white = pixels.min(axis=0) >= _WHITE
        if white[[0, -1]].any() or white[:, [0, -1]].any():
            from scipy import ndimage

            regions, count = ndimage.label(white)
            touching = np.zeros(count + 1, bool)
            touching[regions[[0, -1]]] = touching[regions[:, [0, -1]]] = True
            touching[0] = False
            pixels[:, ndimage.maximum_filter(touching[regions], 5)] = 0  # with the seam that resizing blurred
    return pixels


def is_coloured(image: Image.Image) -> bool:
    """More than a stray coloured mark or JPEG's rounding."""
    return bool((np.ptp(np.asarray(image.resize((64, 64))), axis=2) > 12).mean() > 0.02)


def is_dark(image: Image.Image) -> bool:
    return bool(np.median(np.asarray(image.convert("L").resize((64, 64)))) < 90)
