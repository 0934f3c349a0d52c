"""The one path from an image file to pixels, for training, indexing and serving alike."""

import hashlib
import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from duoscope.errors import DuoscopeError

FORMATS = ("JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP")
SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".gif", ".bmp", ".webp"})
MAX_PIXELS = 80_000_000
MAX_BYTES = 512 * 2**20

ImageSource = str | Path | bytes | Image.Image


class BadImage(DuoscopeError):
    """An image that cannot be used. The message is the reason alone; callers say which image it was."""


@dataclass(frozen=True)
class Preprocessing:
    """How a file becomes 8-bit RGB. It is saved with a model, and is part of every cache key."""

    version: int = 1
    max_side: int = 1024

    def decode(self, source: ImageSource) -> Image.Image:
        """The image upright, on white where it is transparent, and no longer than `max_side`."""
        with _opened(source) as image:
            image.draft(None, self._fitted(image.size))  # a large JPEG decodes straight to a fraction
            ImageOps.exif_transpose(image, in_place=True)
            image = _to_rgb(image)
            size = self._fitted(image.size)
            return image if size == image.size else image.resize(size, Image.Resampling.BILINEAR)

    def decode_checked(self, path: str, digest: str) -> Image.Image:
        """Decode a collection's image, which must still be the one that `check_image` saw."""
        try:
            content = read_image_file(path)
            if content_digest(content) != digest:
                raise BadImage("it changed while the job was running; run the job again")
            return self.decode(content)
        except BadImage as error:
            raise DuoscopeError(f"{path}: {error}.") from None

    def _fitted(self, size: tuple[int, int]) -> tuple[int, int]:
        scale = min(1.0, self.max_side / max(size))
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def read_image_file(path: str | Path) -> bytes:
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            raise BadImage("it is not a file")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise BadImage(f"its {size / 2**20:,.0f} MiB are over the limit of {MAX_BYTES // 2**20} MiB")
        return path.read_bytes()
    except FileNotFoundError:
        raise BadImage("the file is missing") from None
    except OSError as error:
        raise BadImage(f"the file cannot be read ({error.strerror})") from None


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def check_image(path: str | Path) -> str:
    """The digest of the file's content, after the cheapest read that shows whether it is whole."""
    content = read_image_file(path)
    with _opened(content) as image:
        if image.format == "PNG":
            image.verify()
        else:
            image.draft("L", (1, 1))
            image.load()
    return content_digest(content)


@contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    try:
        if isinstance(source, Image.Image):
            image = source.copy()
        else:
            content = source if isinstance(source, bytes) else read_image_file(source)
            image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        # An MPO is a camera's JPEG with a preview attached; its first frame is the picture.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise BadImage("it has several frames; save each frame as its own file")
        yield image
    except BadImage:
        raise
    except Image.DecompressionBombError:
        raise BadImage(f"it is too large: the limit is {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise BadImage(f"it is corrupt, or not one of {', '.join(FORMATS)}") from None
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, struct.error) as error:
        raise BadImage(f"it is corrupt ({error})") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale from the fewest bits that hold the values, or for floats from 0-1. Pillow's own conversion would clip."""
    whole = values.dtype.kind != "f"
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    low, high = min(float(values.min()), 0.0), float(values.max())
    if whole and low == 0 and high <= 65535 and not (values % 257).any():
        high = 65535  # an 8-bit picture saved as 16 bits, however dark
    elif low == 0:
        high = 1 if high <= 1 and not whole else max(2 ** math.ceil(high).bit_length() - 1, 255)
    return np.rint((values - low) * (255 / (high - low or 1))).astype(np.uint8)
