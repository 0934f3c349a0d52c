"""Which frames of the diseased volumes a pipeline's SVMs learn from: those that show the disease (mi-SVM).

The choice is made by ridge regression on the image features, which is quick enough to be refitted many times. Each
frame is scored by a fit that never saw its patient, or it would be known by the patient's looks and not by a lesion.
"""

import numpy as np
from scipy import sparse

from duoscope.data.bags import Bags
from duoscope.data.collection import Collection
from duoscope.data.splits import leakage_groups, stratified_group_split
from duoscope.data.vectors import Matrix, Vectors
from duoscope.tasks.base import Task

_ROUNDS = 4
_FOLDS = 4
#: Longer vectors are projected to this length.
_MOST_DIMENSIONS = 512
#: Times the features' mean variance.
_RIDGE = 10
#: Besides the witnesses, a frame is kept if it looks more like its finding than this share of the frames without it.
_ABOVE_HEALTHY = 0.99


def rows_to_learn_from(train: Collection, vectors: Vectors, task: Task, healthy: np.ndarray, seed: int) -> np.ndarray:
    """(n,) False for the frames that their volume's label does not seem to be true of.

    Args:
        train: The n labelled training rows.
        vectors: Theirs, of the image features.
        task: That of the rows.
        healthy: (m,) True for the healthy classes.
        seed: Of the folds and the projection.
    """
    targets = task.targets(train)
    indicators = task.indicators(targets)
    bags = Bags.of(train, indicators, healthy, exclusive=task.exclusive)
    if bags is None or not vectors.matrices:
        return np.ones(len(train), bool)
    features = _joined([_shortened(matrix, seed) for matrix in vectors.matrices.values()])
    folds = stratified_group_split(leakage_groups(train), targets, [1 / _FOLDS] * _FOLDS, seed)

    weights = np.ones(len(train))
    for _ in range(_ROUNDS):
        scores = _out_of_fold_scores(features, indicators == 1, weights, folds)
        weights = np.bincount(bags.stand_ins(scores), minlength=len(train)).astype(float)
    return bags.true_rows(scores) | _looks_diseased(scores, bags)


def _shortened(matrix: Matrix, seed: int) -> np.ndarray:
    if matrix.shape[1] > _MOST_DIMENSIONS:
        return matrix @ np.random.default_rng(seed).standard_normal((matrix.shape[1], _MOST_DIMENSIONS), np.float32)
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _joined(matrices: list[np.ndarray]) -> np.ndarray:
    """(n, d) side by side, each centred and with the same variance in all."""
    centred = [np.asarray(matrix - matrix.mean(axis=0), np.float32) for matrix in matrices]
    return np.hstack([matrix / (np.linalg.norm(matrix) or 1) for matrix in centred])


def _out_of_fold_scores(
    features: np.ndarray, present: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """(n, m) from a regression of `present` (n, m) on the rows of the other folds, each with its weight."""
    scores = np.zeros(present.shape)
    for fold in np.unique(folds):
        fitted = (folds != fold) & (weights > 0)
        if not fitted.any():
            continue
        weight = weights[fitted]
        mean = np.average(features[fitted], axis=0, weights=weight).astype(np.float32)
        base_rates = np.average(present[fitted], axis=0, weights=weight)
        centred = features[fitted] - mean
        weighted = centred.T * weight.astype(np.float32)
        gram = weighted @ centred
        penalty = _RIDGE * np.trace(gram) / len(gram) or 1
        coefficients = np.linalg.solve(gram + penalty * np.eye(len(gram)), weighted @ (present[fitted] - base_rates))
        scores[folds == fold] = (features[folds == fold] - mean) @ coefficients + base_rates
    return scores


def _looks_diseased(scores: np.ndarray, bags: Bags) -> np.ndarray:
    """(n,) so that a volume which is diseased throughout keeps more than its few witnesses."""
    looks_diseased = np.zeros(len(scores), bool)
    for finding in np.flatnonzero(~bags.healthy):
        has_it = bags.findings[:, finding]
        if not has_it.all():
            looks_diseased |= has_it & (scores[:, finding] > np.quantile(scores[~has_it, finding], _ABOVE_HEALTHY))
    return looks_diseased
