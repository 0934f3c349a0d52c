"""Diagnostic attributes of the training rows, from a table by class or by image."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from duoscope.data.collection import Collection, normalise_label
from duoscope.data.tables.read import Table, read_table
from duoscope.errors import DuoscopeError

SHIPPED = Path(__file__).with_name("oct_attributes.csv")
#: The columns that can say what a row is about, with their other spellings.
_KEY_COLUMNS = {"attribute": ("attributes",), "id": ("item_id",), "label": ("class", "class_name")}
_KNOWN_COLUMNS = _KEY_COLUMNS | {"source": ("note", "notes", "comment")}
_BOOKKEEPING_COLUMN = re.compile(r"(?i)unnamed: \d+|group|split")
_WORDS = {"yes": "1", "true": "1", "no": "0", "false": "0"}
_MOST_NAMED = 8


@dataclass
class Attributes:
    """The a attributes of n training rows of m classes."""

    names: list[str]
    #: (k, a) the distinct vectors.
    vectors: np.ndarray
    #: (n,) which of those each training row has.
    rows: np.ndarray
    #: (m, a) each class's mean over its training rows, for the OCT paper's Eq. 3.
    by_class: np.ndarray


def read_attributes(
    path: str | Path | None, training: Collection, members: np.ndarray, *, by_image: bool = False
) -> Attributes:
    """Read the attributes of the `training` rows. They give the label away, so no other row may get any.

    The table has an `attribute` column and one for each class; or a `label` or an `id` column and one for each
    attribute.

    Args:
        members: (n, m) whether each training row has each class.
        by_image: Refuse a table by class, since a row's class does not say what its attributes are.
    """
    table = _AttributeTable.read(path)
    if by_image and table.key != "id":
        raise DuoscopeError(
            f"{table.source} gives attributes by class, and an image here can have several findings or none. Give "
            "--attributes a table with an `id` column and a row for each image, or train a model that needs none."
        )
    owners = table.positions_of(training["id" if table.key == "id" else "label"])
    # Only the cells that some row needs are parsed, so a mistake in another's stops nothing.
    needed, which = np.unique(owners, return_inverse=True)
    values = np.array([table.vector(owner) for owner in needed], np.float32)[which]

    vectors, rows = np.unique(values, axis=0, return_inverse=True)
    by_class = np.stack([values[own].mean(axis=0) for own in members.T])
    return Attributes(table.names, vectors, rows, by_class)


@dataclass
class _AttributeTable:
    """A table in any of the three layouts. An *owner* is what has a vector of attributes: a class or an image."""

    table: Table
    #: What an error calls it.
    source: str
    #: One of `_KEY_COLUMNS`. With `attribute` the owners are the columns, and otherwise they are the rows.
    key: str
    owners: list[str]
    names: list[str]

    @classmethod
    def read(cls, path: str | Path | None) -> Self:
        table = read_table(path or SHIPPED, _KNOWN_COLUMNS)
        table.show_notes()
        source = str(path or "The shipped attribute table, which is for retinal OCT,")
        key = next((name for name in _KEY_COLUMNS if name in table.columns), None)
        headers = [name for name in table.columns if _holds_values(name)]
        if key is None or not headers or not table.rows:
            raise DuoscopeError(
                f"{source} needs an `attribute`, `label` or `id` column, and columns of values beside it."
            )
        cells = [cell or "" for cell in table.columns[key]]
        if key != "attribute":
            found = cls(table, source, key, owners=cells, names=headers)
        elif "" in cells:
            raise DuoscopeError(f"{source}, row {table.rows[cells.index('')]}: the attribute has no name.")
        else:
            found = cls(table, source, key, owners=headers, names=cells)
        for name in found.names:
            if name.casefold() in ("total", "sum"):
                raise DuoscopeError(
                    f"{source}: '{name}' is a spreadsheet's total, not an attribute. Remove or rename it."
                )
        return found

    def positions_of(self, wanted: Sequence[str]) -> list[int]:
        """Where each of the `wanted` labels or ids is among the owners."""
        positions: dict[str, int] = {}
        for position, owner in enumerate(self.owners):
            if self._normalised(owner) in positions:
                raise DuoscopeError(f"{self.source} lists '{owner}' twice.")
            positions[self._normalised(owner)] = position

        lacking = sorted(owner for owner in set(wanted) if self._normalised(owner) not in positions)
        if lacking:
            named = ", ".join(map(repr, lacking[:_MOST_NAMED]))
            if len(lacking) > _MOST_NAMED:
                named += f" and {len(lacking) - _MOST_NAMED:,} more"
            raise DuoscopeError(
                f"{self.source} has no attributes for {named}. "
                "Give a table that covers them with --attributes FILE, or train a model that needs none."
            )
        return [positions[self._normalised(owner)] for owner in wanted]

    def _normalised(self, owner: str) -> str:
        """An id must match exactly. A label may differ in case and spacing."""
        return owner if self.key == "id" else normalise_label(" ".join(owner.split()))

    def vector(self, owner: int) -> list[float]:
        """The attributes of the owner at this position."""
        if self.key == "attribute":
            return [self._number(row, self.owners[owner]) for row in range(len(self.names))]
        return [self._number(owner, name) for name in self.names]

    def _number(self, row: int, column: str) -> float:
        cell = self.table.columns[column][row] or ""
        # A comma is a decimal one, except where it could mark thousands, as in 1,250.
        decimal = cell if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) else cell.replace(",", ".")
        try:
            value = float(_WORDS.get(cell.casefold(), decimal))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            place = f"{self.source}, row {self.table.rows[row]}, column {column}"
            raise DuoscopeError(f"{place}: '{cell}' is not a number such as 1 or 0.5.")
        return value


def _holds_values(column: str) -> bool:
    return column not in _KNOWN_COLUMNS and not _BOOKKEEPING_COLUMN.fullmatch(column)
