"""Finding a table's header, and recognising its columns however they are spelled."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from duoscope.errors import DuoscopeError

MAX_ROWS_ABOVE_HEADER = 20

#: Each column that a caller knows, with the other headers that it goes by.
Names = Mapping[str, Collection[str]]
#: A header, and the rows by their numbers.
Grid = tuple[list[str], Sequence[tuple[int, Sequence[str]]]]


@lru_cache(4096)
def plain(name: str) -> str:
    """A column's or element's name, whatever its case and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


def known_headers(names: Names, chosen: Mapping[str, str]) -> list[set[str]]:
    """For each column, the plain headers that it may have."""
    return [{plain(other) for other in (name, *others, chosen.get(name, name))} for name, others in names.items()]


def find_header(rows: Iterable[Sequence[str]], known: set[str]) -> tuple[int, int]:
    """The most known names that an early row shows, and how many rows are above that one."""
    counts = [len(known.intersection(map(plain, row))) for row in itertools.islice(rows, MAX_ROWS_ABOVE_HEADER)]
    return (max(counts), counts.index(max(counts))) if counts else (0, 0)


def no_header(path: str, known: set[str]) -> DuoscopeError:
    return DuoscopeError(f"{path} has no header row with a known column, such as {min(sorted(known), key=len)}.")


def is_data(row: Sequence[str], header: Sequence[str]) -> bool:
    return bool("".join(row).strip()) and row != header


def cells_at(position: int, rows: Iterable[tuple[int, Sequence[str]]]) -> list[str | None]:
    """A column's cells without their outer spaces; an empty one is None."""
    cells = (row[position] if position < len(row) else "" for _, row in rows)
    # A subclass of `str`, such as `Embedded`, says what the cell is; stripping would lose that.
    return [(cell.strip() if type(cell) is str else cell) or None for cell in cells]
