"""A table as its file has it: the header, and each column as text in Arrow."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duoscope.errors import DuoscopeError
from duoscope.storage import files

#: A column of text, which is null where a cell is empty.
Texts: TypeAlias = pa.ChunkedArray
#: A row's number in its file, and its cells.
Row = tuple[int, Sequence[str]]

#: Rows are Python objects only this many at a time, since those take ten times the memory of their text.
BATCH_ROWS = 4096


@dataclass(frozen=True)
class Grid:
    """`columns[i]` is under `header[i]`. Headers may repeat; a column without one is not kept."""

    source: str
    header: list[str]
    columns: list[Texts]
    #: (n,) each row's number in the file, as a spreadsheet shows it.
    rows: np.ndarray
    #: What the user should know of how it was read.
    notes: tuple[str, ...] = ()
    #: The columns that hold images' bytes, whose cells are locators, with the names of the files that they came from.
    embedded: Mapping[str, Texts] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, header: str) -> Texts:
        return self.columns[self.header.index(header)]

    def take(self, positions: np.ndarray) -> Self:
        return replace(self, columns=[column.take(positions) for column in self.columns], rows=self.rows[positions])

    def with_column(self, header: str, cells: Texts) -> Self:
        return replace(self, header=[*self.header, header], columns=[*self.columns, cells])


def texts(cells: Iterable[str | None]) -> Texts:
    """A column of exactly these cells."""
    remaining = iter(cells)
    chunks: list[pa.Array] = []
    while True:
        batch = list(itertools.islice(remaining, 16 * BATCH_ROWS))
        if not batch:
            return pa.chunked_array(chunks, pa.string())
        try:
            chunks.append(pa.array(batch, pa.string()))
        except UnicodeEncodeError as error:
            raise DuoscopeError(f"{error.object!a} is not UTF-8. Rename or retype it.") from None


def cells_of(column: Texts) -> Iterator[str | None]:
    """The column's cells, without making them all Python objects at once."""
    for start in range(0, len(column), BATCH_ROWS):
        yield from column.slice(start, BATCH_ROWS).to_pylist()


def empty_column(length: int) -> Texts:
    return pa.chunked_array([pa.nulls(length, pa.string())])


def tidied(cells: Sequence[str | None] | pa.Array) -> pa.Array:
    """The cells without their outer spaces, and null where nothing is left."""
    try:
        trimmed = pc.utf8_trim_whitespace(pa.array(cells, pa.string()))
    except UnicodeEncodeError as error:
        raise files.Unreadable(f"{error.object!a} is not UTF-8; retype it") from None
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def grid_of_rows(source: str, header: Sequence[str], rows: Iterable[Row]) -> Grid:
    """The grid of rows that each have at least a cell for every named column."""
    named = [position for position, name in enumerate(header) if name.strip()]
    chunks: list[list[pa.Array]] = [[] for _ in named]
    numbers = [np.zeros(0, int)]
    remaining = iter(rows)
    while True:
        batch = list(itertools.islice(remaining, BATCH_ROWS))
        if not batch:
            break
        numbers.append(np.array([number for number, _ in batch]))
        for column, position in zip(chunks, named, strict=True):
            column.append(tidied([cells[position] for _, cells in batch]))
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    return Grid(source, [header[position].strip() for position in named], columns, np.concatenate(numbers))


def value_counts(column: Texts) -> dict[str, int]:
    """How many cells have each value, the commonest first."""
    counted = pc.value_counts(column.drop_null())
    pairs = zip(counted.field("values").to_pylist(), counted.field("counts").to_pylist(), strict=True)
    return dict(sorted(pairs, key=lambda pair: -pair[1]))


def count_distinct(column: Texts) -> int:
    return pc.count_distinct(column).as_py()


def codes_of(column: Texts) -> np.ndarray:
    """(n,) a number for each distinct value, in order of appearance; -1 for an empty cell."""
    return pc.index_in(column, pc.unique(column.drop_null())).fill_null(-1).to_numpy().astype(int)


def sample_of(column: Texts, count: int) -> list[str]:
    """Up to `count` of the values, from all over the column."""
    present = column.drop_null()
    positions = np.unique(np.linspace(0, len(present) - 1, min(count, len(present))).astype(int))
    return present.take(positions).to_pylist()


def mapped(column: Texts, changes: Mapping[str, str | None]) -> Texts:
    """The column with each value that is a key of `changes` replaced."""
    if not changes:
        return column
    positions = pc.index_in(column, pa.array(list(changes), pa.string()))
    replacements = pc.take(pa.array(list(changes.values()), pa.string()), positions)
    return pc.if_else(pc.is_valid(positions), replacements, column)


def joined(columns: Sequence[Texts], separator: str) -> Texts:
    """Each row's cells that are not empty, with `separator` between them."""
    result = columns[0]
    for column in columns[1:]:
        result = pc.coalesce(pc.binary_join_element_wise(result, column, separator), result, column)
    return result
