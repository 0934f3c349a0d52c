"""Tables as people save them, read with every cell as text."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from duoscope.errors import DuoscopeError, suggest

SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".parquet"})
MAX_ROWS_ABOVE_HEADER = 20

Cells = list[str | None]


@dataclass
class Table:
    #: Cells without their outer spaces; an empty one is None.
    columns: dict[str, Cells]
    #: Each row's number in the file, as a spreadsheet shows it.
    rows: list[int]


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise DuoscopeError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DuoscopeError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from None


def read_table(path: Path, names: Mapping[str, Collection[str]], chosen: Mapping[str, str] | None = None) -> Table:
    """Read a CSV, TSV or Parquet file.

    Args:
        names: Each column that the caller knows, with the other headers it goes by. They come back under
            the caller's name; other columns keep their own.
        chosen: The user's choice of header for some of those columns.
    """
    chosen = chosen or {}
    known = {_plain(header) for header in itertools.chain(names, *names.values(), chosen.values())}
    header, rows = _read_parquet(path) if path.suffix.lower() == ".parquet" else _read_delimited(path, known)
    columns: dict[str, Cells] = {}
    for position, name in enumerate(_rename(path, header, names, chosen)):
        cells = [(row[position].strip() or None) if position < len(row) else None for row in rows.values()]
        if name in columns:
            raise DuoscopeError(f"{path} has two columns named '{name}'. Rename one.")
        if name:
            columns[name] = cells
    return Table(columns, list(rows))


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "", header).casefold()


def _rename(
    path: Path, header: list[str], names: Mapping[str, Collection[str]], chosen: Mapping[str, str]
) -> list[str]:
    plain, renamed = [_plain(name) for name in header], [name.strip() for name in header]
    taken = {_plain(name) for name in chosen.values()}
    for name, others in names.items():
        if name in chosen:
            wanted = {_plain(chosen[name])}
            if wanted.isdisjoint(plain):
                raise DuoscopeError(f"{path} has no column '{chosen[name]}'. {suggest(chosen[name], header)}")
        else:
            wanted = ({name} if name in plain else {_plain(other) for other in others}) - taken
        found = [position for position, candidate in enumerate(plain) if candidate in wanted]
        if len(found) > 1:
            raise DuoscopeError(
                f"{path}: '{header[found[0]]}' and '{header[found[1]]}' could both be the {name} column. "
                f"Name just one of them '{name}'."
            )
        for position, candidate in enumerate(plain):
            if position in found:
                renamed[position] = name
            elif candidate == name and renamed[position] not in names.keys() - {name}:
                renamed[position] = f"original_{name}"
    return renamed


def _read_delimited(path: Path, known: set[str]) -> tuple[list[str], dict[int, list[str]]]:
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    # The header is the early row, and the delimiter the one, that show the most known names.
    found, above, delimiter = 0, 0, ","
    for candidate in ",;\t|":
        start = csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=candidate)
        for number, row in enumerate(itertools.islice(start, MAX_ROWS_ABOVE_HEADER)):
            if (count := len(known.intersection(map(_plain, row)))) > found:
                found, above, delimiter = count, number, candidate
    if not found:
        raise DuoscopeError(f"{path} has no header row with a known column, such as {min(known, key=len)}.")

    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: dict[int, list[str]] = {}
    number = above
    try:
        header = next(itertools.islice(reader, above, None))
        width = max(position for position, name in enumerate(header) if name.strip()) + 1
        for number, row in enumerate(reader, above + 2):
            if "".join(row[width:]).strip():
                raise csv.Error(f"it has more cells than the header; quote cells that hold '{delimiter}'")
            if "".join(row).strip() and row != header:
                rows[number] = row
    except csv.Error as error:
        raise DuoscopeError(f"{path}, line {reader.line_num}: {error}. Check the row's quotes.") from None
    return header, rows


def _read_parquet(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        table = parquet.read_table(path)
    except (OSError, pa.ArrowException) as error:
        raise DuoscopeError(f"{path} cannot be read as Parquet: {error}") from None
    columns = ([_as_text(value) for value in column.to_pylist()] for column in table.columns)
    return table.column_names, {number: list(row) for number, row in enumerate(zip(*columns, strict=True), 1)}


def _as_text(value: object) -> str:
    if value is None or value != value or isinstance(value, bytes | dict):
        return ""
    if isinstance(value, list):
        return ";".join(map(_as_text, value))
    # pandas turns an integer column with gaps into floats.
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
