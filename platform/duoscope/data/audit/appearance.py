"""What a picture looks like at a glance, and which pictures look the same."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from duoscope.data.images.image_file import Frame, decoding
from duoscope.data.images.pixels import to_rgb

#: The least cosine between the signatures of near duplicates.
ALIKE = 0.9

_SIDE, _STRONGEST = 32, 16
DIMENSIONS = (_SIDE - 2) ** 2
_NEIGHBOURS, _MOST_BITS_APART, _BATCH = 6, 56, 1024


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
        image = frame.file.picture(frame.index)
        (width, height), stored_as = image.size, f"{frame.file.format} {image.mode}"
        if image.format == "PNG":  # decoding alone ignores the checksums
            Image.open(io.BytesIO(frame.file.content), formats=["PNG"]).verify()
        drafted = image.draft("L", (_SIDE, _SIDE))
        image.load()
        if image.mode not in ("L", "RGB") or image.has_transparency_data:
            image = to_rgb(image)
        grey = image if image.mode == "L" else image.convert("L")
        small = grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, drafted and drafted[1], reducing_gap=3)
        if image.format != "TIFF" and not {"exif", "xmp", "Raw profile type exif"}.isdisjoint(small.info):
            if small.getexif().get(0x0112, 1) > 4:
                width, height = height, width
            ImageOps.exif_transpose(small, in_place=True)
        return Appearance(width, height, stored_as, small.tobytes())


def is_blank(appearance: Appearance) -> bool:
    return appearance.grey_thumbnail.count(appearance.grey_thumbnail[0]) == len(appearance.grey_thumbnail)


def _signatures(appearances: Sequence[Appearance]) -> np.ndarray:
    """(n, 900) the Laplacian of each glance, which survives resizing, recompression and a change of brightness.

    It is clipped, or strong edges that many scans share, such as a white border, would outweigh all that differs.
    """
    grey = (
        np.frombuffer(b"".join(appearance.grey_thumbnail for appearance in appearances), np.uint8)
        .reshape(-1, _SIDE, _SIDE)
        .astype(np.int16)
    )
    detail = 4 * grey[:, 1:-1, 1:-1] - grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1] - grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2]
    return detail.clip(-_STRONGEST, _STRONGEST).reshape(len(grey), -1).astype(np.float32)


def direction(appearance: Appearance) -> np.ndarray:
    """A unit vector, or zeros for a blank picture. Those of near duplicates have a dot product over `ALIKE`."""
    [signature] = _signatures([appearance])
    return signature / (np.linalg.norm(signature) or 1)


def near_pairs(appearances: Sequence[Appearance]) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the first and of the second of each pair that looks the same.

    Random hyperplanes give each picture 256 bits. Pictures are sorted by 16 windows of those bits, and compared with
    their next few neighbours only, so the work stays linear however many of them are alike.
    """
    count = len(appearances)
    planes = np.random.default_rng(0).standard_normal((DIMENSIONS, 256), np.float32)
    codes = np.zeros((count, 32), np.uint8)
    for start in range(0, count, _BATCH):
        codes[start : start + _BATCH] = np.packbits(
            _signatures(appearances[start : start + _BATCH]) @ planes > 0, axis=1
        )
    candidates = []
    for shift in range(0, 32, 2):
        order = np.argsort(np.roll(codes, -shift, axis=1)[:, :8].copy().view(">u8").ravel(), stable=True)
        words = codes.view(np.uint64)[order].T.copy()
        for gap in range(1, _NEIGHBOURS + 1):
            apart = np.bitwise_count(words[:, gap:] ^ words[:, :-gap]).sum(axis=0, dtype=np.int16)
            close = np.flatnonzero(apart <= _MOST_BITS_APART)
            first, second = np.sort([order[close], order[close + gap]], axis=0)
            candidates.append(first * count + second)
    pairs = np.array(np.divmod(np.unique(np.concatenate(candidates)), max(count, 1)))
    alike = np.zeros(pairs.shape[1], bool)
    for start in range(0, len(alike), _BATCH):
        left, right = (
            _signatures([appearances[row] for row in rows]) for rows in pairs[:, start : start + _BATCH].tolist()
        )
        lengths = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
        alike[start : start + _BATCH] = np.einsum("ij,ij->i", left, right) > ALIKE * lengths
    return pairs[0, alike], pairs[1, alike]
