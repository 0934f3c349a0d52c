"""What a picture looks like at a glance, and which pictures look the same."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from duoscope.data.imagefile import Frame, decoding
from duoscope.data.pixels import to_rgb

#: The least cosine between the signatures of near duplicates.
ALIKE = 0.95

_SIDE, _BANDS = 32, 16
_DCT = np.cos(np.pi / _SIDE * np.outer(np.arange(_BANDS), np.arange(_SIDE) + 0.5)).astype(np.float32)
# Scans of one kind share their coarse shape. Weighing by frequency leaves what is particular to each.
_WEIGHTS = np.hypot(*np.mgrid[:_BANDS, :_BANDS]).astype(np.float32)
_NEIGHBOURS, _MOST_BITS_APART = 6, 48


class Look(NamedTuple):
    width: int
    height: int
    #: The file's format and colour mode, such as `JPEG L`.
    stored_as: str
    #: `_SIDE` by `_SIDE` grey levels.
    glance: bytes


def look_at(frame: Frame) -> Look:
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
        return Look(width, height, stored_as, small.tobytes())


def signatures(looks: Sequence[Look]) -> np.ndarray:
    """(n, 256) unit vectors that survive resizing, recompression and a change of contrast; zero for a blank picture."""
    found = np.zeros((len(looks), _BANDS**2), np.float32)
    for start in range(0, len(looks), 1024):
        glances = np.frombuffer(b"".join(look.glance for look in looks[start : start + 1024]), np.uint8)
        bands = _DCT @ glances.reshape(-1, _SIDE, _SIDE).astype(np.float32) @ _DCT.T
        bands = (bands * _WEIGHTS).reshape(len(bands), -1)
        lengths = np.linalg.norm(bands, axis=1, keepdims=True)
        found[start : start + 1024] = bands / np.where(lengths > 10, lengths, np.inf)
    return found


def near_pairs(vectors: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of pairs of rows that look the same. A pair may come more than once.

    Random hyperplanes give each row 256 bits. Rows are sorted by 16 windows of those bits, and compared with
    their next few neighbours only, so the work stays linear however many of them are alike.
    """
    planes = np.linalg.qr(np.random.default_rng(0).standard_normal((_BANDS**2, 256)))[0].astype(np.float32)
    codes = np.packbits(vectors @ planes > 0, axis=1)
    for shift in range(0, 32, 2):
        order = np.argsort(np.ascontiguousarray(np.roll(codes, -shift, axis=1)[:, :8]).view(">u8").ravel(), stable=True)
        words = np.ascontiguousarray(codes.view(np.uint64)[order].T)
        for gap in range(1, _NEIGHBOURS + 1):
            apart = np.bitwise_count(words[:, gap:] ^ words[:, :-gap]).sum(axis=0, dtype=np.int16)
            close = np.flatnonzero(apart <= _MOST_BITS_APART)
            for start in range(0, len(close), 8192):
                first, second = order[close[start : start + 8192]], order[close[start : start + 8192] + gap]
                alike = np.einsum("ij,ij->i", vectors[first], vectors[second]) >= ALIKE
                yield first[alike], second[alike]
