"""From a decoded image to the 8-bit scan that a network is given."""

import numpy as np
from PIL import Image

#: The darkest grey that counts as white.
WHITE = 245


def resize_scan(image: Image.Image, height: int, width: int, colour: bool, clear_borders: bool) -> np.ndarray:
    """Return the image as (channels, height, width) uint8."""
    if not colour:
        image = image.convert("L")
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.array(resized).reshape(height, width, -1).transpose(2, 0, 1)
    if clear_borders:
        # Registration leaves white wedges at an OCT scan's border, more in some classes than in others.
        pixels[:, _white_at_border(pixels)] = 0
    return pixels


def border_of(plane: np.ndarray) -> np.ndarray:
    """The values on the four edges of `plane` (h, w), in one row."""
    return np.concatenate([plane[0], plane[-1], plane[1:-1, 0], plane[1:-1, -1]])


def _white_at_border(pixels: np.ndarray) -> np.ndarray:
    """(h, w) the white regions that touch the border, with the seam that resizing blurred around them."""
    white = pixels.min(axis=0) >= WHITE
    if not border_of(white).any():
        return np.zeros_like(white)
    from scipy import ndimage

    regions, count = ndimage.label(white)
    touches_border = np.zeros(count + 1, bool)
    touches_border[border_of(regions)] = True
    touches_border[0] = False  # the label of all that is not white
    return ndimage.maximum_filter(touches_border[regions], 5)
