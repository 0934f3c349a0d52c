"""Which sheet of a workbook is the table."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from duoscope.data.images.decode import has_image_suffix
from duoscope.data.tables.grid import Grid, grid_of_rows
from duoscope.data.tables.headers import find_header, find_header_by_shape, is_data, no_header, plain
from duoscope.data.tables.xlsx_cells import CellError, Rows, read_sheets
from duoscope.errors import DuoscopeError


def read_workbook(path: str, content: bytes, known: Sequence[set[str]]) -> Grid:
    """The visible sheet with the most `known` headers, with a note on each other sheet that has any.

    Args:
        known: For each column, the plain headers that it may have. If no sheet has any, the longest is the table.
    """
    sheets = read_sheets(content)
    headers = set().union(*known)
    found = {name: find_header(rows, headers) for name, rows in sheets.items()}
    counts = {name: count for name, (count, _) in found.items() if count}
    if not counts:
        return _longest_sheet(path, sheets)

    name = max(counts, key=counts.__getitem__)
    grids = {each: _grid(path, sheets[each], found[each][1]) for each in counts}
    table = grids.pop(name)
    notes = []
    for other, grid in grids.items():
        if counts[other] == counts[name]:
            raise DuoscopeError(f"{path}: the sheets '{name}' and '{other}' could both be the table. Keep or show one.")
        item = _further_item(_values_by_column(table, known), _values_by_column(grid, known), headers)
        if item:
            raise DuoscopeError(
                f"{path}: the sheet '{other}' lists items that '{name}' lacks, such as '{item}', and only one sheet "
                "is read. Move its rows there, or hide it."
            )
        if len(grid):
            notes.append(f"{path}: the sheet '{name}' was read, and '{other}', which has fewer known headers, was not.")
    _refuse_errors(path, sheets[name], found[name][1], headers)
    return replace(table, notes=tuple(notes))


def _longest_sheet(path: str, sheets: dict[str, Rows]) -> Grid:
    filled = [name for name, rows in sheets.items() if find_header_by_shape(rows)[0]]
    if not filled:
        raise no_header(path)
    name = max(filled, key=lambda each: len(sheets[each]))
    notes = [f"{path}: the sheet '{name}' was read, and '{other}' was not." for other in filled if other != name]
    return replace(_grid(path, sheets[name], find_header_by_shape(sheets[name])[1]), notes=tuple(notes))


def _grid(path: str, rows: Rows, above: int) -> Grid:
    header = rows[above]
    numbered = enumerate(rows[above + 1 :], above + 2)
    padded = ((number, row + [""] * (len(header) - len(row))) for number, row in numbered if is_data(row, header))
    return grid_of_rows(path, header, padded)


def _refuse_errors(path: str, rows: Rows, above: int, headers: set[str]) -> None:
    for number, row in enumerate(rows[above + 1 :], above + 2):
        for column, cell in zip(rows[above], row, strict=False):
            if isinstance(cell, CellError) and plain(column) in headers:
                raise DuoscopeError(f"{path}, row {number}, column {column}: {cell} is not a value. Mend it and save.")


def _values_by_column(grid: Grid, known: Sequence[set[str]]) -> dict[str, list[str]]:
    """Each column's values, under a name that all its known headers share."""
    shared = {name: min(names) for names in known for name in names}
    columns: dict[str, list[str]] = {}
    for name, cells in zip(map(plain, grid.header), grid.columns, strict=True):
        columns.setdefault(shared.get(name, name), []).extend(cells.drop_null().to_pylist())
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
        for cell in new:
            if has_image_suffix(cell) and _file_name(cell) not in names:
                return cell
    return None


def _file_name(path: str) -> str:
    return posixpath.basename(path.replace("\\", "/"))
