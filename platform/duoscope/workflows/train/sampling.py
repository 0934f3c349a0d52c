"""Samples of a collection's images. Each follows from their content alone, not from the order of the rows."""

from typing import NamedTuple

import numpy as np

from duoscope.data.bags import sample_volumes
from duoscope.data.collection import DIGEST, Collection, concatenate
from duoscope.tasks import Task


def sample_rows(rows: Collection, most: int) -> Collection:
    """Up to `most` of the rows."""
    return rows.take(np.argsort(rows[DIGEST])[:most])


def sample_volumes_of_each_class(rows: Collection, task: Task, about: int) -> Collection:
    """About `about` rows, as whole volumes, shared equally among the classes that they have."""
    strata = task.strata(task.targets(rows))
    present = np.unique(strata)
    return concatenate([sample_volumes(rows.where(strata == stratum), about // len(present)) for stratum in present])


class ClassSample(NamedTuple):
    rows: Collection
    #: (n,) the one class that each row stands for. See `Task.strata`.
    strata: np.ndarray


def sample_each_class(rows: Collection, task: Task, about: int, fewest: int, most: int | None = None) -> ClassSample:
    """About `about` rows, shared equally among the classes that they have, so that a rare one is not missed.

    `fewest` and `most` bound each class's share.
    """
    strata = task.strata(task.targets(rows))
    present = np.unique(strata)
    share = np.clip(about // len(present), fewest, most)
    order = np.argsort(rows[DIGEST])
    chosen = np.concatenate([order[strata[order] == stratum][:share] for stratum in present])
    return ClassSample(rows.take(chosen), strata[chosen])
