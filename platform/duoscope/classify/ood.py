"""Whether an image is of the kind that a model was trained on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

#: Of a network's stages, those that tell one kind of image from another, yet see past noise and contrast.
MIDDLE_STAGES = slice(-3, -1)
#: Added to the correlations' eigenvalues, so that a direction in which few images varied does not count too much.
_SHRINKAGE = 0.1
#: How far beyond the held-out images the threshold lies.
_MARGIN = 1.15


@dataclass
class NoveltyScorer:
    """A Mahalanobis distance from the training images' signatures, scaled so that 1 is the usual threshold.

    It is fitted on perturbed copies too, so the directions in which devices and clinics differ count little.
    """

    #: (d,), or (k, d) for a fine-tuned network, to which each of k regions is familiar.
    centre: np.ndarray
    #: (d, d), or (k, d, d).
    whitening: np.ndarray

    @classmethod
    def fit(cls, clean: np.ndarray, perturbed: np.ndarray) -> Self:
        """From the training rows' signatures (n, d), and those of perturbed copies of some of them."""
        centre = (clean.mean(axis=0) + perturbed.mean(axis=0)) / 2
        covariance = (_covariance(clean, centre) + _covariance(perturbed, centre)) / 2
        variance = np.diag(covariance)
        scale = 1 / np.sqrt(variance + 0.01 * variance.mean() + 1e-12)
        values, directions = np.linalg.eigh(covariance * np.outer(scale, scale))
        whitening = scale[:, None] * directions / np.sqrt(values.clip(0) + _SHRINKAGE)
        return cls(centre.astype(np.float32), whitening.astype(np.float32))

    def novelty(self, signatures: np.ndarray) -> np.ndarray:
        """(n,) the distance of each of the `signatures` (n, d) from the nearest region."""
        distances = [np.linalg.norm((signatures - centre) @ whitening, axis=1) for centre, whitening in self.regions()]
        return np.min(distances, axis=0)

    def regions(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each region's centre (d,) and whitening (d, d)."""
        size = self.centre.shape[-1]
        return list(zip(self.centre.reshape(-1, size), self.whitening.reshape(-1, size, size), strict=True))

    def calibrated(self, clean: np.ndarray, perturbed: np.ndarray) -> Self:
        """Put 1 a margin beyond the novelty of nearly all held-out images, and of most of their perturbed copies."""
        edge = max(np.quantile(clean, 0.998), np.quantile(perturbed, 0.95), 1e-6)
        # The fewer the images, the less they say about the next one.
        margin = _MARGIN + 4 / len(clean)
        return type(self)(self.centre, (self.whitening / (margin * edge)).astype(np.float32))


def _covariance(rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
    deviations = rows - centre
    return deviations.T.astype(float) @ deviations / len(rows)


@dataclass(frozen=True)
class OodDetector:
    """A pipeline's out-of-distribution detector."""

    #: The name of the feature whose signatures it reads.
    feature: str
    scorer: NoveltyScorer
