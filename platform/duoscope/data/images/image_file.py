"""The content of an image file, opened: one picture, or the frames of a volume."""

import hashlib
import struct
import threading
import tokenize
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from duoscope.data.images.formats import arrays
from duoscope.data.images.formats.base import Reader
from duoscope.data.images.formats.pillow import PillowReader
from duoscope.data.images.formats.signatures import GZIP, is_dicom, nifti_version
from duoscope.data.images.limits import LIMITS, BadImage, Limits
from duoscope.data.images.pixels import DeepPixels, Range
from duoscope.data.images.scale import Extent, guessed_range, measure_extent

#: How many frames of a volume are measured to guess its range.
_MEASURED_FRAMES = 16
#: What Pillow, NumPy and imagecodecs raise for a damaged file.
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, LookupError, TypeError, RuntimeError)

#: Its `file` is a weak reference to the volume that this thread last read a frame of.
_last_volume = threading.local()


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@contextmanager
def decoding() -> Iterator[None]:
    """Turn whatever a library makes of a bad file into a reason."""
    try:
        yield
    except BadImage:
        raise
    except Image.DecompressionBombError:
        raise BadImage(f"it is too large: the limit is {LIMITS.pixels:,} pixels") from None
    except (*_DAMAGE, struct.error, tokenize.TokenError) as error:
        raise BadImage(f"it is corrupt ({error})") from None


def _open_reader(content: bytes, limits: Limits) -> Reader:
    """The format is told by the content, never by a name."""
    if is_dicom(content):
        from duoscope.data.images.formats.dicom import DicomReader

        return DicomReader(content, limits)
    if content.startswith(arrays.MAGIC):
        return arrays.ArrayReader(content, limits)
    version = nifti_version(content)
    if version:
        from duoscope.data.images.formats.nifti import NiftiReader

        return NiftiReader(content, limits, version=version, gzipped=content.startswith(GZIP))
    return PillowReader(content, limits)


class ImageFile:
    """Opening reads headers and checks the limits; frames are decoded one at a time, by any thread."""

    def __init__(self, content: bytes, limits: Limits = LIMITS) -> None:
        self.content = content
        self._lock = threading.Lock()
        with decoding():
            self._reader = _open_reader(content, limits)
        self.format = self._reader.format
        self.sizes = self._reader.sizes
        self.frames = len(self.sizes)
        self.dicom_header = self._reader.header
        self._guessed_range: Range | None = None

    @cached_property
    def digest(self) -> str:
        return content_digest(self.content)

    def read(self, index: int, *, legacy: bool = False) -> Image.Image | DeepPixels:
        with self._reading():
            return self._reader.read(index, legacy=legacy)

    def is_deep(self, index: int) -> bool:
        with self._lock:
            return self._reader.is_deep(index)

    def check(self, index: int) -> bool:
        """Raise unless the frame is whole, at the least cost. Returns whether it is blank."""
        with self._reading():
            return self._reader.check(index)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """However many files are held open, each thread keeps the decoded pixels of one volume at most."""
        if self.frames > 1:
            self._release_last_volume()
        with self._lock, decoding():
            yield
            if self.frames == 1:
                self._reader.release()

    def _release_last_volume(self) -> None:
        last = _last_volume.file() if hasattr(_last_volume, "file") else None
        if last is not None and last is not self:
            with last._lock:
                last._reader.release()
        _last_volume.file = weakref.ref(self)

    def own_range(self, frame: DeepPixels) -> Range:
        """The range for one of its frames where no collection gives one. It is the same for all its frames."""
        if frame.usual_range:
            return frame.usual_range
        if self._guessed_range is None:
            self._guessed_range = guessed_range(self._measure(frame))
        return self._guessed_range

    def _measure(self, decoded: DeepPixels) -> list[Extent]:
        spread = np.unique(np.linspace(0, self.frames - 1, _MEASURED_FRAMES).round().astype(int)).tolist()
        frames = [decoded] if self.frames == 1 else map(self.read, spread)
        extents = (measure_extent(frame) for frame in frames if isinstance(frame, DeepPixels))
        return [extent for extent in extents if extent]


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
        if self.file.frames == 1:
            return self.file.digest
        return content_digest(f"{self.file.digest} {self.index}".encode())
