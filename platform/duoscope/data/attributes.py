"""Diagnostic attributes of the training rows, from a table by class or by image."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from duoscope.data.collection import Collection, normalise_label
from duoscope.data.tables.read import Table, read_table
from duoscope.errors import DuoscopeError

SHIPPED = Path(__file__).with_name("oct_attributes.csv")
_KEYS = {"attribute": ("attributes",), "id": ("item_id",), "label": ("class", "class_name")}
_NOTES = {"source": ("note", "notes", "comment")}
_BOOKKEEPING = re.compile(r"(?i)unnamed: \d+|group|split")
_WORDS = {"yes": "1", "true": "1", "no": "0", "false": "0"}


@dataclass
class Attributes:
    names: list[str]
    #: (k, a) the distinct vectors, and (n,) which one each training row has.
    vectors: np.ndarray
    rows: np.ndarray
    #: (m, a) each class's mean over its training rows, for Eq. 3.
    by_class: np.ndarray


def read_attributes(path: str | Path | None, training: Collection, classes: list[str]) -> Attributes:
    """Only the `training` rows get attributes: they give the label away, so no evaluation may see them.

    The table has an `attribute` column and one for each class; or a `label` or an `id` column and one for each
    attribute.
    """
    table = read_table(path or SHIPPED, _KEYS | _NOTES)
    table.show_notes()
    where = path or "The shipped attribute table, which is for retinal OCT,"
    key = next((name for name in _KEYS if name in table.columns), None)
    others = [name for name in table.columns if name not in _KEYS | _NOTES and not _BOOKKEEPING.fullmatch(name)]
    if key is None or not others or not table.rows:
        raise DuoscopeError(f"{where} needs an `attribute`, `label` or `id` column, and columns of values beside it.")
    keys = [cell or "" for cell in table.columns[key]]
    if key == "attribute" and "" in keys:
        raise DuoscopeError(f"{where}, row {table.rows[keys.index('')]}: the attribute has no name.")
    owners, names = (others, keys) if key == "attribute" else (keys, others)
    if total := next((name for name in names if name.casefold() in ("total", "sum")), None):
        raise DuoscopeError(f"{where}: '{total}' is a spreadsheet's total, not an attribute. Remove or rename it.")

    def plain(owner: str) -> str:
        return owner if key == "id" else normalise_label(" ".join(owner.split()))

    positions: dict[str, int] = {}
    for position, owner in enumerate(owners):
        if positions.setdefault(plain(owner), position) != position:
            raise DuoscopeError(f"{where} lists '{owner}' twice.")
    wanted = training["id" if key == "id" else "label"]
    if lacking := sorted({owner for owner in wanted if plain(owner) not in positions}):
        raise DuoscopeError(
            f"{where} has no attributes for {', '.join(map(repr, lacking[:8]))}"
            f"{f' and {len(lacking) - 8:,} more' * (len(lacking) > 8)}. "
            "Give a table that covers them with --attributes FILE, or train a model that needs none."
        )
    used, chosen = np.unique([positions[plain(owner)] for owner in wanted], return_inverse=True)
    if key == "attribute":
        found = [[_number(where, table, row, others[owner]) for row in range(len(keys))] for owner in used]
    else:
        found = [[_number(where, table, owner, name) for name in names] for owner in used]
    values, targets = np.array(found, np.float32)[chosen], training.targets(classes)
    vectors, rows = np.unique(values, axis=0, return_inverse=True)
    return Attributes(names, vectors, rows, np.stack([values[targets == c].mean(axis=0) for c in range(len(classes))]))


def _number(where: object, table: Table, row: int, column: str) -> float:
    cell = table.columns[column][row] or ""
    # A comma is a decimal one, except where it could mark thousands, as in 1,250.
    decimal = cell if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) else cell.replace(",", ".")
    try:
        if math.isfinite(value := float(_WORDS.get(cell.casefold(), decimal))):
            return value
    except ValueError:
        pass
    raise DuoscopeError(f"{where}, row {table.rows[row]}, column {column}: '{cell}' is not a number such as 1 or 0.5.")
