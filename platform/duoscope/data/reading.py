"""From a path to a checked collection."""

import re
import unicodedata
from collections import Counter
from itertools import pairwise

import numpy as np

from duoscope.data.collection import Collection, Problem, refuse
from duoscope.data.layouts import read_layout
from duoscope.data.splits import SPLIT_NAMES
from duoscope.data.survey import survey
from duoscope.errors import DuoscopeError
from duoscope.progress import notice
from duoscope.schema.job import DataSettings


def load_collection(data: DataSettings) -> Collection:
    """The collection with each image's digest. Stops at a problem, unless it may be skipped."""
    collection = read_collection(data)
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
    return collection.where(np.array([item not in bad for item in collection["id"]]))


def read_collection(data: DataSettings) -> Collection:
    """The items as listed, with one spelling for each label and split. No image is opened: a volume is one row."""
    collection = read_layout(data)
    if not len(collection):
        raise DuoscopeError(f"{data.path} has a header but no rows.")

    if data.site:
        collection = collection.with_column(
            "group", [group and f"{data.site}/{group}" for group in collection["group"]]
        )
    groups = sorted(filter(None, collection.table["group"].unique().to_pylist()), key=str.casefold)
    if twins := next((pair for pair in pairwise(groups) if pair[0].casefold() == pair[1].casefold()), None):
        notice("'{}' and '{}' are read as two groups. If they are one patient, spell them alike.".format(*twins))
    labels = [label and " ".join(label.split()) for label in collection["label"]]
    spellings: dict[str, str] = {}
    commonest = {
        label: spellings.setdefault(_as_seen(label), label) for label, _ in Counter(filter(None, labels)).most_common()
    }
    collection = collection.with_column("label", [commonest.get(label) for label in labels])
    splits = [split and SPLIT_NAMES.get(split.casefold(), split) for split in collection["split"]]
    return collection.with_column("split", splits)


def _as_seen(label: str) -> str:
    """Without what a reader does not see: case, invisible characters, and the ways to encode one letter."""
    letters = unicodedata.normalize("NFKC", label).casefold()
    return "".join(letter for letter in letters if unicodedata.category(letter) not in ("Cc", "Cf"))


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
