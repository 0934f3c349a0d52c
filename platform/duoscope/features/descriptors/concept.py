"""The retrieval paper's concept feature: a histogram of what an image's patches look like."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from numba import njit
from PIL import Image

from duoscope.config.jobs.base import DataSettings
from duoscope.config.jobs.build import BuildJob
from duoscope.data.images.decode import Preprocessing
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Picture
from duoscope.storage.model_format import Arrays, fingerprint

#: An image is stretched to GRID x GRID patches, each of PATCH x PATCH pixels.
PATCH = 16
GRID = 16
#: How many values describe a patch.
_LENGTH = 20
_MOST_PATCHES_TO_FIT = 40_000


class Concepts(Feature):
    """A patch belongs to the concept of its nearest codeword.

    The codewords come from k-means over the training rows' patches, each being a concept of its own. With a
    folder of labelled patches they come from k-means within each label, which makes a nearest-prototype
    classifier of the user's concepts.
    """

    signature_rank = 1

    @classmethod
    def configure(cls, name: str, job: BuildJob) -> Self:
        feature = cls(name, {"words": job.concept.words})
        if job.concept.patches:
            feature.state = _learn_labelled(job.concept.patches, job.concept.words, job.seed)
        return feature

    def extract(self, inputs: Sequence[Picture]) -> np.ndarray:
        """(n, 256, 20) colour and texture of each patch."""
        return np.stack([describe_patches(picture.image, GRID) for picture in inputs])

    def fit(self, extracted: np.ndarray, seed: int) -> Self:
        if self.state:
            return self
        patches = extracted.reshape(-1, _LENGTH)
        state = _learn_codebook(patches, np.zeros(len(patches), int), self.settings["words"], seed)
        return type(self)(self.name, self.settings, state | {"concepts": np.arange(len(state["codebook"]))})

    def encode(self, extracted: np.ndarray) -> np.ndarray:
        """Square roots of the concepts' shares: unit vectors, whose dot product is Bhattacharyya's."""
        codebook = self.state["codebook"]
        scale = self.state["scale"]
        concepts = self.state["concepts"]
        # The nearest codeword c to a patch x is the one with the largest x . c - |c|^2 / 2.
        half_norms = (codebook**2).sum(axis=1) / 2
        counts = []
        for patches in extracted:
            closeness = (patches * scale) @ codebook.T
            closeness -= half_norms
            nearest = closeness.argmax(axis=1)
            counts.append(np.bincount(concepts[nearest], minlength=concepts.max() + 1))
        return np.sqrt(np.array(counts, np.float32) / extracted.shape[1])

    def signature(self, extracted: np.ndarray) -> np.ndarray:
        """The patches' mean in each of four bands from top to bottom, and their deviation."""
        bands = extracted.reshape(len(extracted), 4, -1, _LENGTH).mean(axis=2, dtype=np.float32)
        return np.hstack([bands.reshape(len(extracted), -1), extracted.std(axis=1, dtype=np.float32)])

    def extraction_key(self) -> str:
        """Describing the patches needs no codebook, so every fit shares them."""
        return fingerprint(self.name, self.version)

    def encoding_key(self) -> str:
        return super().extraction_key()


def describe_patches(image: Image.Image, grid: int) -> np.ndarray:
    """(grid * grid, 20) for the image stretched to that many patches."""
    square = image.resize((grid * PATCH, grid * PATCH), Image.Resampling.BOX)
    luma, cb, cr = (np.asarray(plane) for plane in square.convert("YCbCr").split())
    return _describe(np.pad(luma, 1, mode="edge"), cb, cr)


