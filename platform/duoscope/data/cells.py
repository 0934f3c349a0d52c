"""An item's own columns, such as age and sex, on their way from a manifest to a feature that reads them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import pyarrow as pa

from duoscope.data.collection import COLUMNS, Collection
from duoscope.data.tables.headers import plain

#: One row's values, by header.
Cells = Mapping[str, Any]


class TextWithCells(str):
    """An input's text, which may be empty. It reads as that text, and also knows the other cells of its row."""

    _read: Callable[[], Cells]

    @classmethod
    def of(cls, text: str, read: Callable[[], Cells]) -> Self:
        """`read` gives the cells. It is called only for a model that reads them."""
        instance = cls(text.strip())
        instance._read = read
        return instance

    def __reduce__(self) -> tuple[Any, ...]:
        # Only its own row goes to a worker, and not the whole table.
        return with_cells, (str(self), self._read())


def with_cells(text: str, cells: Cells) -> TextWithCells:
    return TextWithCells.of(text, lambda: cells)


def texts_with_cells(collection: Collection) -> Sequence[str]:
    """The collection's texts. If it has columns of its own, each text knows its row's."""
    own = [name for name in collection.table.column_names if name not in COLUMNS and not name.startswith("_")]
    if not own:
        return collection.texts
    table = collection.table.select(own)
    return [TextWithCells.of(text, partial(_row, table, row)) for row, text in enumerate(collection.texts)]


def _row(table: pa.Table, row: int) -> Cells:
    return table.slice(row, 1).to_pylist()[0]


def cells_of_text(text: str, columns: Sequence[str]) -> Cells:
    """The cells in `columns` of the row that `text` came with. It has none if it came by itself."""
    cells = text._read() if isinstance(text, TextWithCells) else {}
    return {column: cells[header] for column, header in matching_headers(columns, list(cells)).items()}


def cells_of_collection(collection: Collection, columns: Sequence[str]) -> list[Cells]:
    """Each item's cells in those of `columns` that the collection has."""
    headers = matching_headers(columns, collection.table.column_names)
    values = {column: collection[header] for column, header in headers.items()}
    return [{column: values[column][row] for column in values} for row in range(len(collection))]


def matching_headers(columns: Sequence[str], headers: Sequence[str]) -> dict[str, str]:
    """For each of `columns` that is among `headers`, its spelling there: `Patient Age` for `patient_age`."""
    by_plain_name = {plain(header): header for header in headers}
    found = {column: column if column in headers else by_plain_name.get(plain(column)) for column in columns}
    return {column: header for column, header in found.items() if header is not None}
