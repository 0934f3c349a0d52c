"""An image as another device or clinic might have made it."""

import zlib
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from duoscope.data.images import ImageSource, Preprocessing


@dataclass(frozen=True)
class Perturbed(Preprocessing):
    """Decodes, then changes framing, sharpness, contrast and noise. An image always gets the same changes."""

    #: Which of an image's many perturbed copies to make.
    draw: int = 0

    def decode(self, source: ImageSource) -> Image.Image:
        image = super().decode(source)
        random = np.random.default_rng([self.draw, zlib.crc32(image.tobytes())])

        def sometimes(low: float, high: float, otherwise: float) -> float:
            return random.uniform(low, high) if random.random() < 0.5 else otherwise

        # A negative margin pads with black.
        across, down = image.width * sometimes(-0.1, 0.2, 0), image.height * sometimes(-0.3, 0.2, 0)
        image = image.crop((int(across), int(down), image.width - int(across), image.height - int(down)))
        image = image.filter(ImageFilter.GaussianBlur(max(image.size) * sometimes(0, 0.006, 0)))
        values = (np.asarray(image, np.float32) / 255) ** np.exp(sometimes(-0.8, 0.8, 0))
        low, high = sometimes(0, 0.25, 0), sometimes(0.6, 1.2, 1)
        noise = random.standard_normal((image.height, image.width, 1), np.float32)
        values = low + (high - low) * values * (1 + sometimes(0, 0.4, 0) * noise) + sometimes(0, 0.12, 0) * noise[::-1]
        return Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8))
