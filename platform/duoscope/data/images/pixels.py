"""What every image format shares: the limits, and the way to 8-bit RGB."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from duoscope.storage.archives import Unreadable


class BadImage(Unreadable):
    """An image that cannot be used. The message is the reason alone; callers say which image it was."""


@dataclass(frozen=True)
class Limits:
    """The most that one file may hold. They are checked on its headers, before the work of decoding."""

    #: Of one frame.
    pixels: int = 80_000_000
    frames: int = 10_000
    #: Of all the frames together.
    total_pixels: int = 4_000_000_000
    file_bytes: int = 2**30

    def check(self, pixels: int, frames: int = 1, total_pixels: int = 0) -> None:
        if pixels > self.pixels:
            raise BadImage(f"it is too large: the limit is {self.pixels:,} pixels")
        if frames > self.frames:
            raise BadImage(f"it has too many frames: the limit is {self.frames:,}")
        if total_pixels > self.total_pixels:
            raise BadImage(f"its frames are too large together: the limit is {self.total_pixels:,} pixels")


LIMITS = Limits()


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def to_rgb(image: Image.Image) -> Image.Image:
    if is_deep(image):
        image = Image.fromarray(to_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale from the fewest bits that hold the values, or for floats from 0-1. Pillow's own conversion would clip."""
    whole = values.dtype.kind != "f"
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    low, high = min(float(values.min()), 0.0), float(values.max())
    if whole and low == 0 and high <= 65535 and not (values % 257).any():
        high = 65535  # an 8-bit picture saved as 16 bits, however dark
    elif low == 0 and not whole and (high <= 1 or (high < 16 and (values % 1).any())):
        high = max(high, 1)  # read as 0-255, fractions a little over 1 would all be black
    elif low == 0:
        high = max(2 ** math.ceil(high).bit_length() - 1, 255)
    return stretch(values, low, high)


def stretch(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.rint((values - low) * (255 / (high - low or 1))).astype(np.uint8)
