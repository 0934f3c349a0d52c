"""The one path from an image file to pixels, for training, indexing and serving alike.

A collection's `image` is a locator, which any process can read by itself: a location (see `storage.files`), then
`#row=7,column=image` for bytes in a Parquet file or `#row=7,array=train_images` for a row of a `.npz` file, then
`#frame=3` for a frame of a volume. Rows and frames count from 1.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from PIL import Image, ImageOps

from duoscope.data.images import legacy, npz_rows
from duoscope.data.images.formats import arrays
from duoscope.data.images.image_file import Frame, ImageFile, content_digest, decoding
from duoscope.data.images.limits import LIMITS, BadImage, Limits
from duoscope.data.images.pixels import DeepPixels, Range, Size, to_rgb
from duoscope.data.images.scale import guessed_range, measure_extent
from duoscope.data.tables import parquet
from duoscope.host.lru import SharedLru
from duoscope.host.threads import map_threads
from duoscope.storage import files

__all__ = ["BadImage", "ImageSource", "Limits", "Preprocessing", "content_digest"]

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".gif", ".bmp", ".webp", ".dcm", ".dicom", ".nii"})

ImageSource = str | Path | bytes | Image.Image | np.ndarray | Frame
Result = TypeVar("Result")

_GZIPPED_NIFTI = ".nii.gz"
_FRAME = re.compile(r"#frame=(\d{1,9})$")
_volumes: SharedLru[ImageFile] = SharedLru(2)


@dataclass(frozen=True)
class Preprocessing:
    """How a file becomes 8-bit RGB. It is saved with a model, and is part of every cache key."""

    #: Raise this when some file decodes differently, and keep the old way for the models that were stored with it.
    version: int = 3
    max_side: int = 1024
    #: The values that are black and white, for deep frames of integers and of floats. See `fit_preprocessing`.
    integer_range: Range | None = None
    float_range: Range | None = None

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], stored_format: int) -> Self:
        """The reverse of `settings`, for a model in `stored_format`."""
        values = {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
        stored = cls(**values)  # type: ignore[arg-type]
        if stored.version == 1 and stored_format == 2:  # release 0.2.0 decoded as version 2, and still wrote 1
            return replace(stored, version=2)
        return stored

    def settings(self) -> dict[str, Any]:
        """For a model's file and for cache keys."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def decode(self, source: ImageSource) -> Image.Image:
        """The image upright, on white where it is transparent, and no longer than `max_side`."""
        with decoding():
            if isinstance(source, Image.Image):
                image = self._copy_in_eight_bits(source)
            else:
                image = self.in_eight_bits(open_frame(source))
            image.draft(None, self._fitted(image.size))  # a large JPEG decodes straight to a fraction
            ImageOps.exif_transpose(image, in_place=True)
            image = to_rgb(image)
            size = self._fitted(image.size)
            return image if size == image.size else image.resize(size, Image.Resampling.BILINEAR)

    def decode_checked(self, locator: str, digest: str) -> Image.Image:
        """Decode a collection's image, which must still be the one that `survey` saw."""
        with files.naming(locator):
            frame = open_frame(locator)
            if frame.digest != digest:
                raise BadImage("it changed while the job was running; run the job again")
            return self.decode(frame)

    def in_eight_bits(self, frame: Frame) -> Image.Image:
        """The frame at its own size and in its own colour mode, with any deep values scaled to greys."""
        picture = frame.file.read(frame.index, legacy=self._is_legacy)
        if isinstance(picture, DeepPixels):
            return self._scaled(picture, frame.file.own_range)
        return picture

    @property
    def _is_legacy(self) -> bool:
        return self.version < legacy.FIRST_SHARED_SCALE

    def _copy_in_eight_bits(self, image: Image.Image) -> Image.Image:
        LIMITS.check(image.width * image.height)
        image = image.copy()
        if not image.mode.startswith(("I", "F")):
            return image
        ImageOps.exif_transpose(image, in_place=True)
        return self._scaled(DeepPixels(np.asarray(image)), _range_of_lone_frame)

    def _scaled(self, deep: DeepPixels, own_range: Callable[[DeepPixels], Range]) -> Image.Image:
        if self._is_legacy:
            return legacy.to_image(deep, self.version)
        fitted = self.float_range if deep.is_float else self.integer_range
        if fitted:
            return deep.to_image(fitted)
        own = own_range(deep)
        # To a model of integers, floats are the same values in another type, unless they are plainly of 0-1.
        if deep.is_float and self.integer_range and own[1] > 1:
            return deep.to_image(self.integer_range)
        return deep.to_image(own)

    def _fitted(self, size: Size) -> Size:
        scale = min(1.0, self.max_side / max(size))
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _range_of_lone_frame(frame: DeepPixels) -> Range:
    extent = measure_extent(frame)
    return guessed_range([extent] if extent else [])


