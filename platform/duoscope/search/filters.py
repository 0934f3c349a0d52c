"""Conditions on the items' class and columns: `class=CT`, `site!=north`, `year>=2015`."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from duoscope.data.collection import normalise_label
from duoscope.errors import DuoscopeError, suggest
from duoscope.search.index.index import Index

CLASS = "class"
_ORDERS = {"<": compute.less, "<=": compute.less_equal, ">": compute.greater, ">=": compute.greater_equal}
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_MOST_CHOICES = 50


def allowed_by(conditions: Sequence[str], index: Index, classes: Sequence[str]) -> np.ndarray:
    """(n,) True where every condition holds. Of several `=` on one column, any one may."""
    allowed, choices = np.ones(len(index), bool), defaultdict(list)
    for condition in conditions:
        if (parsed := re.fullmatch(r"(.+?)(!=|<=|>=|=|<|>)(.*)", condition, re.DOTALL)) is None:
            raise DuoscopeError(f"'{condition}' is not a condition. Write it as class=CT, site!=north or year>=2015.")
        column, operator, value = (part.strip() for part in parsed.groups())
        if column not in (known := [CLASS, *index.fields]):
            raise DuoscopeError(f"The index has no column '{column}'. {suggest(column, known)}")
        if operator == "=":
            choices[column].append(value)
        elif operator == "!=":
            allowed &= ~_among(index, classes, column, [value])
        else:
            allowed &= _ordered(_cells(index, classes, column), operator, value)
    for column, values in choices.items():
        allowed &= _among(index, classes, column, values)
    return allowed


def _cells(index: Index, classes: Sequence[str], column: str) -> pa.ChunkedArray:
    """An item's class is its label, or without one, what the model predicts."""
    if column != CLASS:
        return index.items.table[column]
    predicted = pa.array(classes, pa.string()).take(pa.array(index.predicted, mask=index.predicted < 0))
    return compute.coalesce(index.items.table["label"], predicted)


def _among(index: Index, classes: Sequence[str], column: str, values: list[str]) -> np.ndarray:
    cells = _cells(index, classes, column)
    if column in (CLASS, "label"):  # labels that differ only by case are one class
        names = [*classes, *filter(None, cells.unique().to_pylist())]
        if unknown := [value for value in values if normalise_label(value) not in {"", *map(normalise_label, names)}]:
            raise DuoscopeError(f"There is no class '{unknown[0]}'. {suggest(unknown[0], dict.fromkeys(names))}")
        wanted = set(map(normalise_label, values))
        values = [name for name in ["", *names] if normalise_label(name) in wanted]
    return compute.is_in(cells, pa.array([value or None for value in values], pa.string())).to_numpy()


def _ordered(cells: pa.ChunkedArray, operator: str, value: str) -> np.ndarray:
    """A number is compared with the cells that are numbers. Anything else as text, which suits ISO dates."""
    if re.match(_NUMBER, value):
        years = compute.replace_substring_regex(cells, r"^([0-9]{4})-[0-9]{2}.*", r"\1")  # a date counts as its year
        numbers = compute.if_else(compute.match_substring_regex(years, _NUMBER), years, None).cast(pa.float64())
        return _ORDERS[operator](numbers, float(value)).fill_null(False).to_numpy()
    return _ORDERS[operator](cells, value).fill_null(False).to_numpy()


def choices_of(index: Index, classes: Sequence[str]) -> dict[str, list[str]]:
    """The values of each column that has few enough to pick from."""
    choices = {}
    for column in [CLASS, *(name for name in index.fields if name not in ("id", "title", "caption", "label", "group"))]:
        values = _cells(index, classes, column).unique().drop_null()
        if 1 < len(values) <= (4 * _MOST_CHOICES if column == CLASS else _MOST_CHOICES):
            choices[column] = sorted(values.to_pylist())
    return choices
