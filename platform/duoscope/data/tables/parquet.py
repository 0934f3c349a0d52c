"""Parquet files, whose images may be bytes in a column, as Hugging Face's are."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from duoscope.host.lru import SharedLru
from duoscope.storage import files

#: A row group's images are read together, since Parquet cannot give fewer.
MAX_ROW_GROUP_BYTES = 4 * 2**30

_CELL = re.compile(r"#row=(\d{1,12}),column=(.*)$")
_footers: SharedLru[tuple[Any, list[int]]] = SharedLru(64)
_row_groups: SharedLru[Any] = SharedLru(2)
_archived: SharedLru[pa.Buffer] = SharedLru(1)


class Embedded(str):
    """The locator of an image that is bytes in a cell, and the `name` of the file that it came from, if known."""

    name: str | None = None


def file_of(locator: str) -> str:
    return _CELL.sub("", locator)


@contextmanager
def _opened(location: str, footer: Any = None) -> Iterator[Any]:
    from pyarrow import parquet

    try:
        if files.is_archived(location):  # a zip's member has no random access
            content = _archived.get(files.version(location), lambda: files.read_bytes(location, MAX_ROW_GROUP_BYTES))
            yield parquet.ParquetFile(pa.BufferReader(content), metadata=footer)
        else:
            with files.open_file(location) as file:
                yield parquet.ParquetFile(file, metadata=footer, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        raise files.Unreadable(f"it cannot be read as Parquet ({error})") from None


def _is_binary(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def _leaf(field: pa.Field) -> str | None:
    """The path of the bytes within a column, if it has any."""
    if pa.types.is_struct(field.type) and any(part.name == "bytes" for part in field.type):
        return f"{field.name}.bytes"
    return field.name if _is_binary(field.type) else None


def _values(table: pa.Table) -> pa.ChunkedArray:
    return table.flatten().column(0)


def read_columns(location: str) -> dict[str, list[Any]]:
    """Each column's values. Bytes are not read, but become `Embedded`; Hugging Face's class numbers become names."""
    with _opened(location) as file:
        schema = file.schema_arrow
        plain = file.read([field.name for field in schema if not _leaf(field)], use_threads=False)
        columns = {
            field.name: _embedded(location, file, field) if _leaf(field) else plain[field.name].to_pylist()
            for field in schema
        }
    try:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
    except ValueError:
        raise files.Unreadable("its Hugging Face metadata is corrupt") from None
    for name, feature in (features or {}).items():
        if name in columns and isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            names: dict[Any, str | None] = {-1: None, **dict(enumerate(feature.get("names") or []))}  # -1: withheld
            columns[name] = [names.get(value, value) for value in columns[name]]
    return columns


def _embedded(location: str, file: Any, field: pa.Field) -> list[str | None]:
    leaf, footer = _leaf(field), file.metadata
    position = [footer.schema.column(column).path for column in range(footer.num_columns)].index(leaf)
    present: list[bool] = []
    for group in range(footer.num_row_groups):
        chunk = footer.row_group(group).column(position)
        if chunk.total_uncompressed_size > MAX_ROW_GROUP_BYTES:
            raise files.Unreadable(
                f"a row group holds over {MAX_ROW_GROUP_BYTES // 2**30} GiB of images; save it with row_group_size=100"
            )
        if chunk.statistics is not None and chunk.statistics.null_count == 0:
            present += [True] * chunk.num_values
        else:
            present += _values(file.read_row_group(group, [leaf], use_threads=False)).is_valid().to_pylist()
    named = leaf != field.name and any(part.name == "path" for part in field.type)
    cells = (
        _values(file.read([f"{field.name}.path"], use_threads=False)).to_pylist() if named else [None] * len(present)
    )
    for row in itertools.compress(range(len(present)), present):
        cell = Embedded(f"{location}#row={row + 1},column={leaf}")
        cell.name, cells[row] = cells[row], cell
    return cells


def read_cell(locator: str, limit: int) -> bytes | None:
    """The bytes that an `Embedded` locator names, or None for any other locator."""
    if (cell := _CELL.search(locator)) is None:
        return None
    location, row, leaf = locator[: cell.start()], int(cell[1]) - 1, cell[2]
    version = files.version(location)

    def read_footer() -> tuple[Any, list[int]]:
        with _opened(location) as file:
            sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
            return file.metadata, list(itertools.accumulate(sizes, initial=0))

    def read_row_group() -> Any:
        with _opened(location, footer) as file:
            return file.read_row_group(group, [leaf], use_threads=False).flatten()

    footer, starts = _footers.get(version, read_footer)
    group = bisect.bisect_right(starts, row) - 1
    if not 0 <= row < starts[-1] or not (table := _row_groups.get((version, leaf, group), read_row_group)).num_columns:
        raise files.Unreadable("the Parquet file has no such cell")
    if not isinstance(content := table.column(0)[row - starts[group]].as_py(), bytes) or not content:
        raise files.Unreadable("its cell is empty")
    files.check_size(len(content), limit)
    return content
