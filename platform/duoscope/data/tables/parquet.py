"""Parquet files, whose images may be bytes in a column, as Hugging Face's are."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from duoscope.host.lru import SharedLru
from duoscope.storage import files

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData, ParquetFile

    from duoscope.data.tables.grid import Grid, Texts

#: A row group's images are read together, since Parquet cannot give fewer.
MAX_ROW_GROUP_BYTES = 4 * 2**30

_CELL = re.compile(r"#row=(\d{1,12}),column=(.*)$")
#: Each file's footer, and the row at which each of its row groups starts.
_footers: "SharedLru[tuple[FileMetaData, list[int]]]" = SharedLru(64)
_row_groups: SharedLru[pa.Table] = SharedLru(2)
_archived: SharedLru[bytes] = SharedLru(1)


def file_of(locator: str) -> str:
    """The file that a locator is in."""
    return _CELL.sub("", locator)


@contextmanager
def _opened(location: str, footer: "FileMetaData | None" = None) -> "Iterator[ParquetFile]":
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


def read_grid(location: str) -> "Grid":
    """Each column as text. Bytes are not read, but become locators; Hugging Face's class numbers become names."""
    # Every process that decodes an image imports this module, and few of them need Arrow's kernels.
    from duoscope.data.tables.grid import Grid, mapped, texts

    columns: dict[str, Texts] = {}
    embedded: dict[str, Texts] = {}
    with _opened(location) as file:
        schema = file.schema_arrow
        count = file.metadata.num_rows
        for field in schema:
            leaf = _path_of_bytes(field)
            if leaf is None:
                columns.update(_text_columns(field.name, file.read([field.name], use_threads=False).column(0)))
                continue
            names = _file_names(file, field)
            cells = zip(itertools.count(1), _has_bytes(file, leaf), names)
            columns[field.name] = texts(
                f"{location}#row={row},column={leaf}" if has_bytes else name for row, has_bytes, name in cells
            )
            embedded[field.name] = texts(names)
    for name, class_names in _class_names(schema).items():
        if name in columns:
            columns[name] = mapped(columns[name], class_names)
    return Grid(location, list(columns), list(columns.values()), np.arange(1, count + 1), embedded=embedded)


def _text_columns(name: str, column: pa.ChunkedArray) -> "Iterator[tuple[str, Texts]]":
    """The column as text, or a dotted column for each field of a struct."""
    from duoscope.data.tables.grid import tidied
    from duoscope.data.tables.json_records import as_text

    kind = column.type
    if pa.types.is_struct(kind) and kind.get_field_index("path") < 0:
        for field, part in zip(kind, column.flatten(), strict=True):
            yield from _text_columns(f"{name}.{field.name}", part)
        return
    if pa.types.is_string(kind) or pa.types.is_integer(kind):
        chunks = [chunk.cast(pa.string()) for chunk in column.chunks]
    else:
        chunks = [list(map(as_text, chunk.to_pylist())) for chunk in column.chunks]
    yield name, pa.chunked_array(list(map(tidied, chunks)), pa.string())


def _class_names(schema: pa.Schema) -> dict[str, dict[str, str | None]]:
    """For each of Hugging Face's class columns, the name of each number. -1 is a label that was withheld."""
    try:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
    except ValueError:
        raise files.Unreadable("its Hugging Face metadata is corrupt") from None
    found: dict[str, dict[str, str | None]] = {}
    for column, feature in (features or {}).items():
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            names = {str(number): str(name) for number, name in enumerate(feature.get("names") or [])}
            found[column] = {"-1": None, **names}
    return found


def _path_of_bytes(field: pa.Field) -> str | None:
    """The path of the bytes within a column, if it has any."""
    kind = field.type
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        return f"{field.name}.bytes"
    is_binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)
    return field.name if is_binary else None


def _has_bytes(file: "ParquetFile", leaf: str) -> list[bool]:
    """Whether each row has bytes at `leaf`. The footer usually tells, without reading them."""
    footer = file.metadata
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
            present += file.read_row_group(group, [leaf], use_threads=False).flatten().column(0).is_valid().to_pylist()
    return present


def _file_names(file: "ParquetFile", field: pa.Field) -> list[str | None]:
    """The name of the file that each row's bytes came from, where the column says."""
    if pa.types.is_struct(field.type) and field.type.get_field_index("path") >= 0:
        names = file.read([f"{field.name}.path"], use_threads=False).flatten().column(0).to_pylist()
        return [name or None for name in names]
    return [None] * file.metadata.num_rows


def read_cell(locator: str, limit: int) -> bytes | None:
    """The bytes of the cell that a locator names, or None if it names a file."""
    cell = _CELL.search(locator)
    if cell is None:
        return None
    location = locator[: cell.start()]
    row = int(cell[1]) - 1
    leaf = cell[2]
    version = files.version(location)

    def read_footer() -> "tuple[FileMetaData, list[int]]":
        with _opened(location) as file:
            sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
            return file.metadata, list(itertools.accumulate(sizes, initial=0))

    def read_row_group() -> pa.Table:
        with _opened(location, footer) as file:
            return file.read_row_group(group, [leaf], use_threads=False).flatten()

    footer, starts = _footers.get(version, read_footer)
    group = bisect.bisect_right(starts, row) - 1
    table = _row_groups.get((version, leaf, group), read_row_group) if 0 <= row < starts[-1] else None
    if table is None or not table.num_columns:
        raise files.Unreadable("the Parquet file has no such cell")
    content = table.column(0)[row - starts[group]].as_py()
    if not isinstance(content, bytes) or not content:
        raise files.Unreadable("its cell is empty")
    files.check_size(len(content), limit)
    return content
