"""The one path from an image file to pixels, for training, indexing and serving alike.

A collection's `image` is a locator, which any process can read by itself: a location (see `files`), then
`#row=7,column=image` for bytes in a Parquet file, then `#frame=3` for a frame of a volume. Both count from 1.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from PIL import Image, ImageOps

from duoscope.data.images.image_file import Frame, ImageFile, content_digest, decoding
from duoscope.data.images.pixels import LIMITS, BadImage, Limits, to_rgb
from duoscope.data.tables import parquet
from duoscope.host.lru import SharedLru
from duoscope.host.threads import map_threads
from duoscope.storage import files

__all__ = ["BadImage", "ImageSource", "Limits", "Preprocessing", "content_digest"]

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".gif", ".bmp", ".webp", ".dcm", ".dicom"})

ImageSource = str | Path | bytes | Image.Image | Frame
Result = TypeVar("Result")

_FRAME = re.compile(r"#frame=(\d{1,9})$")
_volumes: SharedLru[ImageFile] = SharedLru(2)


@dataclass(frozen=True)
class Preprocessing:
    """How a file becomes 8-bit RGB. It is saved with a model, and is part of every cache key."""

    #: Raise this when some file decodes differently, so that no new model takes features of the old pixels.
    version: int = 2
    max_side: int = 1024

    def decode(self, source: ImageSource) -> Image.Image:
        """The image upright, on white where it is transparent, and no longer than `max_side`."""
        frame = source if isinstance(source, Image.Image) else open_frame(source)
        with decoding():
            if isinstance(frame, Frame):
                image = frame.file.picture(frame.index)
            else:
                LIMITS.check(frame.width * frame.height)
                image = frame.copy()
            image.draft(None, self._fitted(image.size))  # a large JPEG decodes straight to a fraction
            ImageOps.exif_transpose(image, in_place=True)
            image = to_rgb(image)
            size = self._fitted(image.size)
            return image if size == image.size else image.resize(size, Image.Resampling.BILINEAR)

    def decode_checked(self, locator: str, digest: str) -> Image.Image:
        """Decode a collection's image, which must still be the one that `survey` saw."""
        with files.naming(locator):
            if (frame := open_frame(locator)).digest != digest:
                raise BadImage("it changed while the job was running; run the job again")
            return self.decode(frame)

    def _fitted(self, size: tuple[int, int]) -> tuple[int, int]:
        scale = min(1.0, self.max_side / max(size))
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def frame_name(name: str, index: int) -> str:
    """The locator or id of a frame, from its volume's."""
    return f"{name}#frame={index + 1}"


def split_frame(name: str) -> tuple[str, int | None]:
    """The reverse of `frame_name`. The index is None if `name` is not a frame's."""
    match = _FRAME.search(name)
    return (name[: match.start()], int(match[1]) - 1) if match else (name, None)


def _read(locator: str, limits: Limits) -> bytes:
    try:
        return parquet.read_cell(locator, limits.file_bytes) or files.read_bytes(locator, limits.file_bytes)
    except files.Unreadable as error:
        raise BadImage(str(error)) from None


def open_frames(source: str | Path | bytes, limits: Limits = LIMITS) -> list[Frame]:
    """Every frame of a file, or the one that a locator names. Bytes are always content, never a path."""
    index = None
    if isinstance(source, bytes):
        file = ImageFile(source, limits)
    else:
        locator, index = split_frame(files.absolute(source))
        if index is None:
            file = ImageFile(_read(locator, limits), limits)
        else:
            key = locator, files.version(parquet.file_of(locator)), limits
            file = _volumes.get(key, lambda: ImageFile(_read(locator, limits), limits))
    if index is None:
        return [Frame(file, index) for index in range(file.frames)]
    if file.frames == 1 == index + 1:  # decoding uses up a lone picture, so it cannot be shared
        return [Frame(ImageFile(file.content, limits))]
    if not 0 <= index < file.frames:
        raise BadImage(f"its frames are numbered from 1 to {file.frames}")
    return [Frame(file, index)]


def open_frame(source: str | Path | bytes | Frame) -> Frame:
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


def check_frame(frame: Frame) -> None:
    """The cheapest read that shows whether the picture is whole."""
    with decoding():
        image = frame.file.picture(frame.index)
        if image.format == "PNG":
            image.verify()
        else:
            image.draft("L", (1, 1))
            image.load()


def map_images(decode: Callable[[int], Result], sources: Sequence[ImageSource | None]) -> list[Result]:
    """`decode` of each place in `sources`. A volume's frames go in turn: some formats can only be read forwards."""
    files = (source is None or isinstance(source, bytes) or _is_whole_file(source) for source in sources)
    return map_threads(decode, range(len(sources))) if all(files) else list(map(decode, range(len(sources))))


def _is_whole_file(source: ImageSource) -> bool:
    return isinstance(source, str | Path) and split_frame(str(source))[1] is None
