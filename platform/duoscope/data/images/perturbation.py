"""An image as another device or clinic might have made it."""

import zlib
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from duoscope.data.images.decode import ImageSource, Preprocessing

#: No feature that judges familiarity looks closer than this.
_SIDE = 320


@dataclass(frozen=True)
class Perturbed(Preprocessing):
    """Decodes, then changes framing, sharpness, contrast and noise. An image always gets the same changes."""

    #: Which of an image's many perturbed copies to make.
    draw: int = 0

    def decode(self, source: ImageSource) -> Image.Image:
        image = super().decode(source)
        image.thumbnail((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        random = np.random.default_rng([self.draw, zlib.crc32(image.tobytes())])
        image = _reframed(image, random)
        image = _blurred(image, random)
        image = _with_other_contrast(image, random)
        return _with_noise(image, random)


def _sometimes(random: np.random.Generator, low: float, high: float, otherwise: float = 0) -> float:
    """Half the time a uniform draw, and else the value that changes nothing."""
    return random.uniform(low, high) if random.random() < 0.5 else otherwise


def _reframed(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """A negative margin pads with black."""
    side_margin = int(image.width * _sometimes(random, -0.1, 0.2))
    top_margin = int(image.height * _sometimes(random, -0.3, 0.2))
    return image.crop((side_margin, top_margin, image.width - side_margin, image.height - top_margin))


def _blurred(image: Image.Image, random: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(max(image.size) * _sometimes(random, 0, 0.006)))


def _with_other_contrast(image: Image.Image, random: np.random.Generator) -> Image.Image:
    black = _sometimes(random, 0, 0.25)
    white = _sometimes(random, 0.6, 1.2, otherwise=1)
    gamma = np.exp(_sometimes(random, -0.8, 0.8))
    levels = 255 * (black + (white - black) * np.linspace(0, 1, 256) ** gamma)
    return image.point(levels.clip(0, 255).astype(int).tolist() * 3)


def _with_noise(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Speckle, which grows with brightness, and sensor noise, which does not. Both are grey."""
    # (height, 3 * width): NumPy is slow over a last axis of three.
    values = np.asarray(image, np.float32).reshape(image.height, -1)
    noise = random.standard_normal((image.height, image.width), np.float32).repeat(3, axis=1)
    speckle = values * (_sometimes(random, 0, 0.3) * noise)
    sensor_noise = _sometimes(random, 0, 22) * noise[::-1]  # flipped, it serves as a second draw
    values += speckle + sensor_noise
    return Image.fromarray(values.clip(0, 255).astype(np.uint8).reshape(image.height, -1, 3))
