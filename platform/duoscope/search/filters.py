"""Conditions on the items' class and columns: `class=CT`, `site!=north`, `year>=2015`."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from duoscope.data.collection import normalise_label
from duoscope.data.findings import NO_FINDINGS, SEPARATOR
from duoscope.data.privacy.pseudonyms import (
    VARIABLE,
    group_aliases,
    is_pseudonym,
    key_for_reading,
    key_mark,
    keys_among,
)
from duoscope.errors import DuoscopeError, suggest
from duoscope.search.index.index import Index
from duoscope.search.item_classes import ItemClasses

CLASS = "class"
_LABELS = (CLASS, "label")
_CONDITION = re.compile(r"(.+?)(!=|<=|>=|=|<|>)(.*)", re.DOTALL)
_ORDERS = {"<": compute.less, "<=": compute.less_equal, ">": compute.greater, ">=": compute.greater_equal}
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
#: A column with more values than this is not offered as a list to pick from.
_MOST_CHOICES = 50
_MOST_CLASS_CHOICES = 200
_NEVER_OFFERED = ("id", "title", "caption", "label", "group")


def allowed_by(conditions: Sequence[str], classes: ItemClasses) -> np.ndarray:
    """Return (n,) True where every condition holds. Of several `=` on one column, any one may."""
    index = classes.index
    allowed = np.ones(len(index), bool)
    alternatives = defaultdict(list)
    for condition in conditions:
        column, operator, value = _parse(condition, index)
        if operator == "=":
            alternatives[column].append(value)
        elif operator == "!=":
            allowed &= ~_among(classes, column, [value])
        elif column in _LABELS and classes.task.ordered and not re.match(_NUMBER, value):
            allowed &= _among(classes, column, _grades(classes.task.classes, operator, value))
        elif column in _LABELS and not classes.task.exclusive:
            raise DuoscopeError(f"Findings have no order. Use {column}= or {column}!=.")
        else:
            allowed &= _ordered(_cells(classes, column), operator, value)
    for column, values in alternatives.items():
        allowed &= _among(classes, column, values)
    return allowed


def choices_of(classes: ItemClasses) -> dict[str, list[str]]:
    """Return the values of each column that has few enough to pick from."""
    limits = {CLASS: _MOST_CLASS_CHOICES}
    for column in classes.index.fields:
        if column not in _NEVER_OFFERED:
            limits.setdefault(column, _MOST_CHOICES)
    choices = {}
    for column, most in limits.items():
        values = _class_choices(classes) if column == CLASS else _distinct(_cells(classes, column), most)
        if 1 < len(values) <= most:
            choices[column] = values
    return choices


def _distinct(cells: pa.ChunkedArray, most: int) -> list[str]:
    """Return the values in order, or none if there are more than `most`."""
    values = cells.unique().drop_null()
    return sorted(values.to_pylist()) if len(values) <= most else []


def _class_choices(classes: ItemClasses) -> list[str]:
    names = classes.task.classes
    if not classes.task.exclusive:
        return [names[position] for position in np.flatnonzero(classes.best_known.any(axis=0))]
    values = _distinct(_cells(classes, CLASS), _MOST_CLASS_CHOICES)
    if classes.task.ordered:
        values.sort(key=lambda name: names.index(name) if name in names else len(names))
    return values


def _parse(condition: str, index: Index) -> tuple[str, str, str]:
    """Return a condition's column, operator and value."""
    parsed = _CONDITION.fullmatch(condition)
    if parsed is None:
        raise DuoscopeError(f"'{condition}' is not a condition. Write it as class=CT, site!=north or year>=2015.")
    column, operator, value = (part.strip() for part in parsed.groups())
    known = [CLASS, *index.fields]
    if column not in known:
        raise DuoscopeError(
            f"The index has no column '{column}'. {suggest(column, known)} "
            "A column that may identify a person is indexed only if data.keep names it."
        )
    if column == "group" and operator in _ORDERS and _group_keys(index):
        raise DuoscopeError("The index holds its groups as hashes, which have no order. Use group= or group!=.")
    return column, operator, value


def _cells(classes: ItemClasses, column: str) -> pa.ChunkedArray:
    """Return a column. An item's class is its label, or without one, what the model predicts."""
    index = classes.index
    if column != CLASS:
        return index.items.table[column]
    predicted = pa.array(classes.task.classes, pa.string()).take(pa.array(index.predicted, mask=index.predicted < 0))
    return compute.coalesce(index.items.table["label"], predicted)


