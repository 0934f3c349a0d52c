"""The Color and Edge Directivity Descriptor: 6 textures by 24 colours."""

import numpy as np

from duoscope.features.descriptors.cells import Cells, edge_strengths
from duoscope.features.descriptors.fuzzy import FuzzyHistogram

#: A block whose strongest edge is weaker than this is flat, which is texture 0.
_THRESHOLD = 14
#: Textures 1 to 5 are non-directional, horizontal, vertical, 45 and 135 degrees: their places in `edge_strengths`.
_ORDER = [4, 1, 0, 2, 3]
#: A block has each texture whose strength is more than this share of its strongest.
_RATIOS = np.array([0.68, 0.98, 0.98, 0.98, 0.98])[:, None, None]
#: (6, 8) each texture's quantisation levels, in millionths.
_CENTRES = np.array(
    [
        [180.197, 23730.024, 61457.153, 113918.554, 179122.464, 260980.333, 341795.933, 554729.986],
        [209.252, 22490.587, 60250.894, 120705.788, 181128.087, 234132.081, 325660.618, 520702.176],
        [405.464, 4877.976, 10882.170, 18167.239, 27043.386, 38129.413, 52675.221, 79555.403],
        [968.885, 10725.159, 24161.205, 41555.917, 62895.628, 93066.271, 136976.133, 262897.861],
    ]
)[[0, 1, 2, 2, 3, 3]]


class Cedd(FuzzyHistogram):
    """144 values from 0 to 7."""

    def describe(self, cells: Cells) -> np.ndarray:
        red, green, blue = cells.cedd_quadrants
        grey = np.floor(0.114 * blue + 0.587 * green + 0.299 * red)
        strengths = edge_strengths(grey)[_ORDER]
        strongest = strengths.max(axis=0, keepdims=True)
        flat = strongest < _THRESHOLD
        textures = np.concatenate([flat, ~flat & (strengths > _RATIOS * strongest)])
        return self.histogram(textures, cells.cedd_blocks, _CENTRES)
