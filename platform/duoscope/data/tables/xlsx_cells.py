"""The sheets of an xlsx workbook, with each cell as the spreadsheet shows it."""

import datetime
import io
import warnings
from typing import Any
from xml.etree.ElementTree import Element

from openpyxl import load_workbook
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange

from duoscope.storage import archives

_MAX_MERGED_CELLS = 10_000_000
#: The most rows that a sheet can have.
_MAX_ROWS = 2**20

Rows = list[list[str]]


class CellError(str):
    """What a failed formula shows, such as `#N/A`."""


class _SheetParser(WorkSheetParser):
    """openpyxl's streaming parser, with a formula that has no value as an error rather than an empty cell.

    A read-only sheet hides its parser, and so its merged ranges. A whole sheet shows them, but makes an object of
    every merged cell, which a small file could use to fill the memory.
    """

    def parse_cell(self, element: Element) -> dict[str, Any]:
        cell = super().parse_cell(element)
        if cell["value"] is None and element.get("t") != "str" and element.find(FORMULA_TAG) is not None:
            return {**cell, "value": "a formula that was never calculated", "data_type": "e"}
        return cell


def read_sheets(content: bytes) -> dict[str, Rows]:
    """The rows of each visible sheet. A row ends at its last cell."""
    try:
        archives.read_directory(io.BytesIO(content))  # a workbook is a zip, and has a zip's limits
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which do not matter here
            book = load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            return {sheet.title: _read_rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except Exception as error:  # a damaged workbook makes openpyxl raise nearly anything
        raise archives.Unreadable(f"it cannot be read as an xlsx workbook: {error}") from None


def _read_rows(sheet: Any) -> Rows:
    book = sheet.parent
    rows: Rows = []
    with sheet._get_source() as source:
        parser = _SheetParser(
            source,
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        for number, cells in parser.parse():
            if number > _MAX_ROWS:
                raise ValueError(f"it has a row {number}")
            rows += [[] for _ in range(number - len(rows))]
            for cell in cells:
                _put(rows[number - 1], cell["column"], _shown(ReadOnlyCell(sheet, **cell)))
    _fill_merged(rows, list(parser.merged_cells.mergeCell) if parser.merged_cells else [])
    return rows


def _put(row: list[str], column: int, text: str) -> None:
    """Set the cell in `column`, which counts from 1."""
    row.extend([""] * (column - len(row)))
    row[column - 1] = text


def _fill_merged(rows: Rows, ranges: list[CellRange]) -> None:
    """A label or patient merged down several rows belongs to each of them."""
    filled = 0
    for merged in ranges:
        column = merged.min_col
        if merged.min_row >= len(rows) or column > len(rows[merged.min_row - 1]):
            continue
        text = rows[merged.min_row - 1][column - 1]
        for row in rows[merged.min_row : merged.max_row]:
            filled += column
            if filled > _MAX_MERGED_CELLS:
                raise ValueError("too many of its cells are merged")
            if any(row):
                _put(row, column, text)


def _shown(cell: ReadOnlyCell) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return CellError(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value % 1 == 0:
        # An id typed as 007 is often the number 7 in the format 000.
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(digits)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)
