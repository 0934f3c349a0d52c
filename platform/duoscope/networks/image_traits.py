"""What a sample of each class shows about how a network should read the images.

Turning scans grey, blackening white borders and standardising each scan all remove differences between devices. Each
would also erase some kind of finding, so it is used only where no class appears to depend on what it removes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from duoscope.networks.scans import WHITE, border_of

# Chroma is how far a pixel's strongest and weakest channels are apart, from 0 to 255.
#: JPEG's rounding stays below this.
_FAINT_CHROMA = 12
#: Even one pixel that departs this far from its image's tint is a coloured mark.
_CLEAR_CHROMA = 32
#: A stronger cast than this is the subject's own colour, as in a fundus photograph.
_STRONGEST_TINT = 64
#: The brightest grey that counts as empty background.
_BLACK = 5
#: The share of a class's images that must show something for it to be more than a stray case.
_LEAST_SHARE = 0.05


@dataclass(frozen=True)
class ImageSummary:
    """The measurements of one image that `ImageTraits` are drawn from."""

    #: Its width and height.
    size: tuple[int, int]
    #: (3,) the grey levels of its darker, middling and brighter tissue. A small lesion hardly moves them.
    levels: np.ndarray
    is_dark: bool
    #: (3,) the cast that its greys have, as each channel's distance from grey where that is greatest.
    tint: np.ndarray
    #: Whether it has colour that a tint does not explain.
    has_colour: bool
    #: Whether a white region at its border is shaped like a finding rather than like padding.
    has_finding_at_border: bool

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        """Measure an RGB image."""
        size = image.size
        image = image.copy()
        image.thumbnail((512, 512), Image.Resampling.BILINEAR)  # large enough to keep a mark of a few pixels
        grey = image.convert("L")
        small = np.asarray(grey.resize((128, 128), Image.Resampling.BILINEAR))
        tissue = small[(small > _BLACK) & (small < WHITE)]
        tint, has_colour = _tint_and_colour(np.asarray(image), np.asarray(grey))
        return cls(
            size=size,
            levels=np.quantile(tissue, [0.1, 0.5, 0.9]) if len(tissue) else np.full(3, small.mean()),
            is_dark=bool(np.median(small) < 90),
            tint=tint,
            has_colour=has_colour,
            has_finding_at_border=_has_finding_at_border(small),
        )


@dataclass(frozen=True)
class ImageTraits:
    """What holds for a collection's training images."""

    #: Some class has colour, or the classes differ in their tint.
    coloured: bool
    #: Nearly all the images are on a dark ground.
    dark: bool
    #: Some class has white findings that touch the border.
    findings_at_border: bool
    #: Brightness or contrast alone tells some two classes apart.
    brightness_matters: bool
    #: The most pixels that any image has along a side.
    longest_side: int
    #: Nearly all have the same ratio of width to height.
    one_shape: bool

    @classmethod
    def of(cls, classes: Sequence[Sequence[ImageSummary]]) -> Self:
        """From a sample of each class, so that a rare class counts as much as a common one."""
        tints = np.array([np.median([image.tint for image in images], axis=0) for images in classes])
        tints_differ = np.ptp(tints, axis=0).max() > _FAINT_CHROMA
        colour_share = max(np.mean([image.has_colour for image in images]) for images in classes)
        border_share = max(np.mean([image.has_finding_at_border for image in images]) for images in classes)
        dark_share = np.mean([image.is_dark for images in classes for image in images])
        levels = [np.array([image.levels for image in images]) for images in classes]
        sizes = np.array([image.size for images in classes for image in images])
        log_ratios = np.log(sizes[:, 0] / sizes[:, 1])
        odd_shape_share = np.mean(np.abs(log_ratios - np.median(log_ratios)) > 0.1)
        return cls(
            coloured=bool(colour_share > _LEAST_SHARE or tints_differ),
            dark=bool(dark_share > 0.9),
            findings_at_border=bool(border_share > 2 * _LEAST_SHARE),
            brightness_matters=any(_separates_classes([own[:, level] for own in levels]) for level in range(3)),
            longest_side=int(sizes.max()),
            one_shape=bool(odd_shape_share <= _LEAST_SHARE),
        )


def _tint_and_colour(pixels: np.ndarray, grey: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the tint (3,) of `pixels` (h, w, 3), and whether they have colour besides it.

    In a tinted scan, colour is a smooth function of brightness. What a parabola leaves unexplained is real colour.
    """
    levels = grey.ravel()
    offsets = pixels.reshape(-1, 3).T.astype(np.int16, order="C") - levels
    if np.ptp(offsets, axis=0).max() <= _FAINT_CHROMA:
        return np.zeros(3), False

    # Least squares over the pixels, solved over the grey levels that occur.
    counts = np.bincount(levels, minlength=256)
    sums = np.stack([np.bincount(levels, channel, minlength=256) for channel in offsets], axis=1)
    powers = np.vander(np.linspace(-1, 1, 256), 3)
    coefficients = np.linalg.lstsq(powers.T @ (counts[:, None] * powers), powers.T @ sums, rcond=None)[0]
    tint_by_level = powers @ coefficients

    occurring = tint_by_level[counts > 0]
    tint = occurring[np.ptp(occurring, axis=1).argmax()]
    # JPEG stores colour coarsely, so the stronger the tint, the further it strays at sharp edges.
    unexplained = np.ptp(offsets - tint_by_level.T[:, levels], axis=0) - np.ptp(tint) / 2
    has_mark = unexplained.max() > _CLEAR_CHROMA
    has_faint_area = np.mean(unexplained > _FAINT_CHROMA) > 0.02
    return tint, bool(has_mark or has_faint_area or np.ptp(tint) > _STRONGEST_TINT)


def _has_finding_at_border(grey: np.ndarray) -> bool:
    """Padding is a sliver along an edge, or a wedge or band that takes in a corner. A finding is more compact."""
    white = grey >= WHITE
    if not border_of(white).any():
        return False
    from scipy import ndimage

    regions, count = ndimage.label(white)
    areas = np.bincount(regions.ravel())
    contacts = np.bincount(border_of(regions), minlength=count + 1)
    is_sliver = areas < 1.5 * contacts
    # A triangle or band has at most 1/8 of its contact's square as its area. A quarter disc has 1/5, and a square 1/4.
    in_corner = np.isin(np.arange(count + 1), regions[[0, 0, -1, -1], [0, -1, 0, -1]])
    is_wedge = in_corner & (areas < 0.16 * contacts**2)
    is_finding = (contacts > 0) & ~is_sliver & ~is_wedge
    return bool(is_finding[1:].any())  # the label 0 is all that is not white


def _separates_classes(values: Sequence[np.ndarray]) -> bool:
    """Whether some two classes' `values`, in grey levels, are far apart for their spread, and not by chance."""
    means = np.array([np.mean(own) for own in values])
    counts = np.array([len(own) for own in values])
    # A difference of a grey level or two is nothing to rely on, however steady it is.
    variances = np.maximum([np.var(own) for own in values], 1)
    gaps = np.abs(means[:, None] - means)
    effect_sizes = gaps / np.sqrt((variances[:, None] + variances) / 2)
    t_statistics = effect_sizes / np.sqrt(1 / counts[:, None] + 1 / counts)
    comparable = np.minimum(counts[:, None], counts) >= 3
    return bool(((effect_sizes > 1.5) & (t_statistics > 4) & comparable).any())
