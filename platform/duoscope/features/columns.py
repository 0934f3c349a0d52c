"""A manifest's own columns, such as age and sex, as a feature: `columns/age+sex`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from duoscope.config.jobs.build import BuildJob
from duoscope.data.collection import COLUMNS, Collection, normalise_label
from duoscope.data.privacy.screening import extra_columns, left_out_columns
from duoscope.data.tables.headers import plain
from duoscope.errors import DuoscopeError, suggest
from duoscope.features.base import Feature

_MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "<na>", "null", "unknown", "missing", "?", "-"])
#: Also a capped value such as `>89` or `90+`, and an age as DICOM writes it: `058Y`, `006M`.
_NUMBER = re.compile(r"[<>≤≥]?=? ?(?P<number>[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?)\+?|(?P<age>\d{3})(?P<unit>[dwmy])")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,(\d\d?|\d{4,})")
_YEARS = {"d": 1 / 365.25, "w": 7 / 365.25, "m": 1 / 12, "y": 1}
_MOST_CATEGORIES = 50
#: A column of mostly numbers with no more values than this may be a scale, such as the stages 1, 2, 2a and 3.
_MOST_STEPS_IN_A_SCALE = 12


class ManifestColumns(Feature):
    """Numbers are standardised and categories are one-hot. A missing value takes the training rows' mean.

    Its settings are the `columns`, which of them are `numeric`, and once it is fitted, the others' `categories`.
    """

    part = "columns"
    cached = False

    @classmethod
    def configure(cls, name: str, job: BuildJob) -> Self:
        return cls(name, {"columns": [name.partition("/")[2]]})

    @property
    def columns(self) -> list[str]:
        """The headers of the columns that it reads."""
        return self.settings["columns"]

    def checked(self, collection: Collection) -> Self:
        """The feature with the collection's own spelling of each header, and with each column's type."""
        wanted = self.name.partition("/")[2]
        names = [wanted] if wanted in extra_columns(collection) else wanted.split("+")
        columns = list(dict.fromkeys(self._header(name.strip(), collection) for name in names))
        numeric = [column for column in columns if _is_numeric(column, collection)]
        return type(self)(self.name, {"columns": columns, "numeric": numeric})

    def _header(self, name: str, collection: Collection) -> str:
        headers = extra_columns(collection)
        matching = [header for header in headers if plain(header) == plain(name)]
        if not matching and name in COLUMNS:
            raise DuoscopeError(f"{self.name}: `{name}` cannot be a feature. Name other columns of the manifest.")
        if not matching:
            raise DuoscopeError(f"{self.name}: {collection.source} has no column '{name}'. {suggest(name, headers)}")
        header = name if name in matching else matching[0]
        if header in left_out_columns(collection):
            raise DuoscopeError(
                f"{self.name}: the column '{header}' may identify a person, and the model would hold its values. "
                "Leave it out, or name it in data.keep."
            )
        return header

    def extract(self, inputs: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """(n, k) each row's value in each column as lower-case text, or None where it is missing."""
        values = np.empty((len(inputs), len(self.columns)), dtype=object)
        for position, column in enumerate(self.columns):
            values[:, position] = [_value(row.get(column)) for row in inputs]
        return values

    def fit(self, extracted: np.ndarray, seed: int) -> Self:
        categories = {}
        state = {}
        for position, column in enumerate(self.columns):
            values = extracted[:, position]
            if column in self.settings["numeric"]:
                numbers = _numbers(values, column)
                state[f"{position}.scale"] = _fit_scale(numbers[~np.isnan(numbers)])
            else:
                categories[column] = _common_categories(values)
            codes = self._codes(position, values, categories, state)
            state[f"{position}.fill"] = _fill_values(codes)
        return type(self)(self.name, self.settings | {"categories": categories}, state)

    def encode(self, extracted: np.ndarray) -> np.ndarray:
        """(n, d) each column's codes, and then a flag that it is missing if it was in any training row."""
        blocks = []
        for position in range(len(self.columns)):
            codes = self._codes(position, extracted[:, position], self.settings["categories"], self.state)
            missing = np.isnan(codes).any(axis=1, keepdims=True)
            flagged = np.hstack([codes, np.zeros_like(missing)])
            blocks.append(np.where(missing, self.state[f"{position}.fill"], flagged))
        return np.hstack(blocks).astype(np.float32)

    def _codes(
        self, position: int, values: np.ndarray, categories: Mapping[str, list[str]], state: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """(n, c) one column's values as numbers. A row that is missing is NaN."""
        column = self.columns[position]
        if column in categories:
            return _one_hot(values, categories[column])
        lowest, highest, mean, deviation = state[f"{position}.scale"]
        return ((_numbers(values, column).clip(lowest, highest) - mean) / deviation)[:, None]


def _value(cell: Any) -> str | None:
    text = "" if cell is None else normalise_label(str(cell)).strip()
    return None if text in _MISSING else text


def _number(value: str) -> float | None:
    found = _NUMBER.fullmatch(value.replace(",", ".") if _DECIMAL_COMMA.fullmatch(value) else value)
    if not found:
        return None
    return int(found["age"]) * _YEARS[found["unit"]] if found["age"] else float(found["number"])


def _is_numeric(column: str, collection: Collection) -> bool:
    """Whether all its values are numbers. One that is empty, or is numbers but for a slip, is refused."""
    values = {_value(cell) for cell in set(collection[column])}
    words = sorted(value for value in values if value and _number(value) is None)
    count = len(values - {None})
    if not count:
        raise DuoscopeError(f"{collection.source}: the column '{column}' is empty, so it cannot be a feature.")
    if words and count > _MOST_STEPS_IN_A_SCALE and 2 * len(words) < count:
        raise _not_a_number(words[0], column)
    return not words


def _not_a_number(value: str, column: str) -> DuoscopeError:
    return DuoscopeError(f"The column '{column}' holds numbers, and '{value}' is not one. Mend it, or leave it blank.")


def _numbers(values: np.ndarray, column: str) -> np.ndarray:
    """(n,) with NaN for the missing."""
    parsed = {None: np.nan}
    for value in set(values) - {None}:
        number = _number(value)
        if number is None:
            raise _not_a_number(value, column)
        parsed[value] = number
    return np.array([parsed[value] for value in values], float)


def _fit_scale(numbers: np.ndarray) -> np.ndarray:
    """The limits to clip to, so that an age of 411 does not flatten the others, and the mean and deviation within."""
    if not len(numbers):
        return np.array([0.0, 0.0, 0.0, 1.0])
    lowest, highest = np.quantile(numbers, [0.01, 0.99])
    if len(np.unique(numbers)) <= _MOST_STEPS_IN_A_SCALE:  # a rare flag or grade is no outlier
        lowest, highest = numbers.min(), numbers.max()
    clipped = numbers.clip(lowest, highest)
    return np.array([lowest, highest, clipped.mean(), clipped.std() or 1.0])


def _common_categories(values: np.ndarray) -> list[str]:
    """Nothing can be learned of a category with one row, and the model should not hold one person's value."""
    counts = Counter(sorted(value for value in values if value is not None))
    return sorted(value for value, count in counts.most_common(_MOST_CATEGORIES) if count >= 2)


def _one_hot(values: np.ndarray, categories: list[str]) -> np.ndarray:
    """(n, c), scaled so that a column of two equal categories weighs as much as a standardised number."""
    codes = np.sqrt(2) * (values[:, None] == np.array(categories, dtype=object))
    return np.where(codes.any(axis=1, keepdims=True), codes, np.nan)


def _fill_values(codes: np.ndarray) -> np.ndarray:
    """(c + 1,) what stands for a missing value: the mean of the others, and a flag if the SVM can learn from one."""
    missing = np.isnan(codes).any(axis=1)
    mean = np.zeros(codes.shape[1]) if missing.all() else codes[~missing].mean(axis=0)
    return np.append(mean, float(missing.any()))
