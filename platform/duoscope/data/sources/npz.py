"""A collection from a `.npz` file of images and labels, such as MedMNIST's."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from duoscope.data.collection import Collection
from duoscope.data.findings import Findings
from duoscope.data.images import npz_rows
from duoscope.data.images.formats.arrays import ArrayHeader
from duoscope.data.splits import SPLIT_NAMES
from duoscope.errors import DuoscopeError
from duoscope.storage import files

_IMAGE_WORDS = frozenset({"images", "image", "imgs", "img", "x", "data", "volumes"})
_LABEL_WORDS = frozenset({"labels", "label", "y", "targets", "target"})


def read_npz(path: str) -> Collection:
    """Arrays are paired by their names, such as `train_images` and `train_labels`, or `x_test` and `y_test`."""
    with files.naming(path):
        headers = npz_rows.read_headers(path)
        images = _arrays_by_split(headers, _IMAGE_WORDS)
        labels = _arrays_by_split(headers, _LABEL_WORDS)
        if not images:
            raise DuoscopeError(
                f"{path} has no array of images; its arrays are {', '.join(headers) or 'none'}. Name them `images` "
                "and `labels`, or for a split as in `train_images` and `train_labels`."
            )
        parts = [_read_split(path, split, name, headers[name], labels.get(split)) for split, name in images.items()]
    collection = Collection(pa.concat_tables([part.table for part in parts]), path)
    unread = headers.keys() - {*images.values(), *labels.values()}
    if unread:
        return collection.noting(f"Arrays that are not images or labels were passed over: {', '.join(sorted(unread))}.")
    return collection


def _arrays_by_split(headers: Mapping[str, ArrayHeader], kinds: frozenset[str]) -> dict[str | None, str]:
    """The name of each split's array of one kind. The split is None for an array that names none."""
    found: dict[str | None, str] = {}
    for name in headers:
        words = re.split(r"[\W_]+", name.casefold())
        others = [word for word in words if word not in SPLIT_NAMES]
        if len(others) != 1 or others[0] not in kinds:
            continue
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
        if found.setdefault(split, name) != name:
            raise files.Unreadable(f"its arrays {found[split]} and {name} are named for the same thing; keep one")
    return found


def _read_split(path: str, split: str | None, name: str, header: ArrayHeader, label_array: str | None) -> Collection:
    npz_rows.check_readable(name, header)
    if len(header.shape) < 3 or 0 in header.shape[1:] or header.dtype.kind not in "buif":
        raise files.Unreadable(f"its array {name} is {header.dtype.name} of shape {header.shape}, not rows of images")
    rows = range(header.shape[0])
    labels = _labels(npz_rows.read_array(path, label_array), label_array, len(rows)) if label_array else None
    columns: dict[str, Sequence[str | None]] = {
        "id": [f"{split or 'row'}-{row + 1}" for row in rows],
        "image": [npz_rows.row_locator(path, name, row) for row in rows],
        "label": labels or [None] * len(rows),
        "split": [split] * len(rows),
    }
    return Collection.of(columns, path)


def _labels(values: np.ndarray, name: str, count: int) -> list[str | None]:
    """Each row's label numbers as text. With a column for each class, they are those of the marked columns."""
    if values.ndim not in (1, 2) or len(values) != count:
        raise files.Unreadable(
            f"its array {name} has the shape {values.shape}, not one label for each of {count:,} rows"
        )
    if values.ndim == 1 or values.shape[1] == 1:
        return [_as_text(value) for value in values.ravel().tolist()]
    if not np.isin(values, (0, 1)).all():
        raise files.Unreadable(f"its array {name} has {values.shape[1]} values for each row, and a label is one")
    if not values.any():  # the labels were withheld
        return [None] * count
    return [Findings.of(map(str, np.flatnonzero(row))).cell for row in values]


def _as_text(value: object) -> str | None:
    if isinstance(value, float) and np.isnan(value):
        return None
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
