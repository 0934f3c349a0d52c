"""What CEDD and FCTH share (Chatzichristofis and Boutalis, 2008): 24 fuzzy colours, and Tanimoto similarity."""

import numpy as np
from numba import njit

from duoscope.features.base import Scorer
from duoscope.features.descriptors.cells import Descriptor, nearest_centre

# Neighbouring hue sets cross over these ranges. They run from red through magenta, and back to red.
_HUE_CROSSINGS = np.array([[5, 10], [35, 50], [70, 85], [150, 165], [195, 205], [265, 280], [315, 330.0]])


class FuzzyHistogram(Descriptor):
    """A histogram of an image's blocks by texture and colour, in which a block may count towards several bins."""

    def histogram(self, textures: np.ndarray, blocks: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Quantised weights of each texture and colour, from `textures` (t, ...) and RGB `blocks` (3, ...)."""
        weights = _tally(textures.reshape(len(textures), -1).astype(float), blocks.reshape(3, -1))
        return nearest_centre(weights / (weights.sum() or 1), centres[:, None] / 1e6)

    def scorer(self, vectors: np.ndarray) -> Scorer:
        """Tanimoto's coefficient of the vectors, each divided by its sum. Two empty vectors are alike."""

        def shares(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values = values / np.maximum(values.sum(axis=1, keepdims=True, dtype=np.float32), 1)
            return values, np.einsum("nd,nd->n", values, values)

        items, item_norms = shares(vectors)

        def score(queries: np.ndarray) -> np.ndarray:
            queries, norms = shares(queries)
            products = queries @ items.T
            unions = norms[:, None] + item_norms - products
            return np.divide(products, unions, out=np.ones_like(products), where=unions > 0)

        return score


@njit(cache=True, nogil=True)
def _rise(value: float, start: float, end: float) -> float:
    """A fuzzy membership that goes from 0 at `start` to 1 at `end`."""
    return min(max((value - start) / (end - start), 0.0), 1.0)


@njit(cache=True, nogil=True)
def _hue(r: int, g: int, b: int) -> int:
    """Whole degrees, with the reference's offsets, which are one below the textbook's."""
    top, spread = max(r, g, b), max(r, g, b) - min(r, g, b)
    if top == r:
        return int((0 if g >= b else 359) + 60 * (g - b) / spread)
    return int(119 + 60 * (b - r) / spread) if top == g else int(239 + 60 * (r - g) / spread)


@njit(cache=True, nogil=True)
def _tally(textures: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """(t, 24): over the blocks, the sum of each texture's weight times each colour's."""
    weights = np.zeros((len(textures), 24))
    colours = np.empty(24)
    for block in range(blocks.shape[1]):
        r, g, b = int(blocks[0, block]), int(blocks[1, block]), int(blocks[2, block])
        value, least = max(r, g, b), min(r, g, b)
        saturation = int(255 - 255 * (least / value)) if value else 0
        hue = _hue(r, g, b) if value > least else 0

        vivid, lit, bright = _rise(saturation, 10, 75), _rise(value, 10, 75), _rise(value, 180, 220)
        pale, dark, middle = 1 - vivid, 1 - lit, min(lit, 1 - bright)
        strong, light = _rise(saturation, 68, 188), _rise(value, 68, 188)
        used = 24 if vivid > 0 else 3  # a grey block has only white, grey and black
        colours[:used] = 0
        entered = 1.0
        for hue_set in range(8):
            left = _rise(hue, _HUE_CROSSINGS[hue_set, 0], _HUE_CROSSINGS[hue_set, 1]) if hue_set < 7 else 0.0
            member, entered = min(entered, 1 - left), left
            colours[0] += min(member, pale, bright)
            colours[1] += min(member, pale, middle)
            colours[2] += min(member, pale, dark) + min(member, vivid, dark)
            if member > 0 and vivid > 0:
                weight, first = min(member, vivid, middle) + min(member, vivid, bright), 3 + 3 * (hue_set % 7)
                colours[first] += weight * min(1 - strong, light)
                colours[first + 1] += weight * min(strong, light)
                colours[first + 2] += weight * (min(1 - strong, 1 - light) + min(strong, 1 - light))
            if entered == 0:
                break

        for texture in range(len(textures)):
            if textures[texture, block] > 0:
                for colour in range(used):
                    weights[texture, colour] += textures[texture, block] * colours[colour]
    return weights
