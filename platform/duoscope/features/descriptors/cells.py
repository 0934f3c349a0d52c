"""One compiled pass over an image that gives CLD, EHD, CEDD and FCTH their grids of cell means."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from PIL import Image

from duoscope.features.base import Feature, Picture

# A row of pixels is converted to seven planes: R, G, B, grey, Y, Cb and Cr. These are positions among them.
_RED = 0
_GREY = 3
_Y = 4
#: For each grid of `Cells`, in its order: the first plane that it averages, and how many.
_FIRST_PLANES = np.array([_Y, _Y, _RED, _RED, _RED, _GREY])
_PLANE_COUNTS = (3, 1, 3, 3, 3, 1)
#: MPEG-7 divides an image into about this many blocks to find its edges.
_EHD_BLOCKS = 1100
#: One array for each grid of `Cells`.
_Grids = tuple[np.ndarray, ...]


class Cells(NamedTuple):
    """Means over each descriptor's cells, as (planes, rows, columns). An empty cell is 0."""

    #: The image's width and height.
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
    def describe(self, cells: Cells) -> np.ndarray:
        """(d,) one image's descriptor."""


def ehd_block_side(width: int, height: int) -> int:
    """The side of EHD's square blocks in pixels, which is even so that each has four quadrants."""
    return max(2, int(np.sqrt(width * height / _EHD_BLOCKS)) // 2 * 2)


def pool_cells(image: Image.Image) -> Cells:
    """Average an RGB image over every descriptor's cells."""
    row_edges = _cell_edges(image.height, image.size)
    column_edges = _cell_edges(image.width, image.size)
    means = tuple(
        np.zeros((planes, len(rows) - 1, len(columns) - 1))
        for planes, rows, columns in zip(_PLANE_COUNTS, row_edges, column_edges, strict=True)
    )
    pixels = np.asarray(image).reshape(image.height, -1)
    _average_cells(pixels, _FIRST_PLANES, row_edges, column_edges, means)
    return Cells(image.size, *means)


def _cell_edges(side: int, size: tuple[int, int]) -> _Grids:
    """Where each grid's cells begin and end, along one `side` of an image of this `size`."""
    cld = (np.arange(9) * side + 7) // 8  # eighths, rounded up

    quadrant = ehd_block_side(*size) // 2
    ehd_blocks = side // (2 * quadrant)
    ehd = np.arange(2 * ehd_blocks + 1) * quadrant

    cedd_blocks = _cedd_block_count(side, min(size))
    cedd = np.arange(2 * cedd_blocks + 1) * side // max(2 * cedd_blocks, 1)

    fcth_side = max(4, side // 40 // 2 * 2)
    fcth_blocks = (side - 1) // fcth_side  # the block that reaches the image's edge is left out
    fcth = np.arange(4 * fcth_blocks + 1) * fcth_side // 4

    # The copies are contiguous like the others, since Numba needs a tuple's arrays to be of one type.
    return cld, ehd, cedd[::2].copy(), cedd, fcth[::4].copy(), fcth


def _cedd_block_count(side: int, shorter_side: int) -> int:
    if shorter_side >= 80:
        return 40
    if shorter_side >= 40:
        return 20
    return side // 2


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
def _average_cells(pixels: np.ndarray, first_planes: np.ndarray, rows: _Grids, columns: _Grids, means: _Grids) -> None:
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
def _convert(
    pixels: np.ndarray,
    red: np.ndarray,
    green: np.ndarray,
    blue: np.ndarray,
    grey: np.ndarray,
    luma: np.ndarray,
    cb: np.ndarray,
    cr: np.ndarray,
) -> None:
    """Fill the seven planes from a row of interleaved RGB `pixels`."""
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
