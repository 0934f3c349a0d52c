"""MPEG-7's Edge Histogram Descriptor: five kinds of edge in each of 16 regions."""

import numpy as np
from scipy.spatial.distance import cdist

from duoscope.features.base import Scorer
from duoscope.features.descriptors.cells import Cells, Descriptor, edge_strengths, ehd_block_side, nearest_centre

_THRESHOLD = 11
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
    def describe(self, cells: Cells) -> np.ndarray:
        strengths = edge_strengths(cells.ehd[0])
        (width, height), side = cells.size, ehd_block_side(*cells.size)
        _, rows, columns = strengths.shape
        regions = 4 * (4 * side * np.arange(rows) // height)[:, None] + 4 * side * np.arange(columns) // width
        kinds = np.where(strengths.max(axis=0) < _THRESHOLD, 5, strengths.argmax(axis=0))
        counts = np.bincount((6 * regions + kinds).ravel(), minlength=96).reshape(16, 6)
        return nearest_centre(counts[:, :5] / np.maximum(counts.sum(axis=1, keepdims=True), 1), _CENTRES)

    def scorer(self, vectors: np.ndarray) -> Scorer:
        """Minus MPEG-7's distance: L1 over the local, global (five-fold) and semi-global histograms."""
        items = _all_bins(vectors)
        return lambda queries: -cdist(_all_bins(queries), items, "cityblock")


def _all_bins(vectors: np.ndarray) -> np.ndarray:
    """(n, 80) indices to (n, 150) values."""
    local = _CENTRES[np.arange(5), vectors.reshape(-1, 4, 4, 5)]
    bins = [
        local,
        5 * local.mean(axis=(1, 2)),
        local.mean(axis=1),
        local.mean(axis=2),
        local.reshape(-1, 2, 2, 2, 2, 5).mean(axis=(2, 4)),
        local[:, 1:3, 1:3].mean(axis=(1, 2)),
    ]
    return np.hstack([part.reshape(len(vectors), -1) for part in bins])
