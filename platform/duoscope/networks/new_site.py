"""Making a new site familiar to a fine-tuned network, while all else that its parent refused stays unfamiliar."""

import numpy as np

from duoscope.classify.ood import NoveltyScorer

_FOLDS = 5
#: The edge of a site's region lies this far beyond nearly all of its held-out images.
_MARGIN = 1.15
#: About the novelty of a typical training image. No site is taken to vary less than that.
_TYPICAL_NOVELTY = 0.5


def with_new_site(
    parent: NoveltyScorer, signatures: np.ndarray, targets: np.ndarray, groups: np.ndarray
) -> NoveltyScorer:
    """Add a region around a site's images to the parent's regions, unless they lie well within those already.

    A site has few val rows, and an edge set by those alone would need so wide a margin that other kinds of image
    fell within it. So every row is held out in turn.

    Args:
        signatures: (n, d) of the site's train and val rows.
        targets: (n,) their classes, each of which must fit within the region.
        groups: (n,) their patients, whose images are held out together.
    """
    if _edge(parent.novelty(signatures), targets) <= 1:
        return parent
    regions = parent.regions()
    _, parent_whitening = regions[0]

    _, group_numbers = np.unique(groups, return_inverse=True)
    folds = group_numbers % _FOLDS if group_numbers.any() else np.arange(len(groups)) % _FOLDS
    held_out_novelty = np.zeros(len(signatures))
    for fold in np.unique(folds):
        held_out = folds == fold
        held_out_novelty[held_out] = _region(signatures[~held_out], parent_whitening).novelty(signatures[held_out])

    site = _region(signatures, parent_whitening)
    edge = max(_edge(held_out_novelty, targets), _TYPICAL_NOVELTY)
    centres, whitenings = zip(*regions, (site.centre, site.whitening / edge), strict=True)
    return NoveltyScorer(np.stack(centres).astype(np.float32), np.stack(whitenings).astype(np.float32))


def _edge(novelty: np.ndarray, targets: np.ndarray) -> float:
    """The novelty within which the images of every class lie, but for a stray one."""
    return _MARGIN * max(float(np.quantile(novelty[targets == target], 0.95)) for target in np.unique(targets))


def _region(signatures: np.ndarray, parent_whitening: np.ndarray) -> NoveltyScorer:
    """The parent's shape, moved to the site's mean and stretched in the directions in which the site varies.

    It is scaled so that no distance is longer than in the parent's shape.
    """
    centre = signatures.mean(axis=0)
    whitened = (signatures - centre).astype(float) @ parent_whitening
    variances, directions = np.linalg.eigh(whitened.T @ whitened / len(whitened))
    parent_variance = _TYPICAL_NOVELTY**2 / len(centre)
    return NoveltyScorer(centre, parent_whitening @ directions / np.sqrt(1 + variances.clip(0) / parent_variance))
