"""The sheets of an xlsx workbook, with each cell as the spreadsheet shows it."""

import datetime
import io
import re
import warnings
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries

from duoscope.storage import archives

# A sheet's XML holds two things that openpyxl's streaming reader leaves out.
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
_MAX_MERGED_CELLS = 10_000_000


class CellError(str):
    """What a failed formula shows, such as `#N/A`."""


def read_sheets(content: bytes) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet."""
    try:
        archives.read_directory(io.BytesIO(content))  # a workbook is a zip, and has a zip's limits
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which do not matter here
            book = load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            return {sheet.title: _rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except Exception as error:  # a damaged workbook makes openpyxl raise nearly anything
        raise archives.Unreadable(f"it cannot be read as an xlsx workbook: {error}") from None


def _rows(sheet: Any) -> list[list[str]]:
    with sheet._get_source() as source:
        markup = source.read()
    sheet.reset_dimensions()  # some writers state them wrongly, which would cut rows off
    rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
    for address in _UNCALCULATED.findall(markup):
        column, row, _, _ = _bounds(address)
        rows[row - 1][column - 1] = CellError("a formula that was never calculated")
    # A label or patient merged down several rows belongs to each of them.
    filled = 0
    for address in _MERGED.findall(markup):
        column, top, _, bottom = _bounds(address)
        if top < len(rows) and column <= len(rows[top - 1]):
            for cells in rows[top:bottom]:
                if (filled := filled + column) > _MAX_MERGED_CELLS:
                    raise ValueError("too many of its cells are merged")
                if any(cells):
                    cells += [""] * (column - len(cells))
                    cells[column - 1] = rows[top - 1][column - 1]
    return rows


def _bounds(address: bytes) -> Any:
    return range_boundaries(address.decode())


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return CellError(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value % 1 == 0:
        # An id typed as 007 is often the number 7 in the format 000.
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)
