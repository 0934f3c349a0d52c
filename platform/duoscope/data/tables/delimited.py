"""CSV and TSV files, as people and programs save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from duoscope.data.tables.grid import Grid, Row, grid_of_rows, value_counts
from duoscope.data.tables.headers import find_header, find_header_by_shape, is_data, no_header
from duoscope.errors import DuoscopeError
from duoscope.storage import files

#: What the columns of a file without a header are called, before their numbers.
UNNAMED = "column_"

_DELIMITERS = ",;\t|"
_START_BYTES = 100_000
#: A cell that no header would have: a path, or a picture's file name.
_FILE_NAME = re.compile(r"\S*/\S*\d\S*/\S*|.*\.(jpe?g|png|tiff?|bmp|gif|webp|dcm|nii(\.gz)?)", re.IGNORECASE)
_CODE_FENCE = ["```"]


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    rows_above_header: int
    has_header: bool = True


def read_delimited(path: str, content: bytes, known: set[str]) -> Grid:
    """The grid of a file's `content`. Every row must have a cell for each named column, or its cells may have shifted.

    Args:
        known: The plain headers that show which row is the header, and what separates its cells.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    dialect = _find_dialect(path, content[:_START_BYTES].decode("utf-8-sig", "ignore"), known)
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    rows: Iterator[Row] = itertools.islice(enumerate(reader, 1), dialect.rows_above_header, None)
    try:
        first = next(rows)
        header = list(first[1])
        if not dialect.has_header:
            header = [f"{UNNAMED}{position}" if cell else "" for position, cell in enumerate(header, 1)]
            rows = itertools.chain([first], rows)
        grid = grid_of_rows(path, header, _whole_rows(path, rows, header, dialect.delimiter))
    except csv.Error as error:
        if "unexpected end of data" in str(error):
            raise DuoscopeError(
                f"{path} ends inside a quoted cell. Check its rows' quotes, or copy the file again if it was cut off."
            ) from None
        raise DuoscopeError(f"{path}, line {reader.line_num}: {error}. Check the row's quotes.") from None
    except StopIteration:
        raise no_header(path) from None
    if not content.endswith((b"\n", b"\r", b'"')):
        _refuse_cut_cell(grid)
    return grid


def header_as_first_row(grid: Grid) -> Grid:
    """The grid of a file that turns out to have no header."""
    pairs = zip(grid.header, grid.columns, strict=True)
    columns = [pa.chunked_array([[cell], *column.chunks], pa.string()) for cell, column in pairs]
    header = [f"{UNNAMED}{position}" for position in range(1, len(columns) + 1)]
    first_number = grid.rows[0] - 1 if len(grid) else 1
    return replace(grid, header=header, columns=columns, rows=np.insert(grid.rows, 0, first_number))


def _find_dialect(path: str, start: str, known: set[str]) -> _Dialect:
    """The delimiter is the one that shows the most known names, or else the most columns."""

    def rows(delimiter: str) -> Iterator[list[str]]:
        return csv.reader(io.StringIO(start, newline=""), delimiter=delimiter, skipinitialspace=delimiter == " ")

    def names_a_file(delimiter: str, above: int) -> bool:
        row = next(itertools.islice(rows(delimiter), above, None))
        return any(_FILE_NAME.fullmatch(cell.strip()) for cell in row)

    by_names = {delimiter: find_header(rows(delimiter), known) for delimiter in _DELIMITERS}
    delimiter = max(by_names, key=lambda each: by_names[each][0])
    count, above = by_names[delimiter]
    if count > 1 or (count and not names_a_file(delimiter, above)):
        return _Dialect(delimiter, above)

    by_shape = {delimiter: find_header_by_shape(rows(delimiter)) for delimiter in _DELIMITERS}
    delimiter = max(by_shape, key=lambda each: by_shape[each][0])
    width, above = by_shape[delimiter]
    if not width:
        raise no_header(path)
    # Lists such as `images/a.png 3` have spaces between their cells.
    if width == 1 and files.suffix(path) == ".txt" and not _FILE_NAME.fullmatch(start.split("\n")[above].strip()):
        delimiter = " "
    return _Dialect(delimiter, above, has_header=not names_a_file(delimiter, above))


def _whole_rows(path: str, rows: Iterator[Row], header: Sequence[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold data. Empty cells after the last named column are allowed, and need not be there."""
    width = max((position for position, name in enumerate(header, 1) if name.strip()), default=0)
    for number, row in rows:
        if not is_data(row, header) or row == _CODE_FENCE:
            continue
        if len(row) > width and "".join(row[width:]).strip():
            raise csv.Error(f"it has more cells than the header; quote cells that hold '{delimiter}'")
        if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in row):
            raise csv.Error("a cell that starts with a quote runs on through other rows")
        if len(row) < width:
            raise DuoscopeError(
                f"{path}, row {number} has {len(row)} of the header's {width} cells. Write {delimiter!r} for each "
                "empty cell too, and quote any cell that has a line break. If the file was cut off, copy it again."
            )
        yield number, row


def _refuse_cut_cell(grid: Grid) -> None:
    """Refuse a file without a final line break whose last cell is only the start of a usual value: `NOR`, `NORMAL`."""
    last = grid.columns[-1][-1].as_py() if grid.columns and len(grid) else None
    if not last or last[-1].isdigit():  # patient 1 is no cut-off patient 12
        return
    counts = value_counts(grid.columns[-1])
    if counts[last] > 1 or 2 * len(counts) > len(grid) + 2:
        return
    for value, count in counts.items():
        if count > 1 and value.startswith(last):
            raise DuoscopeError(
                f"{grid.source} seems to be cut off: row {grid.rows[-1]} ends in '{last}', where others have "
                f"'{value}'. Copy the file again, or if it is whole, end it with a line break."
            )
