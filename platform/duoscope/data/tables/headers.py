"""Finding a table's header, and recognising its columns however they are spelled."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from duoscope.errors import DuoscopeError

MAX_ROWS_ABOVE_HEADER = 20

#: Each column that a caller knows, with the other headers that it goes by.
Names = Mapping[str, Collection[str]]
#: The user's header for some of those columns: one, several, or None for "there is no such column".
Chosen = Mapping[str, str | list[str] | None]


@lru_cache(4096)
def plain(name: str) -> str:
    """A column's or element's name, whatever its case and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


def words_of(name: str) -> list[str]:
    """The words of a header, folder or file name, in lower case: `PatientID_2` has `patient` and `id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def as_list(choice: str | list[str] | None) -> list[str]:
    return [choice] if isinstance(choice, str) else list(choice or [])


def known_headers(names: Names, chosen: Chosen) -> list[set[str]]:
    """For each column, the plain headers that it may have."""
    return [{plain(header) for header in (name, *others, *as_list(chosen.get(name)))} for name, others in names.items()]


def find_header(rows: Iterable[Sequence[str]], known: set[str]) -> tuple[int, int]:
    """The most known names that an early row shows, and how many rows are above that one."""
    counts = [len(known.intersection(map(plain, row))) for row in itertools.islice(rows, MAX_ROWS_ABOVE_HEADER)]
    if not counts:
        return 0, 0
    return max(counts), counts.index(max(counts))


def find_header_by_shape(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """For a table with no known name: its usual width, and how many rows are above the first that is so wide.

    A title above the header is narrower than the table.
    """
    early = itertools.islice(rows, 2 * MAX_ROWS_ABOVE_HEADER)
    widths = [sum(bool(cell.strip()) for cell in row) for row in early]
    if not any(widths):
        return 0, 0
    usual = Counter(filter(None, widths)).most_common(1)[0][0]
    # A header may lack a name, as above the row numbers that pandas writes.
    least = max(usual - 1, min(usual, 2))
    return usual, next(above for above, width in enumerate(widths) if width >= least)


def no_header(path: str) -> DuoscopeError:
    return DuoscopeError(f"{path} has no header row. Its first row should name the columns, such as image and label.")


def is_data(row: Sequence[str], header: Sequence[str]) -> bool:
    """Whether a row is neither blank nor the header again."""
    return bool("".join(row).strip()) and row != header