def has_image_suffix(name: str) -> bool:
    return files.suffix(name) in SUFFIXES or name.lower().endswith(_GZIPPED_NIFTI)


def without_image_suffix(name: str) -> str:
    if name.lower().endswith(_GZIPPED_NIFTI):
        return name[: -len(_GZIPPED_NIFTI)]
    suffix = files.suffix(name)
    return name[: -len(suffix)] if suffix in SUFFIXES else name


def frame_name(name: str, index: int) -> str:
    """The locator or id of a frame, from its volume's."""
    return f"{name}#frame={index + 1}"


def split_frame(name: str) -> tuple[str, int | None]:
    """The reverse of `frame_name`. The index is None if `name` is not a frame's."""
    match = _FRAME.search(name)
    return (name[: match.start()], int(match[1]) - 1) if match else (name, None)


def _open_file(locator: str, limits: Limits) -> ImageFile:
    try:
        content = (
            npz_rows.read_row(locator, limits.file_bytes)
            or parquet.read_cell(locator, limits.file_bytes)
            or files.read_bytes(locator, limits.file_bytes)
        )
    except files.Unreadable as error:
        raise BadImage(str(error)) from None
    return ImageFile(content, limits)


def open_frames(source: str | Path | bytes | np.ndarray, limits: Limits = LIMITS) -> list[Frame]:
    """Every frame of a file, or the one that a locator names. Bytes are always content, never a path."""
    if isinstance(source, np.ndarray):
        source = arrays.to_content(source)
    if isinstance(source, bytes):
        return _all_frames(ImageFile(source, limits))
    locator, index = split_frame(files.absolute(source))
    if index is None:
        return _all_frames(_open_file(locator, limits))
    # A volume stays open, so that reading all its frames reads the file once.
    version = files.version(parquet.file_of(npz_rows.file_of(locator)))
    file = _volumes.get((locator, version, limits), lambda: _open_file(locator, limits))
    if not 0 <= index < file.frames:
        raise BadImage(f"its frames are numbered from 1 to {file.frames}")
    return [Frame(file, index)]


def _all_frames(file: ImageFile) -> list[Frame]:
    return [Frame(file, index) for index in range(file.frames)]


def open_frame(source: str | Path | bytes | np.ndarray | Frame) -> Frame:
    frames = [source] if isinstance(source, Frame) else open_frames(source)
    if len(frames) > 1:
        raise BadImage(f"it has {len(frames):,} frames and one is wanted here; name it as in FILE#frame=1")
    return frames[0]


def decoded_pixels(source: ImageSource, limits: Limits = LIMITS) -> int:
    """How many pixels decoding `source` makes, over all its frames. Only headers are read."""
    if isinstance(source, Image.Image):
        return source.width * source.height
    frames = [source] if isinstance(source, Frame) else open_frames(source, limits)
    return sum(frame.pixels for frame in frames)


def check_frame(frame: Frame) -> bool:
    """Raise unless the picture is whole, at the least cost. Returns whether it is blank."""
    return frame.file.check(frame.index)


def map_images(decode: Callable[[int], Result], sources: Sequence[ImageSource | None]) -> list[Result]:
    """`decode` of each place in `sources`. A volume's frames go in turn: some formats can only be read forwards."""
    places = range(len(sources))
    if all(map(_is_whole_file, sources)):
        return map_threads(decode, places)
    return [decode(place) for place in places]


def _is_whole_file(source: ImageSource | None) -> bool:
    if isinstance(source, str | Path):
        return split_frame(str(source))[1] is None
    return source is None or isinstance(source, bytes)
