"""NumPy arrays, in the `.npy` format. Nothing is ever unpickled."""

import io
import math
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy
from PIL import Image

from duoscope.data.images.formats.base import Reader
from duoscope.data.images.limits import BadImage, Limits
from duoscope.data.images.pixels import DeepPixels, from_array

MAGIC = npy.MAGIC_PREFIX


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype

    @property
    def size_in_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(file: IO[bytes]) -> ArrayHeader:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return ArrayHeader(*read(file))


def to_content(array: np.ndarray) -> bytes:
    """The array as a file's content, which is how it then goes wherever an image does."""
    _check_type(array.dtype)
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(array), allow_pickle=False)
    return file.getvalue()


class ArrayReader(Reader):
    """An array is (height, width) or (frames, height, width), with or without a last axis of 1, 3 or 4 channels."""

    format = "NumPy"

    def __init__(self, content: bytes, limits: Limits) -> None:
        file = io.BytesIO(content)
        header = read_header(file)
        _check_type(header.dtype)
        frames, height, width, channels = _frames_shape(header.shape)
        limits.check(height * width, frames, frames * height * width)
        values = np.frombuffer(content, header.dtype, math.prod(header.shape), file.tell())
        values = values.reshape(header.shape, order="F" if header.fortran_order else "C")
        self._frames = values.reshape(frames, height, width, channels)
        self.sizes = [(width, height)] * frames

    def is_deep(self, index: int) -> bool:
        return self._frames.dtype not in (np.uint8, bool)

    def read(self, index: int, *, legacy: bool = False) -> Image.Image | DeepPixels:
        values = self._frames[index]
        if values.shape[-1] == 1:
            return from_array(values[..., 0])
        return from_array(values[..., :3] if self.is_deep(index) else values)


def _check_type(dtype: np.dtype) -> None:
    if dtype.kind not in "buif":
        raise BadImage(f"it is an array of {dtype.name}, and an image is an array of real numbers")


def _frames_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """(frames, height, width, channels)"""
    has_channels = len(shape) > 2 and shape[-1] in (1, 3, 4)
    full = shape if has_channels else (*shape, 1)
    if len(full) == 3:
        full = (1, *full)
    if len(full) != 4 or min(full) < 1:
        raise BadImage(
            f"it is an array of shape {shape}; an image is (height, width) or (height, width, 3), "
            "and a volume has its frames before those"
        )
    return full
