"""Tables as people save them, read with every cell as text."""

import csv
import io
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from duoscope.data.tables import parquet, xml_records
from duoscope.data.tables.headers import Grid, Names, cells_at, find_header, is_data, known_headers, no_header, plain
from duoscope.errors import DuoscopeError, suggest
from duoscope.host.progress import notice
from duoscope.storage import files

JSON_SUFFIXES = frozenset({".jsonl", ".ndjson", ".json"})
SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".xml", ".nxml"}) | JSON_SUFFIXES
MAX_BYTES = 8 * 2**30
#: Records may have more keys than this between them only if most have most of them.
MAX_SPARSE_KEYS = 1000

Cells = list[str | None]


@dataclass
class Table:
    #: Cells without their outer spaces; an empty one is None.
    columns: dict[str, Cells]
    #: Each row's number in the file, as a spreadsheet shows it.
    rows: list[int]
    #: What the user should know of how it was read.
    notes: list[str] = field(default_factory=list)

    def column(self, name: str) -> Cells:
        return self.columns.get(name, [None] * len(self.rows))

    def show_notes(self) -> None:
        for note in self.notes:
            notice(note)


def read_text(path: str | Path) -> str:
    try:
        with files.naming(path):
            return files.read_bytes(files.absolute(path), MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DuoscopeError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from None


def read_table(
    path: str | Path, names: Names, chosen: Mapping[str, str] | None = None, setting: str | None = None
) -> Table:
    """Read a CSV, TSV, xlsx, JSON Lines, Parquet or XML file.

    Args:
        names: The columns in it come back under the caller's name; others keep their own.
        chosen: The user's choice of header for some of those columns.
        setting: Where the user makes that choice, if they can.
    """
    location, chosen = files.absolute(path), chosen or {}
    known, suffix = known_headers(names, chosen), files.suffix(location)
    notes: list[str] = []
    with files.naming(location):
        if suffix == ".parquet":
            grid = _read_parquet(location)
        elif suffix == ".xlsx":
            from duoscope.data.tables.xlsx import read_workbook

            grid, notes = read_workbook(location, files.read_bytes(location, MAX_BYTES), known)
        elif suffix in JSON_SUFFIXES:
            grid = grid_of(_read_json(location))
        elif suffix == ".xml":
            grid = grid_of(xml_records.Records(known, chosen.get("record")).read(xml_records.parse(location)))
        elif suffix in (".xls", ".ods", ".numbers"):
            raise files.Unreadable("this kind of spreadsheet is not read; save it as xlsx or CSV")
        else:
            grid = _read_delimited(location, set().union(*known))
    table = make_table(location, grid, names, chosen, setting)
    table.notes += notes
    return table


def make_table(source: str, grid: Grid, names: Names, chosen: Mapping[str, str], setting: str | None) -> Table:
    """Columns that go by the same one of `names` are merged, unless some row has different values in them."""
    header, rows = grid
    table = Table({}, [number for number, _ in rows])
    found = _positions(source, header, names, chosen) if header else {}
    renamed = [f"original_{plain(name)}" if plain(name) in names else name.strip() for name in header]
    columns = [cells_at(position, rows) if name else [] for position, name in enumerate(renamed)]
    for name, (first, *others) in found.items():
        renamed[first] = name
        for other in others:
            pairs = list(zip(table.rows, columns[first], columns[other], strict=True))
            gaps = [row for row, cell, spare in pairs if spare and not cell]
            if not gaps and plain(header[first]) == name != plain(header[other]):
                continue  # a column of its own, as a `category` beside the labels is
            both = f"'{header[first]}' and '{header[other]}'"
            if differing := [row for row, cell, spare in pairs if cell and spare and cell != spare]:
                gap = f", and row {gaps[0]} has only '{header[other]}'" if gaps else ""
                choice = f", or choose with --set {setting}.{name}=HEADER" if setting else ""
                raise DuoscopeError(
                    f"{source}: {both} could both be the {name} column. They differ in row {differing[0]}{gap}. "
                    f"Rename the one that is something else{choice}."
                )
            columns[first], renamed[other] = [cell or spare for _, cell, spare in pairs], ""
            table.notes.append(f"{source}: {both} were read as one {name} column.")
    for name, cells in zip(renamed, columns, strict=True):
        if name in table.columns:
            raise DuoscopeError(f"{source} has two columns named '{name}'. Rename one.")
        if name:
            table.columns[name] = cells
    return table


def _positions(source: str, header: list[str], names: Names, chosen: Mapping[str, str]) -> dict[str, list[int]]:
    """Where each of `names` may be in the header, with its own name before those that it goes by."""
    bare, taken = [plain(name) for name in header], {plain(name) for name in chosen.values()}
    found = {}
    for name, others in names.items():
        if name in chosen and plain(chosen[name]) not in bare:
            raise DuoscopeError(f"{source} has no column '{chosen[name]}'. {suggest(chosen[name], header)}")
        wanted = {plain(chosen[name])} if name in chosen else {name, *map(plain, others)} - taken
        if places := sorted((each != name, position) for position, each in enumerate(bare) if each in wanted):
            found[name] = [position for _, position in places]
    return found


def grid_of(records: Sequence[tuple[int, Mapping[str, Any]]]) -> Grid:
    header = list(dict.fromkeys(name for _, record in records for name in record))
    if len(header) > MAX_SPARSE_KEYS and 2 * sum(len(record) for _, record in records) < len(header) * len(records):
        raise files.Unreadable(
            f"its records have {len(header):,} keys between them, such as '{header[-1]}', and each would be a column; "
            "give the records the same keys"
        )
    return header, [(number, [_as_text(record.get(name)) for name in header]) for number, record in records]


def _read_delimited(path: str, known: set[str]) -> Grid:
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    # The delimiter is the one that shows the most known names.
    start = text[:100_000]
    found = {each: find_header(csv.reader(io.StringIO(start, newline=""), delimiter=each), known) for each in ",;\t|"}
    delimiter = max(found, key=lambda each: found[each][0])
    count, above = found[delimiter]
    if not count:
        raise no_header(path, known)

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
            if is_data(row, header) and row != ["```"]:
                rows.append((number, row))
    except csv.Error as error:
        raise DuoscopeError(f"{path}, line {reader.line_num}: {error}. Check the row's quotes.") from None
    if shifted := _first_shifted(rows, width):
        raise DuoscopeError(
            f"{path}, row {shifted[0]} has {len(shifted[1])} of the header's {width} cells. Write "
            f"{delimiter!r} for each empty cell too, and quote any cell that has a line break."
        )
    return header, rows


def _first_shifted(rows: list[tuple[int, list[str]]], width: int) -> tuple[int, list[str]] | None:
    """Spreadsheets may leave out a row's last, empty cells. A cell left out earlier would shift those after it, so a
    short row must end in what belongs there: one of that column's values, or a phrase that no later column has."""
    if not (short := [(number, row) for number, row in rows if len(row) < width]):
        return None
    known = [{row[place] for _, row in rows if len(row) >= width} for place in range(width)]

    def in_place(row: list[str]) -> bool:
        own, *later = known[len(row) - 1 :]
        return row[-1] in own or (" " in row[-1].strip() and not any(row[-1] in values for values in later))

    return next((one for one in short if not in_place(one[1])), None)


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
