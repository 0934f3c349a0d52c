"""A collection's rows themselves: which repeat others, and what is or may be wrong with them. No image is opened."""

import re

import numpy as np
import pyarrow.compute as pc

from duoscope.data.collection import COLUMNS, ROW, Collection, Problem, normalise_label
from duoscope.data.sources.paths import is_split
from duoscope.data.tables.grid import cells_of, codes_of, count_distinct, value_counts


def merge_repeated_rows(collection: Collection) -> Collection:
    """Make one item of the rows that repeat an image and agree in all our columns, such as one row for each box.

    Any other column in which they differ is empty for that item.
    """
    table = collection.table
    if count_distinct(table["id"]) == len(collection):
        return collection
    positions = np.arange(len(collection))
    # A row without an image is never merged, so it is its own key.
    keys = [np.where(collection.has("image"), -1, positions), *(codes_of(table[name]) for name in COLUMNS)]
    _, first_rows, sets = np.unique(np.stack(keys, axis=1), axis=0, return_index=True, return_inverse=True)
    repeats = len(collection) - len(first_rows)
    if not repeats:
        return collection

    first_of_row = first_rows[sets.ravel()]
    merged = collection
    for name in table.column_names:
        if name not in (*COLUMNS, ROW):
            codes = codes_of(table[name])
            differs = np.isin(positions, first_of_row[codes != codes[first_of_row]])
            merged = merged.with_column(name, pc.if_else(differs, None, table[name]))
    note = f"{repeats:,} rows repeat an earlier one's image and label, and were read with it as one item."
    return merged.take(np.sort(first_rows)).noting(note)


def row_problems(collection: Collection) -> list[Problem]:
    """Repeated ids, several labels on one item, and unknown splits."""
    table = collection.table
    several = set() if collection.task == "multilabel" else lists_among(set(collection.cell_counts))
    unknown_splits = {split for split in value_counts(table["split"]) if not is_split(split)}
    repeats = any(count_distinct(table[name]) + table[name].null_count < len(collection) for name in ("id", "image"))
    if not several and not unknown_splits and not repeats:
        return []

    label_of_item: dict[str | None, str | None] = {}
    label_of_image: dict[str | None, str] = {}
    problems = []
    rows = zip(*(cells_of(table[column]) for column in ("id", "image", "label", "split")), strict=True)
    for position, (item, image, label, split) in enumerate(rows):
        other = label_of_item.get(item) or label_of_image.get(image)
        if label in several:
            reason = f"'{label}' is several labels, and an item can have only one"
        elif label and other and label != other:
            reason = f"it is listed as both '{other}' and '{label}': several labels, and an item can have only one"
        elif item in label_of_item:
            reason = "an earlier row has the same id"
        elif split in unknown_splits:
            reason = f"its split is '{split}'; use train, val or test, or leave it empty"
        else:
            label_of_item[item] = label
            if image and label:
                label_of_image[image] = label
            continue
        problems.append(collection.problem("row", position, reason))
    return problems


def lists_among(labels: set[str]) -> set[str]:
    """The labels that are lists. A comma counts only between other labels: `carcinoma, ductal` is one class."""
    known = {label.casefold() for label in labels}

    def is_list(label: str) -> bool:
        has_separator = re.search(r"[;|]|^\[.*,.*\]$", label) is not None
        return has_separator or sum(part.strip() in known for part in label.casefold().split(",")) > 1

    return set(filter(is_list, labels))


def spelling_notes(collection: Collection) -> list[str]:
    """Name labels or groups such as `X-ray` and `X ray.`, or `p7` and `P7`. Only the user can tell if they are one."""
    notes = []
    for column in ("label", "group"):
        spellings: dict[str, str] = {}
        listed = collection.listed_classes if column == "label" else ()
        for name in listed or collection.table[column].drop_null().unique().to_pylist():
            bare = re.sub(r"(?<=[^\W\d])[ _-](?=\w)|\.0?$", "", normalise_label(name))
            other = spellings.setdefault(bare, name)
            if other != name:
                notes.append(
                    f"The {column}s '{other}' and '{name}' are read as two. If they are one, spell them alike."
                )
                break
    return notes
