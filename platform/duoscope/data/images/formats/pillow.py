"""JPEG, PNG, TIFF, GIF, BMP and WebP, through Pillow."""

import io
import itertools
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from duoscope.data.images.formats.base import Reader
from duoscope.data.images.limits import BadImage, Limits
from duoscope.data.images.pixels import DeepPixels, Size, is_constant

FORMATS = ("JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP")

_WHITE_IS_ZERO = 0
_PREVIEW_OR_MASK = 0b101
_PNG_BIT_DEPTH = 24


class _Page(NamedTuple):
    #: Among Pillow's frames, which include previews.
    number: int
    size: Size
    deep: bool


class PillowReader(Reader):
    def __init__(self, content: bytes, limits: Limits) -> None:
        self._content = content
        image = _open(content)
        self.format = str(image.format)
        self._pages = self._list_pages(image, limits)
        self.sizes = [page.size for page in self._pages]
        # Walking a volume's pages may have decoded some.
        self._image = image if len(self._pages) == 1 else None

    def is_deep(self, index: int) -> bool:
        return self._pages[index].deep

    def read(self, index: int, *, legacy: bool = False) -> Image.Image | DeepPixels:
        """A lone picture is not loaded yet, so that a JPEG can still be decoded to a fraction of its size."""
        image = self._seek(index)
        if self._is_deep_colour(image) and not legacy:
            return self._read_deep_colour(image)
        if _is_deep_grey(image):
            inverted = _tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
            return DeepPixels(np.asarray(ImageOps.exif_transpose(image)), image.mode, inverted=inverted)
        return image.copy() if len(self._pages) > 1 else image

    def check(self, index: int) -> bool:
        if len(self._pages) > 1:
            return super().check(index)
        if self.format == "PNG":
            self._seek(index).verify()
            # Checksums cost far less than decoding, and a blank picture is known by how well it compresses.
            width, height = self.sizes[index]
            compressed = len(self._content) - self._content.find(b"IDAT")
            return compressed < 256 + width * height // 16 and super().check(index)
        frame = self.read(index)
        if isinstance(frame, Image.Image):
            frame.draft("L", (1, 1))
        return is_constant(frame)

    def release(self) -> None:
        self._image = None

    def _seek(self, index: int) -> Image.Image:
        image = self._image or _open(self._content)
        # A volume stays open, as some formats can only be read forwards. A lone picture is the caller's to use up.
        self._image = image if len(self._pages) > 1 else None
        if image.tell() != self._pages[index].number:
            image.seek(self._pages[index].number)
        return image

    def _list_pages(self, image: Image.Image, limits: Limits) -> list[_Page]:
        pixels = image.width * image.height
        limits.check(pixels)
        first = self._current_page(image)
        # An MPO is a camera's JPEG with a preview attached; its first frame is the picture.
        if image.format == "MPO" or not getattr(image, "is_animated", False):
            return [first]
        if image.format in ("TIFF", "GIF"):
            return self._walk_pages(image, limits) or [first]
        count = getattr(image, "n_frames", 1)
        limits.check(pixels, count, count * pixels)
        start = 1 if image.info.get("default_image") else 0  # what is shown where an animation cannot be
        return [first._replace(number=number) for number in range(start, count)]

    def _walk_pages(self, image: Image.Image, limits: Limits) -> list[_Page]:
        """These formats state no count, and their frames differ in size: walk them, and stop at the limit."""
        pages = []
        total_pixels = 0
        for number in itertools.count():
            try:
                image.seek(number)
            except EOFError:
                break
            total_pixels += image.width * image.height
            limits.check(image.width * image.height, number + 1, total_pixels)
            if not (_tiff_tag(image, ExifTags.Base.NewSubfileType) or 0) & _PREVIEW_OR_MASK:
                pages.append(self._current_page(image))
        return pages

    def _current_page(self, image: Image.Image) -> _Page:
        return _Page(image.tell(), image.size, deep=_is_deep_grey(image) or self._is_deep_colour(image))

    def _is_deep_colour(self, image: Image.Image) -> bool:
        """Pillow keeps the upper 8 bits of 16-bit colour, which leaves a 12-bit picture nearly black."""
        if image.mode != "RGB":
            return False
        if image.format == "PNG":
            return self._content[_PNG_BIT_DEPTH] == 16 and not getattr(image, "is_animated", False)
        return image.format == "TIFF" and getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (16,) * 3

    def _read_deep_colour(self, image: Image.Image) -> DeepPixels:
        import imagecodecs

        if image.format == "PNG":
            values = imagecodecs.png_decode(self._content)
        else:
            values = imagecodecs.tiff_decode(self._content, index=image.tell())
            if _tiff_tag(image, ExifTags.Base.PlanarConfiguration) == 2:
                values = np.moveaxis(values, 0, -1)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return DeepPixels(_upright(values[..., :3], orientation), "RGB;16")


def _open(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        if content.startswith((b"II*\0", b"MM\0*")):
            raise BadImage(
                "it is corrupt, or a kind of TIFF that is not read, such as 64-bit or colour floats; "
                "save it with 8 or 16 bits, or as grey 32-bit floats"
            ) from None
        raise BadImage(f"it is corrupt, or not one of {', '.join(FORMATS)}, DICOM, NIfTI") from None


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _tiff_tag(image: Image.Image, tag: int) -> int | None:
    return getattr(image, "tag_v2", {}).get(tag)


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Undo an EXIF orientation, from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values
