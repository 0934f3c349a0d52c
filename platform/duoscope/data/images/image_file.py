"""The content of an image file, opened: one picture, or the frames of a volume."""

import hashlib
import io
import itertools
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, UnidentifiedImageError

from duoscope.data.images.pixels import LIMITS, BadImage, Limits, is_deep, to_eight_bits

FORMATS = ("JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP")
#: How many bytes `is_dicom` looks at.
DICOM_START = 132
_SUBFILE_TYPE, _PHOTOMETRIC = 254, 262


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def is_dicom(content: bytes) -> bool:
    return content[DICOM_START - 4 : DICOM_START] == b"DICM"


@contextmanager
def decoding() -> Iterator[None]:
    """Turn whatever Pillow makes of a bad file into a reason."""
    try:
        yield
    except BadImage:
        raise
    except Image.DecompressionBombError:
        raise BadImage(f"it is too large: the limit is {LIMITS.pixels:,} pixels") from None
    except (OSError, SyntaxError, ValueError, EOFError, LookupError, TypeError, struct.error) as error:
        raise BadImage(f"it is corrupt ({error})") from None


class ImageFile:
    """Opening reads headers and checks the limits; frames are decoded one at a time, by any thread."""

    def __init__(self, content: bytes, limits: Limits = LIMITS) -> None:
        self.content, self._lock = content, threading.Lock()
        self._dicom, self.patient = None, None
        if is_dicom(content):
            from duoscope.data.images.dicom import Dicom

            self._dicom = Dicom(content, limits)
            self.format, self.frames, self.patient = "DICOM", self._dicom.frames, self._dicom.patient
            self.sizes = [self._dicom.size] * self.frames
            return
        with decoding():
            self._image = _open(content)
            pages = _pages(self._image, limits)
        self._pages, self.sizes = list(pages), list(pages.values())
        self.format, self.frames = str(self._image.format), len(self._pages)

    @cached_property
    def digest(self) -> str:
        return content_digest(self.content)

    def picture(self, index: int) -> Image.Image:
        """A frame that the caller may change. A lone picture is not loaded yet, so a JPEG can still be drafted."""
        with self._lock:
            if self._dicom:
                return self._dicom.frame(index)
            image = self._image
            if image.tell() != self._pages[index]:
                image.seek(self._pages[index])
            # Pillow turns white-is-zero round for 8 bits and fewer only.
            if is_deep(image) and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0:
                return Image.fromarray(255 - to_eight_bits(np.asarray(image)))
            return image.copy() if self.frames > 1 else image


@dataclass(frozen=True)
class Frame:
    """One picture of an opened file, counted from 0."""

    file: ImageFile
    index: int = 0

    @property
    def pixels(self) -> int:
        """Width times height, from the file's header alone."""
        width, height = self.file.sizes[self.index]
        return width * height

    @property
    def digest(self) -> str:
        return content_digest(f"{self.file.digest} {self.index}".encode()) if self.file.frames > 1 else self.file.digest


def _open(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        if content.startswith((b"II*\0", b"MM\0*")):
            raise BadImage(
                "it is corrupt, or a kind of TIFF that is not read, such as 64-bit or colour floats; "
                "save it with 8 or 16 bits, or as grey 32-bit floats"
            ) from None
        raise BadImage(f"it is corrupt, or not one of {', '.join(FORMATS)}, DICOM") from None


def _pages(image: Image.Image, limits: Limits) -> dict[int, tuple[int, int]]:
    """Where the file's frames are among Pillow's."""
    limits.check(pixels := image.width * image.height)
    # An MPO is a camera's JPEG with a preview attached; its first frame is the picture.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return {0: image.size}
    if image.format not in ("TIFF", "GIF"):
        count = getattr(image, "n_frames", 1)
        limits.check(pixels, count, count * pixels)
        return dict.fromkeys(range(int(bool(image.info.get("default_image"))), count), image.size)
    # These state no count, and their frames differ in size: walk them, and stop at the limit.
    pages, total, first = {}, 0, {0: image.size}
    for page in itertools.count():
        try:
            image.seek(page)
        except EOFError:
            break
        total += image.width * image.height
        limits.check(image.width * image.height, page + 1, total)
        if not getattr(image, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & 0b101:  # neither a preview nor a mask
            pages[page] = image.size
    return pages or first
