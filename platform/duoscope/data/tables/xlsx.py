"""Which sheet of a workbook is the table."""

import posixpath
from collections.abc import Sequence

from duoscope.data.images.decode import SUFFIXES
from duoscope.data.tables.headers import Grid, cells_at, find_header, is_data, no_header, plain
from duoscope.data.tables.xlsx_cells import CellError, read_sheets
from duoscope.errors import DuoscopeError
from duoscope.storage import files


def read_workbook(path: str, content: bytes, known: Sequence[set[str]]) -> tuple[Grid, list[str]]:
    """The visible sheet with the most `known` headers, and a note on each other sheet that has any."""
    sheets, headers = read_sheets(content), set().union(*known)
    found = {name: find_header(rows, headers) for name, rows in sheets.items()}
    grids = {name: _grid(sheets[name], above) for name, (count, above) in found.items() if count}
    if not grids:
        raise no_header(path, headers)
    name = max(grids, key=lambda name: found[name][0])
    header, rows = table = grids.pop(name)
    notes = []
    for other, grid in grids.items():
        if found[other][0] == found[name][0]:
            raise DuoscopeError(f"{path}: the sheets '{name}' and '{other}' could both be the table. Keep or show one.")
        if item := _further_item(_columns(table, known), _columns(grid, known), headers):
            raise DuoscopeError(
                f"{path}: the sheet '{other}' lists items that '{name}' lacks, such as '{item}', and only one sheet "
                "is read. Move its rows there, or hide it."
            )
        if grid[1]:
            notes.append(f"{path}: the sheet '{name}' was read, and '{other}', which has fewer known headers, was not.")
    for number, row in rows:
        for column, cell in zip(header, row, strict=False):
            if isinstance(cell, CellError) and plain(column) in headers:
                raise DuoscopeError(f"{path}, row {number}, column {column}: {cell} is not a value. Mend it and save.")
    return table, notes


def _grid(rows: list[list[str]], above: int) -> Grid:
    header = rows[above]
    return header, [(number, row) for number, row in enumerate(rows[above + 1 :], above + 2) if is_data(row, header)]


def _columns(grid: Grid, known: Sequence[set[str]]) -> dict[str, list[str]]:
    """Each column's values, under a name that all its known headers share."""
    header, rows = grid
    shared = {name: min(names) for names in known for name in names}
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(map(plain, header)):
        if name:
            columns.setdefault(shared.get(name, name), []).extend(filter(None, cells_at(position, rows)))
    return columns


def _further_item(table: dict[str, list[str]], other: dict[str, list[str]], headers: set[str]) -> str | None:
    """A cell which shows that `other` holds more items, and is not a legend or more facts about the same ones."""
    for name, cells in other.items():
        if name not in headers or name not in table:
            continue
        listed = set(table[name])
        new = [cell for cell in cells if cell not in listed]
        # With none but the table's columns, and new values where each of its rows has its own, it continues the table.
        if new and other.keys() <= table.keys() and len(listed) == len(table[name]):
            return new[0]
        names = set(map(_file_name, listed))
        if images := [cell for cell in new if files.suffix(cell) in SUFFIXES and _file_name(cell) not in names]:
            return images[0]
    return None


def _file_name(path: str) -> str:
    return posixpath.basename(path.replace("\\", "/"))
