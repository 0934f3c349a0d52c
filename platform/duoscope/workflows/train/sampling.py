"""Samples of a collection's images. Each follows from their content alone, not from the order of the rows."""

import numpy as np

from duoscope.data.collection import DIGEST, Collection


def sample_rows(rows: Collection, most: int) -> Collection:
    """Up to `most` of the rows."""
    return rows.take(np.argsort(rows[DIGEST])[:most])


def sample_each_class(rows: Collection, most: int) -> Collection:
    """Up to `most` rows of each label, so that a rare one is not missed."""
    order = np.argsort(rows[DIGEST])
    labels, numbers = np.unique(rows["label"], return_inverse=True)
    ordered_numbers = numbers[order]
    return rows.take(np.concatenate([order[ordered_numbers == number][:most] for number in range(len(labels))]))
