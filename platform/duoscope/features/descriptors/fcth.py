"""The Fuzzy Color and Texture Histogram: 8 textures by 24 colours."""

import numpy as np

from duoscope.features.descriptors.cells import Cells, corners
from duoscope.features.descriptors.fuzzy import FuzzyHistogram

# The diagonal, left-right and top-bottom energies turn from low to high over 20 to these.
_HIGH = np.array([90, 90, 80])[:, None, None]
#: (8, 8) each texture's quantisation levels, in millionths.
_CENTRES = np.array(
    [
        [130.089, 9317.313, 22434.356, 43120.549, 83168.640, 101430.526, 174840.658, 224480.415],
        [130.089, 9317.313, 22434.356, 43120.549, 83168.640, 151430.526, 174840.658, 224480.415],
        [239.769, 17321.704, 39113.643, 69333.512, 79122.464, 90980.333, 161795.933, 184729.986],
        [180.197, 23730.024, 41457.153, 53918.554, 69122.464, 81980.333, 91795.933, 124729.986],
    ]
)[[0, 1, 2, 2, 2, 2, 3, 3]]


class Fcth(FuzzyHistogram):
    """192 values from 0 to 7."""

    def describe(self, cells: Cells) -> np.ndarray:
        # The Haar wavelet's three detail bands, on each 2 x 2 of a block's 4 x 4 cells.
        a, b, c, d = corners(cells.fcth_cells[0])
        # Clipped, where the reference wraps round and so takes a black-to-white step for flat.
        details = np.minimum(np.floor(np.abs([b + c - a - d, a + c - b - d, c + d - a - b])), 255)
        energies = np.sqrt(np.add.reduce(corners(details**2)) / 4)
        high = np.clip((energies - 20) / (_HIGH - 20), 0, 1)
        diagonal, across, down = np.stack([1 - high, high], axis=1)
        # A texture is low or high in each band, and a block belongs to it as far as it does in all three.
        textures = np.minimum(np.minimum(diagonal[:, None], across)[:, :, None], down)
        return self.histogram(textures.reshape(8, *high.shape[1:]), cells.fcth_blocks, _CENTRES)
