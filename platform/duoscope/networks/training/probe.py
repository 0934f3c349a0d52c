"""A ridge classifier on an autoencoder's latents, which gives a validation score before there is a classifier.

It is fitted from sums that training gathers as it goes, so it costs no further pass over the images.
"""

import torch
from torch import Tensor
from torch.nn import functional

from duoscope.networks.losses import has_class


def probe_moments(latents: Tensor, targets: Tensor, classes: int) -> Tensor:
    """(d + 1, d + 1 + m) the products [Z'Z | Z'Y], for Z the `latents` (n, d) with a column of ones.

    Y is 1 where a row has a class.
    """
    inputs = _with_ones(latents)
    return inputs.T @ torch.cat([inputs, has_class(targets, classes)], dim=1)


def fit_probe(moments: Tensor) -> Tensor:
    """(d + 1, m) the weights, from the sum of an epoch's moments. Each class counts alike, as under Eq. 6."""
    gram = moments[:, : len(moments)]
    class_sums = moments[:, len(moments) :]
    # The last row belongs to the column of ones, so it holds plain sums and counts.
    rows = gram[-1, -1]
    scatter = gram.diag() - gram[-1] ** 2 / rows
    penalty = torch.diag(1e-2 * scatter + 1e-9)
    class_means = class_sums / class_sums[-1].clamp_min(1)
    overall_mean = gram[:, -1] / rows
    return torch.linalg.solve_ex(gram + penalty, class_means - overall_mean[:, None]).result


def probe_scores(latents: Tensor, probe: Tensor) -> Tensor:
    """(n, m) a score for each class."""
    return _with_ones(latents) @ probe


def _with_ones(latents: Tensor) -> Tensor:
    return functional.pad(latents.double(), (0, 1), value=1)
