"""A small summary of how a picture looks, and finding the pictures that look the same."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from duoscope.data.images.image_file import Frame, decoding
from duoscope.data.images.pixels import DeepPixels, to_rgb

#: The least cosine between the signatures of near duplicates.
ALIKE = 0.9

#: Of the grey thumbnail.
_SIDE = 32
#: The length of a signature.
DIMENSIONS = (_SIDE - 2) ** 2
_STRONGEST_EDGE = 16
_HASH_BITS = 256
_MOST_BITS_APART = 56
_NEIGHBOURS = 6
_BATCH = 1024


class Appearance(NamedTuple):
    width: int
    height: int
    #: The file's format and colour mode, such as `JPEG L`.
    stored_as: str
    #: `_SIDE` by `_SIDE` grey levels.
    grey_thumbnail: bytes


def measure_appearance(frame: Frame) -> Appearance:
    """Also checks that the picture is whole, as `check_frame` does."""
    with decoding():
        if frame.file.format == "PNG" and frame.index == 0:  # decoding alone ignores the checksums
            Image.open(io.BytesIO(frame.file.content), formats=["PNG"]).verify()
        image = frame.file.read(frame.index)
        stored_as = f"{frame.file.format} {image.mode}"
        if isinstance(image, DeepPixels):
            image = image.to_image(frame.file.own_range(image))
        width, height = image.size
        thumbnail = _grey_thumbnail(image)
        # Pillow has turned a TIFF already. Looking for the others' metadata is far cheaper than parsing it.
        if image.format != "TIFF" and not {"exif", "xmp", "Raw profile type exif"}.isdisjoint(thumbnail.info):
            if thumbnail.getexif().get(ExifTags.Base.Orientation, 1) > 4:  # it is stored on its side
                width, height = height, width
            ImageOps.exif_transpose(thumbnail, in_place=True)
        return Appearance(width, height, stored_as, thumbnail.tobytes())


def _grey_thumbnail(image: Image.Image) -> Image.Image:
    drafted = image.draft("L", (_SIDE, _SIDE))  # a JPEG decodes straight to a fraction
    image.load()
    if image.mode not in ("L", "RGB") or image.has_transparency_data:
        image = to_rgb(image)
    grey = image if image.mode == "L" else image.convert("L")
    box = drafted[1] if drafted else None
    return grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box, reducing_gap=3)


def is_blank(appearance: Appearance) -> bool:
    greys = appearance.grey_thumbnail
    return greys.count(greys[0]) == len(greys)


def _signatures(appearances: Sequence[Appearance]) -> np.ndarray:
    """(n, DIMENSIONS) the Laplacian of each thumbnail, which survives resizing, recompression and brightening.

    It is clipped, or strong edges that many scans share, such as a white border, would outweigh all that differs.
    """
    joined = b"".join(appearance.grey_thumbnail for appearance in appearances)
    grey = np.frombuffer(joined, np.uint8).reshape(-1, _SIDE, _SIDE).astype(np.int16)
    neighbours = grey[:, 2:, 1:-1] + grey[:, :-2, 1:-1] + grey[:, 1:-1, 2:] + grey[:, 1:-1, :-2]
    laplacian = 4 * grey[:, 1:-1, 1:-1] - neighbours
    return laplacian.clip(-_STRONGEST_EDGE, _STRONGEST_EDGE).reshape(len(grey), -1).astype(np.float32)


def direction(appearance: Appearance) -> np.ndarray:
    """A unit vector, or zeros for a blank picture. Those of near duplicates have a dot product over `ALIKE`."""
    [signature] = _signatures([appearance])
    return signature / (np.linalg.norm(signature) or 1)


def near_pairs(appearances: Sequence[Appearance]) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the first and of the second of each pair that looks the same."""
    first, second = _candidate_pairs(_locality_hashes(appearances))
    alike = np.zeros(len(first), bool)
    for start in range(0, len(alike), _BATCH):
        batch = slice(start, start + _BATCH)
        left = _signatures([appearances[row] for row in first[batch].tolist()])
        right = _signatures([appearances[row] for row in second[batch].tolist()])
        lengths = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
        alike[batch] = np.einsum("ij,ij->i", left, right) > ALIKE * lengths
    return first[alike], second[alike]


def _locality_hashes(appearances: Sequence[Appearance]) -> np.ndarray:
    """(n, 32) bytes, whose bits say on which side of each of 256 random hyperplanes a signature lies."""
    planes = np.random.default_rng(0).standard_normal((DIMENSIONS, _HASH_BITS), np.float32)
    hashes = np.zeros((len(appearances), _HASH_BITS // 8), np.uint8)
    for start in range(0, len(appearances), _BATCH):
        batch = slice(start, start + _BATCH)
        hashes[batch] = np.packbits(_signatures(appearances[batch]) @ planes > 0, axis=1)
    return hashes


def _candidate_pairs(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs whose hashes differ in few bits.

    The hashes are sorted by each of 16 windows of their bits, and compared with their next few neighbours only, so
    the work stays linear however many pictures are alike.
    """
    count = len(hashes)
    pair_numbers = []
    for shift in range(0, hashes.shape[1], 2):
        window = np.roll(hashes, -shift, axis=1)[:, :8].copy().view(">u8").ravel()
        order = np.argsort(window, stable=True)
        words = hashes.view(np.uint64)[order].T.copy()
        for gap in range(1, _NEIGHBOURS + 1):
            bits_apart = np.bitwise_count(words[:, gap:] ^ words[:, :-gap]).sum(axis=0, dtype=np.int16)
            close = np.flatnonzero(bits_apart <= _MOST_BITS_APART)
            first, second = np.sort([order[close], order[close + gap]], axis=0)
            pair_numbers.append(first * count + second)
    return np.divmod(np.unique(np.concatenate(pair_numbers)), max(count, 1))
