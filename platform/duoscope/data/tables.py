"""Tables as people save them, read with every cell as text."""

import csv
import io
import itertools
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duoscope.data import files, markup, parquet
from duoscope.data.markup import plain
from duoscope.errors import DuoscopeError, suggest
from duoscope.progress import notice

JSON_SUFFIXES = frozenset({".jsonl", ".ndjson", ".json"})
SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".xml", ".nxml"}) | JSON_SUFFIXES
MAX_ROWS_ABOVE_HEADER = 20
MAX_BYTES = 8 * 2**30

Cells = list[str | None]
#: Each column that a caller knows, with the other headers that it goes by.
Names = Mapping[str, Collection[str]]
#: A header, and the rows by their numbers.
Grid = tuple[list[str], Sequence[tuple[int, Sequence[str]]]]


@dataclass
class Table:
    #: Cells without their outer spaces; an empty one is None.
    columns: dict[str, Cells]
    #: Each row's number in the file, as a spreadsheet shows it.
    rows: list[int]

    def column(self, name: str) -> Cells:
        return self.columns.get(name, [None] * len(self.rows))


def read_text(path: str | Path) -> str:
    try:
        with files.naming(path):
            return files.read_bytes(files.absolute(path), MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DuoscopeError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from None


def read_table(path: str | Path, names: Names, chosen: Mapping[str, str] | None = None) -> Table:
    """Read a CSV, TSV, xlsx, JSON Lines, Parquet or XML file.

    Args:
        names: The columns in it come back under the caller's name; others keep their own.
        chosen: The user's choice of header for some of those columns.
    """
    location, chosen = files.absolute(path), chosen or {}
    known, suffix = known_headers(names, chosen), files.suffix(location)
    with files.naming(location):
        if suffix == ".parquet":
            grid = _read_parquet(location)
        elif suffix == ".xlsx":
            grid = _read_workbook(location, set().union(*known))
        elif suffix in JSON_SUFFIXES:
            grid = grid_of(_read_json(location))
        elif suffix == ".xml":
            grid = grid_of(markup.Records(known, chosen.get("record")).read(markup.parse(location)))
        elif suffix in (".xls", ".ods", ".numbers"):
            raise files.Unreadable("this kind of spreadsheet is not read; save it as xlsx or CSV")
        else:
            grid = _read_delimited(location, set().union(*known))
    return make_table(location, grid, names, chosen)


def known_headers(names: Names, chosen: Mapping[str, str]) -> list[set[str]]:
    """For each column, the plain headers that it may have."""
    return [{plain(other) for other in (name, *others, chosen.get(name, name))} for name, others in names.items()]


def make_table(source: str, grid: Grid, names: Names, chosen: Mapping[str, str]) -> Table:
    header, rows = grid
    columns: dict[str, Cells] = {}
    for position, name in enumerate(_rename(source, header, names, chosen) if header else ()):
        if name in columns:
            raise DuoscopeError(f"{source} has two columns named '{name}'. Rename one.")
        if name:
            cells = (row[position] if position < len(row) else "" for _, row in rows)
            # A subclass of `str`, such as `Embedded`, says what the cell is; stripping would lose that.
            columns[name] = [(cell.strip() if type(cell) is str else cell) or None for cell in cells]
    return Table(columns, [number for number, _ in rows])


def grid_of(records: Sequence[tuple[int, Mapping[str, Any]]]) -> Grid:
    header = list(dict.fromkeys(name for _, record in records for name in record))
    return header, [(number, [_as_text(record.get(name)) for name in header]) for number, record in records]


def _rename(path: str, header: list[str], names: Mapping[str, Collection[str]], chosen: Mapping[str, str]) -> list[str]:
    bare, renamed = [plain(name) for name in header], [name.strip() for name in header]
    taken = {plain(name) for name in chosen.values()}
    for name, others in names.items():
        if name in chosen:
            wanted = {plain(chosen[name])}
            if wanted.isdisjoint(bare):
                raise DuoscopeError(f"{path} has no column '{chosen[name]}'. {suggest(chosen[name], header)}")
        else:
            wanted = ({name} if name in bare else {plain(other) for other in others}) - taken
        found = [position for position, candidate in enumerate(bare) if candidate in wanted]
        if len(found) > 1:
            raise DuoscopeError(
                f"{path}: '{header[found[0]]}' and '{header[found[1]]}' could both be the {name} column. "
                f"Name just one of them '{name}'."
            )
        for position, candidate in enumerate(bare):
            if position in found:
                renamed[position] = name
            elif candidate == name and renamed[position] not in names.keys() - {name}:
                renamed[position] = f"original_{name}"
    return renamed


def _find_header(rows: Iterable[Sequence[str]], known: set[str]) -> tuple[int, int]:
    """The most known names that an early row shows, and how many rows are above that one."""
    counts = [len(known.intersection(map(plain, row))) for row in itertools.islice(rows, MAX_ROWS_ABOVE_HEADER)]
    return (max(counts), counts.index(max(counts))) if counts else (0, 0)


def _no_header(path: str, known: set[str]) -> DuoscopeError:
    return DuoscopeError(f"{path} has no header row with a known column, such as {min(sorted(known), key=len)}.")


def _is_data(row: Sequence[str], header: Sequence[str]) -> bool:
    return bool("".join(row).strip()) and row != header


def _read_delimited(path: str, known: set[str]) -> Grid:
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    # The delimiter is the one that shows the most known names.
    start = text[:100_000]
    found = {each: _find_header(csv.reader(io.StringIO(start, newline=""), delimiter=each), known) for each in ",;\t|"}
    delimiter = max(found, key=lambda each: found[each][0])
    count, above = found[delimiter]
    if not count:
        raise _no_header(path, known)

    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    try:
        header = next(itertools.islice(reader, above, None))
        width = max(position for position, name in enumerate(header) if name.strip()) + 1
        for number, row in enumerate(reader, above + 2):
            if "".join(row[width:]).strip():
                raise csv.Error(f"it has more cells than the header; quote cells that hold '{delimiter}'")
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in row):
                raise csv.Error("a cell that starts with a quote runs on through other rows")
            if _is_data(row, header) and row != ["```"]:
                rows.append((number, row))
    except csv.Error as error:
        raise DuoscopeError(f"{path}, line {reader.line_num}: {error}. Check the row's quotes.") from None
    if short := [number for number, row in rows if len(row) < width]:
        notice(
            f"{path}: row {short[0]} has fewer cells than the header ({len(short):,} do). Its last ones count as empty."
        )
    return header, rows


