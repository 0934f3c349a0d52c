"""Content that stands in for something missing, such as a blank image. Its copies do not make two patients one."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from duoscope.data.collection import DIGEST, Collection

#: The column in which `survey` marks such rows. A collection without any lacks it.
PLACEHOLDER = "_placeholder"

#: What this many groups share is no one's own: a picture that says "no image", or the text "No acute findings."
_FEWEST_GROUPS = 10


def find_placeholders(collection: Collection, blank: Sequence[bool]) -> list[bool]:
    """For each row, whether its image is `blank`, or many groups share its image (or without one, its text)."""
    contents = [digest or text for digest, text in zip(collection[DIGEST], collection.texts, strict=True)]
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
