"""One compiled pass over an image that gives CLD, EHD, CEDD and FCTH their grids of cell means."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from PIL import Image

from duoscope.features.base import Feature, Picture

# The planes of a row of pixels.
_RED, _GREY, _Y = 0, 3, 4


class Cells(NamedTuple):
    """Means over each descriptor's cells, as (planes, rows, columns). An empty cell is 0."""

    size: tuple[int, int]
    #: Y, Cb and Cr on an 8 x 8 grid.
    cld: np.ndarray
    #: Y on the quadrants of square blocks.
    ehd: np.ndarray
    #: R, G and B on blocks, and on their quadrants.
    cedd_blocks: np.ndarray
    cedd_quadrants: np.ndarray
    #: R, G and B on blocks, and grey on their 4 x 4 cells.
    fcth_blocks: np.ndarray
    fcth_cells: np.ndarray


class Descriptor(Feature):
    """A feature of small integers, computed from an image's `Cells`."""

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        return np.array([self.describe(picture.derive(pool_cells)) for picture in inputs], dtype=np.uint8)

    @abstractmethod
    def describe(self, cells: Cells) -> np.ndarray: ...


def ehd_block_side(width: int, height: int) -> int:
    return max(2, int(np.sqrt(width * height / 1100)) // 2 * 2)


def pool_cells(image: Image.Image) -> Cells:
    def edges(side: int) -> list[np.ndarray]:
        cld = -(-np.arange(9) * side // 8)
        half = ehd_block_side(*image.size) // 2
        ehd = np.arange(side // (2 * half) * 2 + 1) * half
        blocks = 40 if min(image.size) >= 80 else 20 if min(image.size) >= 40 else side // 2
        cedd = np.arange(2 * blocks + 1) * side // max(2 * blocks, 1)
        width = max(4, side // 40 // 2 * 2)
        fcth = np.arange(4 * (-(-side // width) - 1) + 1) * width // 4
        return [cld, ehd, cedd[::2].copy(), cedd, fcth[::4].copy(), fcth]

    planes = [(_Y, 3), (_Y, 1), (_RED, 3), (_RED, 3), (_RED, 3), (_GREY, 1)]
    rows, columns = tuple(edges(image.height)), tuple(edges(image.width))
    means = tuple(
        np.zeros((count, len(row) - 1, len(column) - 1))
        for (_, count), row, column in zip(planes, rows, columns, strict=True)
    )
    pixels = np.asarray(image).reshape(image.height, -1)
    _average_cells(pixels, np.array([first for first, _ in planes]), rows, columns, means)
    return Cells(image.size, *means)


def corners(grid: np.ndarray) -> tuple[np.ndarray, ...]:
    """The top left, top right, bottom left and bottom right of each 2 x 2 group in the last two axes."""
    return grid[..., ::2, ::2], grid[..., ::2, 1::2], grid[..., 1::2, ::2], grid[..., 1::2, 1::2]


def edge_strengths(quadrants: np.ndarray) -> np.ndarray:
    """MPEG-7's filters on each block: (5, rows, columns) for vertical, horizontal, 45, 135, non-directional."""
    a, b, c, d = corners(quadrants)
    root = np.sqrt(2)
    return np.abs([a - b + c - d, a + b - c - d, root * (a - d), root * (b - c), 2 * (a - b - c + d)])


def nearest_centre(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Quantise `values` (..., k) by `centres`, which broadcast to (..., k, 8). The lower wins a tie."""
    return np.abs(values[..., None] - centres).argmin(axis=-1).ravel()


@njit(cache=True, nogil=True)
def _average_cells(pixels: Any, first_planes: Any, rows: Any, columns: Any, means: Any) -> None:
    """Add each row of pixels to running column sums, and fold those into cells where a grid's band ends."""
    height, width = pixels.shape[0], pixels.shape[1] // 3
    line, prefix = np.empty((7, width), np.int32), np.zeros(width + 1, np.int64)
    running = np.zeros((len(means), 3, width), np.int32)
    bands = np.zeros(len(means), np.int64)
    for y in range(height):
        _convert(pixels[y], line[0], line[1], line[2], line[3], line[4], line[5], line[6])
        for grid in range(len(means)):
            mean, row, column = means[grid], rows[grid], columns[grid]
            while bands[grid] < len(row) - 1 and row[bands[grid] + 1] <= y:
                bands[grid] += 1
            band = bands[grid]
            if band == len(row) - 1:
                continue
            for plane in range(len(mean)):
                source, sums = line[first_planes[grid] + plane], running[grid, plane]
                for x in range(width):
                    sums[x] += source[x]
                if y + 1 == row[band + 1]:
                    total = 0
                    for x in range(width):
                        total += sums[x]
                        prefix[x + 1], sums[x] = total, 0
                    for cell in range(len(column) - 1):
                        left, right = column[cell], column[cell + 1]
                        area = max((right - left) * (y + 1 - row[band]), 1)
                        mean[plane, band, cell] = (prefix[right] - prefix[left]) / area


@njit(cache=True, nogil=True)
def _convert(pixels: Any, red: Any, green: Any, blue: Any, grey: Any, luma: Any, cb: Any, cr: Any) -> None:
    # Short loops, so that each vectorises.
    for x in range(len(red)):
        red[x], green[x], blue[x] = pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2]
    # The order of the terms decides how grey pixels truncate, so each is summed as the reference sums it.
    for x in range(len(red)):
        grey[x] = np.int32(0.114 * blue[x] + 0.587 * green[x] + 0.299 * red[x])
    for x in range(len(red)):
        r, b = red[x] / 256, blue[x] / 256
        t = 0.299 * r + 0.587 * (green[x] / 256) + 0.114 * b
        luma[x] = np.int32(219 * t + 16.5)
        cb[x] = np.int32(224 * 0.564 * (b - t) + 128.5)
        cr[x] = np.int32(224 * 0.713 * (r - t) + 128.5)
