"""Labels that the images' paths may hold outside class folders. They are offered to the user, and never taken."""

import re
from collections import Counter
from collections.abc import Sequence

from duoscope.config.jobs.base import as_option
from duoscope.data.inference import vocabulary
from duoscope.data.inference.in_tables.labels import describe_counts
from duoscope.data.sources.finder import spread
from duoscope.data.sources.paths import find_in_paths, is_split

#: The word that a name begins with: `normal_0041.png`.
_FIRST_WORD = r"^([^\W\d_]+(?:[ _-][^\W\d_]+)*)[ _.(-]*\d"
#: What follows a name's number: `CXR_0041_1.png`.
_LAST_PART = r"\d[ _-]([^\W\d_]+|\d)\.\w+$"
#: What follows the number of an image's own folder: `study1_positive/`.
_FOLDER_ENDING = r"\d[ _-]([^\W\d_]+)/[^/]+$"
_MOST_CLASSES = 20
_MOST_PATHS = 20_000


def other_labels_note(paths: Sequence[str | None], finer_levels: Sequence[str], *, has_labels: bool) -> str | None:
    """The other ways to take labels from the paths, each with its counts and its setting.

    Args:
        finer_levels: The patterns of the folder levels that could be finer classes.
    """
    present = list(filter(None, paths))
    patterns = [*finer_levels, _FOLDER_ENDING] if has_labels else [_FOLDER_ENDING, _FIRST_WORD, _LAST_PART]
    sample = spread(present, _MOST_PATHS)
    lines = []
    for pattern in patterns:
        if _finds_classes(pattern, sample, is_a_level=pattern in finer_levels):
            counts = Counter(filter(None, find_in_paths(pattern, present)))
            lines.append(f"  {describe_counts(dict(counts.most_common()))}: {as_option('data.label_pattern', pattern)}")
    if not lines:
        return None
    opening = (
        "The paths could give other labels:" if has_labels else "No labels were found. The paths could give these:"
    )
    return "\n".join([opening, *lines])


def _finds_classes(pattern: str, paths: Sequence[str], *, is_a_level: bool) -> bool:
    counts = Counter(filter(None, find_in_paths(pattern, paths)))
    if len(counts) < 2 or counts.total() < 0.9 * len(paths):
        return False
    if is_a_level:
        return True
    not_classes = vocabulary.VIEW | vocabulary.CAMERA | vocabulary.CONTAINER | vocabulary.PATIENT
    if len(counts) > min(_MOST_CLASSES, len(paths) / 4):
        return False
    if all(value.lower() in not_classes or is_split(value) for value in counts):
        return False
    # A last digit that tells one patient's scans apart is a running number. A class adds nothing to a name.
    return pattern != _LAST_PART or len({re.sub(pattern, lambda match: match[0][0], path) for path in paths}) == len(
        paths
    )
