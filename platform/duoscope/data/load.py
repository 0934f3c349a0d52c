"""From a path to a checked collection."""

import re
from collections import Counter

import numpy as np

from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import Collection, Problem, normalise_label, refuse
from duoscope.data.privacy.erasures import without_erased
from duoscope.data.privacy.screening import announce, screen
from duoscope.data.sources.detect import read_layout
from duoscope.data.splits import SPLIT_NAMES
from duoscope.data.survey import survey
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice


def load_collection(data: DataSettings) -> Collection:
    """The collection with each image's digest. Stops at a problem, unless it may be skipped."""
    collection = without_erased(read_collection(data))
    refuse(collection.source, row_problems(collection), "Mend those rows.")
    for note in collection.notes:
        notice(note)
    found = survey(collection, data.site)
    collection, problems = found.collection, found.problems
    if not data.skip_bad:
        refuse(collection.source, problems, "Mend those rows, or leave them out with --skip-bad.")
    for problem in problems:
        notice(f"Skipped {problem.message}")
    bad = {problem.id for problem in problems}
    if len(bad) == len(collection):
        raise DuoscopeError(f"{collection.source} has no usable item.")
    collection = collection.where(np.array([item not in bad for item in collection["id"]]))
    collection = screen(without_erased(collection), data)
    announce(collection)
    return collection


def read_collection(data: DataSettings) -> Collection:
    """The items as listed, with one spelling for each label and split. No image is opened: a volume is one row."""
    collection = read_layout(data)
    if not len(collection):
        raise DuoscopeError(f"{data.path} has a header but no rows.")

    if data.site:
        collection = collection.with_column(
            "group", [group and f"{data.site}/{group}" for group in collection["group"]]
        )
    labels = [label and " ".join(label.split()) for label in collection["label"]]
    spellings: dict[str, str] = {}
    commonest = {
        label: spellings.setdefault(normalise_label(label), label)
        for label, _ in Counter(filter(None, labels)).most_common()
    }
    collection = collection.with_column("label", [commonest.get(label) for label in labels])
    splits = [split and SPLIT_NAMES.get(split.casefold(), split) for split in collection["split"]]
    return collection.with_column("split", splits).noting(*_spelled_twice(collection))


def _spelled_twice(collection: Collection) -> list[str]:
    """Such as `X-ray` and `X ray.`, or `p7` and `P7`. They are kept apart, since only the user can tell."""
    notes = []
    for column in ("label", "group"):
        first: dict[str, str] = {}
        for name in dict.fromkeys(filter(None, collection[column])):
            bare = re.sub(r"(?<=[^\W\d])[ _-](?=\w)|\.0?$", "", normalise_label(name))
            if (other := first.setdefault(bare, name)) != name:
                notes.append(
                    f"The {column}s '{other}' and '{name}' are read as two. If they are one, spell them alike."
                )
                break
    return notes


def row_problems(collection: Collection) -> list[Problem]:
    """What is wrong with the rows themselves: repeated ids, several labels, an unknown split."""
    several = _several_labels(set(collection.label_counts))
    first: dict[str, str | None] = {}
    label_of_image: dict[str, str] = {}
    problems = []
    rows = zip(*(collection[column] for column in ("id", "image", "label", "split")), strict=True)
    for position, (item, image, label, split) in enumerate(rows):
        other = first.get(item) or label_of_image.get(image)
        if label in several:
            reason = f"'{label}' is several labels, and an item can have only one"
        elif label and other and label != other:
            reason = f"it is listed as both '{other}' and '{label}': several labels, and an item can have only one"
        elif item in first:
            reason = "an earlier row has the same id"
        elif split and split not in SPLIT_NAMES:
            reason = f"its split is '{split}'; use train, val or test, or leave it empty"
        else:
            first[item] = label
            if image and label:
                label_of_image[image] = label
            continue
        problems.append(collection.problem("row", position, reason))
    return problems


def _several_labels(labels: set[str]) -> set[str]:
    """Labels that are lists. A comma counts only between other labels: `carcinoma, ductal` is one class."""
    plain = {label.casefold() for label in labels}
    return {
        label
        for label in labels
        if re.search(r"[;|]|^\[.*,.*\]$", label)
        or sum(part.strip() in plain for part in label.casefold().split(",")) > 1
    }
