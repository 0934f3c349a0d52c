"""MPEG-7's Edge Histogram Descriptor: five kinds of edge in each of 16 regions."""

import numpy as np
from scipy.spatial.distance import cdist

from duoscope.features.base import Scorer
from duoscope.features.descriptors.cells import Cells, Descriptor, edge_strengths, ehd_block_side, nearest_centre

#: A block whose strongest edge is weaker than this has none, which is counted as a sixth kind.
_THRESHOLD = 11
_NO_EDGE = 5
#: (5, 8) the quantisation levels of each kind of edge.
_CENTRES = np.array(
    [
        [0.010867, 0.057915, 0.099526, 0.144849, 0.195573, 0.260504, 0.358031, 0.530128],
        [0.012266, 0.069934, 0.125879, 0.182307, 0.243396, 0.314563, 0.411728, 0.564319],
        [0.004193, 0.025852, 0.046860, 0.068519, 0.093286, 0.123490, 0.161505, 0.228960],
        [0.004174, 0.025924, 0.046232, 0.067163, 0.089655, 0.115391, 0.151904, 0.217745],
        [0.006778, 0.051667, 0.108650, 0.166257, 0.224226, 0.285691, 0.356375, 0.450972],
    ]
)


class EdgeHistogram(Descriptor):
    """80 values from 0 to 7."""

    def describe(self, cells: Cells) -> np.ndarray:
        strengths = edge_strengths(cells.ehd[0])
        kinds = np.where(strengths.max(axis=0) < _THRESHOLD, _NO_EDGE, strengths.argmax(axis=0))

        width, height = cells.size
        side = ehd_block_side(width, height)
        rows, columns = kinds.shape
        region_rows = 4 * side * np.arange(rows) // height
        region_columns = 4 * side * np.arange(columns) // width
        regions = 4 * region_rows[:, None] + region_columns

        counts = np.bincount((6 * regions + kinds).ravel(), minlength=16 * 6).reshape(16, 6)
        shares = counts[:, :_NO_EDGE] / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return nearest_centre(shares, _CENTRES)

    def scorer(self, vectors: np.ndarray) -> Scorer:
        """Minus MPEG-7's distance: L1 over the local, global (five-fold) and semi-global histograms."""
        items = _all_bins(vectors)
        return lambda queries: -cdist(_all_bins(queries), items, "cityblock")


def _all_bins(vectors: np.ndarray) -> np.ndarray:
    """(n, 80) quantised values to (n, 150) shares: of the regions, and of larger parts of the image."""
    local = _CENTRES[np.arange(5), vectors.reshape(-1, 4, 4, 5)]
    bins = [
        local,
        5 * local.mean(axis=(1, 2)),  # the whole image
        local.mean(axis=1),  # columns
        local.mean(axis=2),  # rows
        local.reshape(-1, 2, 2, 2, 2, 5).mean(axis=(2, 4)),  # quadrants
        local[:, 1:3, 1:3].mean(axis=(1, 2)),  # the centre
    ]
    return np.hstack([part.reshape(len(vectors), -1) for part in bins])
