"""From a path to a checked collection."""

import re
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count

import numpy as np

from duoscope.data import tables
from duoscope.data.collection import DIGEST, Collection, Problem, refuse
from duoscope.data.folders import read_folder
from duoscope.data.images import BadImage, check_image
from duoscope.data.manifests import read_manifest
from duoscope.data.splits import SPLIT_NAMES
from duoscope.errors import DuoscopeError
from duoscope.progress import notice, step
from duoscope.schema.job import DataSettings


def load_collection(data: DataSettings) -> Collection:
    """The collection with each image's digest. Stops at a problem, unless it may be skipped."""
    collection = read_collection(data)
    refuse(collection.source, row_problems(collection), "Mend those rows.")
    collection, problems = check_content(collection)
    if not data.skip_bad:
        refuse(collection.source, problems, "Mend those rows, or leave them out with --skip-bad.")
    for problem in problems:
        notice(f"Skipped {problem.message}")
    bad = {problem.id for problem in problems}
    if len(bad) == len(collection):
        raise DuoscopeError(f"{collection.source} has no usable item.")
    return collection.where(np.array([item not in bad for item in collection["id"]]))


def read_collection(data: DataSettings) -> Collection:
    """The items as listed, with one spelling for each label and split. No image is opened."""
    if data.path.is_dir():
        collection = read_folder(data.path)
    elif not data.path.exists():
        raise DuoscopeError(f"{data.path} does not exist.")
    elif data.path.suffix.lower() in tables.SUFFIXES:
        collection = read_manifest(data.path, {str(name): header for name, header in data.columns.items()})
    else:
        raise DuoscopeError(f"{data.path} is not a collection. Give a folder, or a CSV or Parquet manifest.")
    if not len(collection):
        raise DuoscopeError(f"{data.path} has a header but no rows.")

    if data.site:
        collection = collection.with_column(
            "group", [group and f"{data.site}/{group}" for group in collection["group"]]
        )
    labels = [label and " ".join(label.split()) for label in collection["label"]]
    spelling: dict[str, str] = {}
    for label, _ in Counter(filter(None, labels)).most_common():
        spelling.setdefault(label.casefold(), label)
    collection = collection.with_column("label", [label and spelling[label.casefold()] for label in labels])
    splits = [split and SPLIT_NAMES.get(split.casefold(), split) for split in collection["split"]]
    return collection.with_column("split", splits)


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


def check_content(collection: Collection) -> tuple[Collection, list[Problem]]:
    """The collection with its images' digests, and the rows that have nothing usable."""

    def check(paths: list[str | None]) -> list[str | BadImage | None]:
        outcomes: list[str | BadImage | None] = []
        for path in paths:
            try:
                outcomes.append(check_image(path) if path else None)
            except BadImage as error:
                outcomes.append(BadImage(f"{path}: {error}"))
        return outcomes

    paths = collection["image"]
    outcomes = []
    with (
        step(f"Checking {len(paths):,} items", len(paths)) as advance,
        ThreadPoolExecutor(cpu_count()) as pool,
    ):
        for chunk in pool.map(check, (paths[start : start + 64] for start in range(0, len(paths), 64))):
            outcomes += chunk
            advance(len(chunk))
    problems = [
        collection.problem("image", position, str(outcome or "it has neither an image nor text"))
        for position, (outcome, text) in enumerate(zip(outcomes, collection.texts, strict=True))
        if isinstance(outcome, BadImage) or not (outcome or text)
    ]
    digests = [outcome if isinstance(outcome, str) else None for outcome in outcomes]
    return collection.with_column(DIGEST, digests), problems


def conflicting_copies(collection: Collection) -> list[Problem]:
    """Identical image files under different labels."""
    labels: dict[str, set[str]] = defaultdict(set)
    problems = []
    for position, (digest, label) in enumerate(zip(collection[DIGEST], collection["label"], strict=True)):
        if digest and label:
            if others := labels[digest] - {label}:
                problems.append(collection.problem("note", position, f"a copy is labelled '{min(others)}'"))
            labels[digest].add(label)
    return problems