def _learn_codebook(patches: np.ndarray, labels: np.ndarray, words: int, seed: int) -> Arrays:
    """About `words` codewords, shared evenly among the `labels` (n,) of the described `patches` (n, 20)."""
    from sklearn.cluster import MiniBatchKMeans

    random = np.random.default_rng(seed)
    samples = []
    for label in range(labels.max() + 1):
        rows = np.flatnonzero(labels == label)
        samples.append(patches[random.choice(rows, min(len(rows), _MOST_PATCHES_TO_FIT), replace=False)])
    # The floor keeps a nearly constant element, such as a grey collection's colour, from being blown up.
    scale = (1 / np.maximum(np.concatenate(samples).std(axis=0), 8)).astype(np.float32)
    codebooks = []
    for sample in samples:
        distinct = np.unique(sample, axis=0) * scale
        count = min(max(words // len(samples), 1), len(distinct))
        kmeans = MiniBatchKMeans(count, batch_size=4096, max_iter=10, n_init=1, random_state=seed)
        codebooks.append(kmeans.fit(distinct).cluster_centers_)
    concepts = np.repeat(np.arange(len(codebooks)), [len(codebook) for codebook in codebooks])
    return {"codebook": np.concatenate(codebooks), "scale": scale, "concepts": concepts}


def _learn_labelled(folder: Path, words: int, seed: int) -> Arrays:
    """The codebook of a folder that has a folder of patches for each concept."""
    from duoscope.data.load import load_collection

    patches = load_collection(DataSettings(path=folder))
    if len(patches.label_counts) < 2 or not (patches.has("label") & patches.has("image")).all():
        raise DuoscopeError(f"concept.patches: {folder} must hold a folder of patches for each of its concepts.")
    described = np.concatenate([describe_patches(Preprocessing().decode(path), 1) for path in patches["image"]])
    return _learn_codebook(described, patches.targets(list(patches.label_counts)), words, seed)


def _pattern_bins() -> np.ndarray:
    """Rotation-invariant uniform local binary patterns (Ojala et al., 2002): the bin of each 8-bit code."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    uniform = (bits != np.roll(bits, 1, axis=1)).sum(axis=1) <= 2
    return np.where(uniform, bits.sum(axis=1), 9).astype(np.int64)


_PATTERN_BINS = _pattern_bins()


@njit(cache=True, nogil=True)
def _describe(luma: np.ndarray, cb: np.ndarray, cr: np.ndarray) -> np.ndarray:
    """Per patch: mean Y, Cb and Cr; spread of Y and of colour; 4 gradients, a Laplacian and 10 pattern bins."""
    grid = len(cb) // PATCH
    described = np.empty((grid * grid, _LENGTH), np.uint8)
    patterns = np.empty(10)
    for patch in range(grid * grid):
        top, left = patch // grid * PATCH, patch % grid * PATCH
        total = squares = blue = red = colour = across = down = rising = falling = laplacian = np.int64(0)
        patterns[:] = 0
        for y in range(top, top + PATCH):
            above, row, below = luma[y, left:], luma[y + 1, left:], luma[y + 2, left:]
            blues, reds = cb[y, left:], cr[y, left:]
            for x in range(PATCH):
                nw, n, ne = np.int64(above[x]), np.int64(above[x + 1]), np.int64(above[x + 2])
                w, centre, e = np.int64(row[x]), np.int64(row[x + 1]), np.int64(row[x + 2])
                sw, s, se = np.int64(below[x]), np.int64(below[x + 1]), np.int64(below[x + 2])
                total += centre
                squares += centre * centre
                blue += np.int64(blues[x])
                red += np.int64(reds[x])
                colour += abs(np.int64(blues[x]) - 128) + abs(np.int64(reds[x]) - 128)
                across += abs(e - w)
                down += abs(s - n)
                rising += abs(ne - sw)
                falling += abs(se - nw)
                laplacian += abs(4 * centre - n - s - e - w)
                code = (nw > centre) + 2 * (n > centre) + 4 * (ne > centre) + 8 * (e > centre)
                code += 16 * (se > centre) + 32 * (s > centre) + 64 * (sw > centre) + 128 * (w > centre)
                patterns[_PATTERN_BINS[code]] += 1
        area, out = PATCH * PATCH, described[patch]
        out[0], out[1], out[2] = total // area, blue // area, red // area
        spread = np.sqrt(max(squares / area - (total / area) ** 2, 0.0)) * area
        # Roots keep the few strong edges from swamping faint textures.
        for place, amount in enumerate((np.int64(spread), colour, across, down, rising, falling, laplacian)):
            out[3 + place] = min(int(16 * np.sqrt(float(amount) / area)), 255)
        for place in range(10):
            out[10 + place] = int(255 * np.sqrt(patterns[place] / area))
    return described
