"""How to recognise the files that `--out` writes, so that a command replaces only its own earlier output.

Each is known by its content, as every release has written it. One to which the user has added a column is theirs.
"""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from duoscope.errors import DuoscopeError
from duoscope.features.registry import feature_class
from duoscope.host.outputs import OutputKind

#: The columns of a table of classifications that come before and after the classes' `p_NAME`.
_FIRST_COLUMNS = ["id", "label", "unfamiliar"]
_LAST_COLUMNS = ["model", "error", "frames"]
_RUN_LINE = re.compile(r"\S+ Q0 \S+ \d+ \S+ duoscope-\S+\n")


def _holds_classifications(path: Path) -> bool:
    if path.suffix.lower() == ".parquet":
        return _are_classification_columns(_parquet_schema(path).names)
    with path.open(newline="", encoding="utf-8") as file:
        rows = csv.reader(file)
        try:
            header = next(rows)
            return _are_classification_columns(header) and all(len(row) == len(header) for row in rows)
        except csv.Error:
            return False


def _are_classification_columns(names: Sequence[str]) -> bool:
    if list(names[2:3]) in (["labels"], ["grade"]):  # what a multi-label or an ordinal task adds
        names = [*names[:2], *names[3:]]
    probabilities = [name for name in names if name.startswith("p_")]
    expected = [*_FIRST_COLUMNS, *probabilities, *_LAST_COLUMNS]
    return bool(probabilities) and list(names) in (expected, expected[:-1])  # `frames` is new in 0.4.0


def _holds_vectors(path: Path) -> bool:
    schema = _parquet_schema(path)
    if schema.metadata:  # pandas and the like leave some, and we leave none
        return False
    first, *others = schema
    return first.name == "id" and bool(others) and all(map(_is_feature_column, others))


def _is_feature_column(column: pa.Field) -> bool:
    if not (pa.types.is_list(column.type) or pa.types.is_map(column.type)):
        return False
    try:
        feature_class(column.name)
    except DuoscopeError:
        return False
    return True


def _parquet_schema(path: Path) -> pa.Schema:
    from pyarrow import parquet

    return parquet.read_schema(path)


def _holds_trec_run(path: Path) -> bool:
    with path.open(encoding="utf-8") as file:
        return all(map(_RUN_LINE.fullmatch, file))


CLASSIFICATIONS = OutputKind("a table of classifications", (".csv", ".parquet"), _holds_classifications)
VECTORS = OutputKind("a table of vectors", (".parquet", ".pq"), _holds_vectors)
TREC_RUN = OutputKind(
    "a TREC run",
    (".txt", ".run"),
    _holds_trec_run,
    any_extension_but=(
        *(".csv", ".xlsx", ".parquet", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".html", ".pdf", ".zip", ".gz"),
        *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".dcm", ".nii", ".npy", ".npz"),
    ),
)
