"""Small JPEGs for showing hits. They are extracted and cached like a feature, so the image is decoded once."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from duoscope.features.base import Feature, Picture

SIDE = 192


class Thumbnails(Feature):
    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        """(n,) objects that are bytes."""
        return np.array([thumbnail(picture.image) for picture in inputs], dtype=object)


def thumbnail(image: Image.Image) -> bytes:
    scale = min(1.0, SIDE / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    file = io.BytesIO()
    small = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.0)
    small.info = {}  # Pillow would copy a JPEG's comment, which may name a patient
    small.save(file, "JPEG", quality=75)
    return file.getvalue()


THUMBNAILS = Thumbnails("thumbnail")