def _read_workbook(path: str, known: set[str]) -> Grid:
    from duoscope.data.spreadsheets import CellError, read_sheets

    sheets = read_sheets(files.read_bytes(path, MAX_BYTES))
    found = {name: _find_header(rows, known) for name, rows in sheets.items()}
    if not (most := max((count for count, _ in found.values()), default=0)):
        raise _no_header(path, known)
    name, *others = (name for name, (count, _) in found.items() if count == most)
    if others:
        raise DuoscopeError(f"{path}: the sheets '{name}' and '{others[0]}' could both be the table. Keep or show one.")
    above = found[name][1]
    header = sheets[name][above]
    rows = [(number, row) for number, row in enumerate(sheets[name][above + 1 :], above + 2) if _is_data(row, header)]
    for number, row in rows:
        for column, cell in zip(header, row, strict=False):
            if isinstance(cell, CellError) and plain(column) in known:
                raise DuoscopeError(f"{path}, row {number}, column {column}: {cell} is not a value. Mend it and save.")
    return header, rows


def _read_json(path: str) -> list[tuple[int, Mapping[str, Any]]]:
    """An object on each line, or one list of objects."""
    text, number = read_text(path), 1
    try:
        if text.lstrip().startswith("["):
            records = list(enumerate(json.loads(text), 1))
        else:
            records = []
            for number, line in enumerate(io.StringIO(text, newline=None), 1):
                if line.strip():
                    records.append((number, json.loads(line.rstrip())))
    except (ValueError, RecursionError) as error:
        line_number, reason = number + getattr(error, "lineno", 1) - 1, getattr(error, "msg", "Too long or too deep")
        raise DuoscopeError(f"{path}, line {line_number}: {reason}. Write one JSON object on each line.") from None
    for number, record in records:
        if not isinstance(record, dict):
            raise DuoscopeError(f"{path}, row {number} is not a JSON object. Write one on each line.")
    return [(number, record) for number, record in records if record]


def _read_parquet(path: str) -> Grid:
    columns = parquet.read_columns(path)
    rows = zip(*(map(_as_text, values) for values in columns.values()), strict=True)
    return list(columns), list(enumerate(rows, 1))


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):  # Hugging Face's way to write an image
        return _as_text(value["path"]) if "path" in value else json.dumps(value, default=str, ensure_ascii=False)
    if value is None or value != value or isinstance(value, bytes):
        return ""
    if isinstance(value, list):
        return ";".join(map(_as_text, value))
    # pandas turns an integer column with gaps into floats.
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