def _among(classes: ItemClasses, column: str, values: list[str]) -> np.ndarray:
    """Return (n,) True where the cell is one of `values`. An empty value means an empty cell."""
    if column in _LABELS and not classes.task.exclusive:
        return _with_findings(classes, column, values)
    cells = _cells(classes, column)
    if column in _LABELS:
        values = _class_spellings(values, [*classes.task.classes, *cells.unique().drop_null().to_pylist()])
    elif column == "group":
        return _in_groups(classes.index, values)
    return _is_in(cells, values)


def _with_findings(classes: ItemClasses, column: str, values: list[str]) -> np.ndarray:
    """Return (n,) True for the items that any of `values` fits. `A|B` asks for both findings, and `(none)` for none."""
    names = classes.task.classes
    has = classes.best_known if column == CLASS else classes.labelled == 1
    found = np.zeros(len(has), bool)
    for value in values:
        parts = [part.strip() for part in value.split(SEPARATOR) if part != NO_FINDINGS]
        wanted = np.isin(names, _class_spellings(parts, names))
        found |= has[:, wanted].all(axis=1) if wanted.any() else _without_findings(classes, column, value)
    return found


def _without_findings(classes: ItemClasses, column: str, value: str) -> np.ndarray:
    """Return (n,) True for the items with no finding. As for any column, `label=` means an empty cell."""
    if column == CLASS:
        return np.asarray(~classes.best_known.any(axis=1))
    return _is_in(classes.index.items.table["label"], [value])


def _grades(grades: list[str], operator: str, value: str) -> list[str]:
    """Return the grades that compare so with the one named `value`."""
    spellings = [name for name in _class_spellings([value], grades) if name]
    if not spellings:
        raise DuoscopeError(f"Name a grade to compare with: {', '.join(grades)}.")
    fits = _ORDERS[operator](pa.array(range(len(grades))), grades.index(spellings[0]))
    return list(itertools.compress(grades, fits.to_pylist()))


def _is_in(cells: pa.ChunkedArray, values: Sequence[str]) -> np.ndarray:
    return compute.is_in(cells, pa.array([value or None for value in values], pa.string())).to_numpy()


def _class_spellings(values: list[str], names: list[str]) -> list[str]:
    """Return the `names` that `values` mean. Labels that differ only by case are one class."""
    known = {"", *map(normalise_label, names)}
    for value in values:
        if normalise_label(value) not in known:
            raise DuoscopeError(f"There is no class '{value}'. {suggest(value, dict.fromkeys(names))}")
    wanted = set(map(normalise_label, values))
    return [name for name in ["", *names] if normalise_label(name) in wanted]


def _in_groups(index: Index, groups: list[str]) -> np.ndarray:
    """Return (n,) True for the items of these groups, which are given by their real ids or by their hashes."""
    aliases = [alias for group in groups for alias in (group_aliases(group) if group else [""])]
    found = _is_in(index.items.table["group"], aliases)
    by_real_id = any(group and not is_pseudonym(group) for group in groups)
    if by_real_id and not found.any():
        keys = _group_keys(index)
        if keys and key_mark(key_for_reading()) not in keys:
            raise DuoscopeError(
                "The index's groups were hashed with another patient key, so a real id cannot be found. "
                f"Give the group's hash, or set {VARIABLE} to the model's key."
            )
    return found


def _group_keys(index: Index) -> set[str]:
    """Return the marks of the keys that hashed the index's groups."""
    return keys_among(index.items.table["group"].unique().to_pylist())


def _ordered(cells: pa.ChunkedArray, operator: str, value: str) -> np.ndarray:
    """Compare a number with the cells that are numbers, and anything else as text, which suits ISO dates."""
    compare = _ORDERS[operator]
    if not re.match(_NUMBER, value):
        return compare(cells, value).fill_null(False).to_numpy()
    years = compute.replace_substring_regex(cells, r"^([0-9]{4})-[0-9]{2}.*", r"\1")  # a date counts as its year
    numbers = compute.if_else(compute.match_substring_regex(years, _NUMBER), years, None).cast(pa.float64())
    return compare(numbers, float(value)).fill_null(False).to_numpy()
