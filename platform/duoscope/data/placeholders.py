"""Content that stands in for something missing, such as a blank image. Its copies do not make two patients one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.image_file import content_digest

#: The column in which `survey` marks such rows. A collection without any lacks it.
PLACEHOLDER = "_placeholder"

#: What this many groups share is no one's own: a picture that says "no image", or the text "No acute findings."
_FEWEST_GROUPS = 10
_TEXTS_AT_ONCE = 4096


def content_digests(collection: Collection) -> list[str]:
    """The digest of each item's image, or without one of its text."""
    digests = collection[DIGEST]
    without_image = np.flatnonzero(~collection.has(DIGEST))
    for start in range(0, len(without_image), _TEXTS_AT_ONCE):
        rows = without_image[start : start + _TEXTS_AT_ONCE]
        # Taking from a slice spares Arrow from joining all the table's chunks each time.
        span = replace(collection, table=collection.table.slice(rows[0], rows[-1] - rows[0] + 1))
        for row, text in zip(rows.tolist(), span.take(rows - rows[0]).texts, strict=True):
            digests[row] = content_digest(text.encode())
    return digests


def find_placeholders(collection: Collection, blank: Sequence[bool]) -> list[bool]:
    """For each row, whether its image is `blank`, or many groups share its image (or without one, its text)."""
    contents = content_digests(collection)
    holders = set(zip(contents, collection["group"], strict=True))
    group_counts = Counter(content for content, group in holders if group)
    return [
        is_blank or group_counts.get(content, 0) >= _FEWEST_GROUPS
        for content, is_blank in zip(contents, blank, strict=True)
    ]


def has_placeholder(collection: Collection) -> np.ndarray:
    """(n,) True for the rows that `survey` marked."""
    if PLACEHOLDER in collection.table.column_names:
        return collection.has(PLACEHOLDER)
    return np.zeros(len(collection), bool)
