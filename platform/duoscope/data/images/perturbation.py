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

        def sometimes(low: float, high: float, otherwise: float) -> float:
            return random.uniform(low, high) if random.random() < 0.5 else otherwise

        # A negative margin pads with black.
        across, down = image.width * sometimes(-0.1, 0.2, 0), image.height * sometimes(-0.3, 0.2, 0)
        image = image.crop((int(across), int(down), image.width - int(across), image.height - int(down)))
        image = image.filter(ImageFilter.GaussianBlur(max(image.size) * sometimes(0, 0.006, 0)))
        low, high, gamma = sometimes(0, 0.25, 0), sometimes(0.6, 1.2, 1), np.exp(sometimes(-0.8, 0.8, 0))
        levels = (255 * (low + (high - low) * np.linspace(0, 1, 256) ** gamma)).clip(0, 255).astype(int)
        values = np.asarray(image.point(levels.tolist() * 3), np.float32).reshape(image.height, -1)
        noise = random.standard_normal((image.height, image.width), np.float32).repeat(3, axis=1)
        values += values * (sometimes(0, 0.3, 0) * noise) + sometimes(0, 22, 0) * noise[::-1]
        return Image.fromarray(values.clip(0, 255).astype(np.uint8).reshape(image.height, -1, 3))
