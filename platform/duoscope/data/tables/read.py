"""Tables in any format that people save them in, read with every cell as text."""

from dataclasses import dataclass, field
from pathlib import Path

from duoscope.data.tables import parquet, xml_records
from duoscope.data.tables.columns import name_columns
from duoscope.data.tables.delimited import read_delimited
from duoscope.data.tables.grid import Grid
from duoscope.data.tables.headers import Chosen, Names, as_list, known_headers
from duoscope.data.tables.json_records import grid_of_records, read_json
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.storage import files

JSON_SUFFIXES = frozenset({".jsonl", ".ndjson", ".json"})
SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".xml", ".nxml"}) | JSON_SUFFIXES
#: Spreadsheets that are known, so that the message can say what to do with them, but not read.
UNREAD_SUFFIXES = frozenset({".xls", ".ods", ".numbers"})
MAX_BYTES = 8 * 2**30

Cells = list[str | None]


@dataclass
class Table:
    """A small table, such as topics, in Python lists. A manifest stays in its `Grid`."""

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
    with files.naming(path):
        return _decoded(path, files.read_bytes(files.absolute(path), MAX_BYTES))


def _decoded(path: str | Path, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DuoscopeError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from None


def read_grid(location: str, names: Names, chosen: Chosen) -> Grid:
    """Read a CSV, TSV, xlsx, JSON, Parquet or XML file. `names` and `chosen` help to find its header or records."""
    known = known_headers(names, chosen)
    suffix = files.suffix(location)
    with files.naming(location):
        if suffix in UNREAD_SUFFIXES:
            raise files.Unreadable("this kind of spreadsheet is not read; save it as xlsx or CSV")
        if suffix == ".parquet":
            return parquet.read_grid(location)
        if suffix == ".xml":
            records = xml_records.Records(known, next(iter(as_list(chosen.get("record"))), None))
            return grid_of_records(location, records.read(xml_records.parse(location)))
        content = files.read_bytes(location, MAX_BYTES)
        if suffix == ".xlsx":
            from duoscope.data.tables.xlsx import read_workbook

            return read_workbook(location, content, known)
        if not content.isascii():
            _decoded(location, content)  # the readers decode as they go, and could not name the line
        if suffix in JSON_SUFFIXES:
            return read_json(location, content)
        return read_delimited(location, content, set().union(*known))


def read_table(path: str | Path, names: Names, chosen: Chosen | None = None, setting: str | None = None) -> Table:
    """Read a small table.

    Args:
        names: The columns in it come back under the caller's name; others keep their own.
        chosen: The user's choice of header for some of those columns.
        setting: Where the user makes that choice, if they can.
    """
    grid = read_grid(files.absolute(path), names, chosen or {})
    named = name_columns(grid, names, chosen or {}, setting)
    columns = {name: cells.to_pylist() for name, cells in named.columns.items()}
    return Table(columns, grid.rows.tolist(), [*named.notes, *grid.notes])
