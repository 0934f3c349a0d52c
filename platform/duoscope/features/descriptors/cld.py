"""MPEG-7's Color Layout Descriptor: 21 Y, 6 Cb and 6 Cr coefficients of an 8 x 8 DCT."""

import numpy as np
from scipy.spatial.distance import cdist

from duoscope.features.base import Scorer
from duoscope.features.descriptors.cells import Cells, Descriptor

#: The 21 lowest frequencies of a flattened 8 x 8 spectrum, in zigzag order.
_ZIGZAG = np.array([0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5, 12, 19, 26, 33, 40])
_DCT = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) * np.sqrt([[1 / 8]] + [[2 / 8]] * 7)
#: Where Y, Cb and Cr are in a descriptor. Each begins with its DC coefficient.
_CHANNELS = (slice(0, 21), slice(21, 27), slice(27, 33))
#: MPEG-7's weight for each coefficient in the distance.
_WEIGHTS = np.array([2, 2, 2, *[1] * 18, 2, 1, 1, 1, 1, 1, 4, 2, 2, 1, 1, 1])

# The quantisers are piecewise linear, rounded down, so their corners define them.
_LEVELS = np.arange(257)
_Y_DC = np.interp(_LEVELS, [0, 64, 96, 160, 192, 256], [0, 16, 32, 96, 112, 128]).astype(int) // 2
_CHROMA_DC = np.interp(_LEVELS, [64, 96, 112, 144, 160, 188], [0, 8, 16, 48, 56, 63]).astype(int)
_AC = np.interp(_LEVELS, [0, 64, 128, 256], [0, 64, 96, 128]).astype(int)


class ColorLayout(Descriptor):
    """33 quantised coefficients."""

    def describe(self, cells: Cells) -> np.ndarray:
        spectra = np.floor(_DCT @ np.floor(cells.cld) @ _DCT.T + 0.499999).astype(int)
        y, cb, cr = spectra.reshape(3, 64)[:, _ZIGZAG]
        ac = np.concatenate([y // 2, cb[:6], cr[:6]]).clip(-256, 255)
        values = (np.sign(ac) * _AC[np.abs(ac)] + 128) // 8
        values[0] = _Y_DC[y[0] // 8]
        values[21] = _CHROMA_DC[cb[0] // 8]
        values[27] = _CHROMA_DC[cr[0] // 8]
        return values

    def scorer(self, vectors: np.ndarray) -> Scorer:
        """Minus the sum of the three channels' weighted Euclidean distances."""

        def channels(values: np.ndarray) -> list[np.ndarray]:
            return [values[:, channel] * np.sqrt(_WEIGHTS[channel]) for channel in _CHANNELS]

        items = channels(vectors)

        def score(queries: np.ndarray) -> np.ndarray:
            distances = [cdist(query, item) for query, item in zip(channels(queries), items, strict=True)]
            return -np.sum(distances, axis=0)

        return score
