"""JSON and JSON Lines files, and any other records of named values, as grids."""

import io
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from duoscope.data.tables.grid import BATCH_ROWS, Grid, tidied
from duoscope.errors import DuoscopeError
from duoscope.storage import files

#: Records may have more keys than this between them only if most have most of them.
MAX_SPARSE_KEYS = 1000
#: Objects within objects become columns down to this depth, and JSON text below it.
_MAX_DEPTH = 4
_SPLIT_KEYS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}

#: A record's number in its file, and its values by their names.
Record = tuple[int, Mapping[str, object]]


def read_json(path: str, content: bytes) -> Grid:
    """An object on each line, one list of objects, or one object that has such a list for each split."""
    return grid_of_records(path, _objects(path, _values(path, content)))


def _values(path: str, content: bytes) -> Iterator[tuple[int, object]]:
    start = content[:4096].decode("utf-8-sig", "ignore").lstrip()
    if start.startswith("[") or start.partition("\n")[0].strip() == "{" or b"\n" not in content.strip():
        text = content.decode("utf-8-sig")
        yield from enumerate(_listed(_parse(path, text, 1)) if text.strip() else [], 1)
        return
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig"), 1):
        if line.strip():
            yield number, _parse(path, line.rstrip(), number)


def _parse(path: str, text: str, first_line: int) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        reason = getattr(error, "msg", "Too long or too deep")
        raise DuoscopeError(f"{path}, line {line}: {reason}. Write one JSON object on each line.") from None


def _listed(document: object) -> list[object]:
    """The records of a file that is one JSON value."""
    if isinstance(document, list):
        return document
    if isinstance(document, dict) and document and all(map(_is_list_of_objects, document.values())):
        if document.keys() <= _SPLIT_KEYS:
            return [{"split": split, **record} for split, records in document.items() for record in records]
        if len(document) == 1:
            return next(iter(document.values()))
    return [document]


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _objects(path: str, values: Iterable[tuple[int, object]]) -> Iterator[Record]:
    for number, value in values:
        if not isinstance(value, dict):
            raise DuoscopeError(f"{path}, row {number} is not a JSON object. Write one on each line.")
        if value:
            yield number, value


def grid_of_records(source: str, records: Iterable[Record]) -> Grid:
    """A column for each key that any record has. A nested object's keys are dotted: `Description.Caption`."""
    chunks: dict[str, list[pa.Array]] = {}
    numbers: list[int] = []
    filled = 0
    remaining = iter(records)
    while True:
        batch = list(itertools.islice(remaining, BATCH_ROWS))
        if not batch:
            break
        flat = [dict(_flattened(record)) for _, record in batch]
        for name in itertools.chain.from_iterable(flat):
            if name not in chunks:
                chunks[name] = [pa.nulls(len(numbers), pa.string())]
        numbers += [number for number, _ in batch]
        filled += sum(map(len, flat))
        if len(chunks) > MAX_SPARSE_KEYS and 2 * filled < len(chunks) * len(numbers):
            raise files.Unreadable(
                f"its records have {len(chunks):,} keys between them, such as '{list(chunks)[-1]}', and each would be "
                "a column; give the records the same keys"
            )
        for name, column in chunks.items():
            column.append(tidied([record.get(name) for record in flat]))
    named = {name: column for name, column in chunks.items() if name.strip()}
    columns = [pa.chunked_array(column, pa.string()) for column in named.values()]
    return Grid(source, [name.strip() for name in named], columns, np.array(numbers, int))


def _flattened(record: Mapping[str, object], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict) and value and "path" not in value and depth < _MAX_DEPTH:
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, as_text(value)


def as_text(value: object) -> str:
    """A typed value as a cell. A list's values have semicolons between them."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        if "path" in value:  # Hugging Face's way to write an image
            return as_text(value["path"])
        return json.dumps(value, default=str, ensure_ascii=False)
    if value is None or value != value or isinstance(value, bytes):
        return ""
    if isinstance(value, list):
        return ";".join(map(as_text, value))
    if isinstance(value, float) and value.is_integer():  # pandas turns an integer column with gaps into floats
        return str(int(value))
    return str(value)
