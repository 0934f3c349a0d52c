"""Making one grid of several: one below another, or side by side on a key."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duoscope.config.jobs.base import as_option
from duoscope.data.tables.columns import position_of, visible_headers
from duoscope.data.tables.grid import Grid, Texts, count_distinct, empty_column
from duoscope.data.tables.headers import plain
from duoscope.errors import DuoscopeError

#: A key that repeats on both sides multiplies rows. More than this many for each row of the two is a wrong key.
_MAX_GROWTH = 20


def stack(grids: Sequence[Grid], source: str) -> Grid:
    """The rows of all the grids, with every column that any has."""
    if len(grids) == 1:
        return grids[0]
    by_grid = [_by_occurrence(grid) for grid in grids]
    keys = list(dict.fromkeys(key for columns in by_grid for key in columns))
    stacked = []
    for key in keys:
        parts = [columns.get(key, empty_column(len(grid))) for grid, columns in zip(grids, by_grid, strict=True)]
        stacked.append(pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.string()))
    return Grid(
        source,
        [header for header, _ in keys],
        stacked,
        np.concatenate([grid.rows for grid in grids]),
        tuple(note for grid in grids for note in grid.notes),
        {header: names for grid in grids for header, names in grid.embedded.items()},
    )


def _by_occurrence(grid: Grid) -> dict[tuple[str, int], Texts]:
    seen: Counter[str] = Counter()
    columns = {}
    for header, column in zip(grid.header, grid.columns, strict=True):
        columns[header, seen[header]] = column
        seen[header] += 1
    return columns


def share_found(keys: Texts, among: Texts) -> float:
    """The share of the `keys` that are `among` the others."""
    return pc.mean(pc.is_in(keys, among.drop_null().combine_chunks())).as_py() or 0.0


def possible_keys(left: Grid, right: Grid) -> list[str]:
    """The headers that both grids have, where one of them has a different value in each row and the other uses them."""
    keys = []
    theirs = {plain(header): header for header in right.header}
    for header in visible_headers(left):
        if plain(header) not in theirs:
            continue
        own = left[header]
        other = right[theirs[plain(header)]]
        is_unique = count_distinct(other) == len(right) or count_distinct(own) == len(left)
        if is_unique and share_found(own, other) > 0:
            keys.append(header)
    return keys


def join(left: Grid, right: Grid, on: str | None) -> Grid:
    """Each row of `left` with the columns of its match in `right`: once for each match, and once if there is none.

    Args:
        on: The key's header, or `LEFT=RIGHT`. By default, the one key that the grids share.
    """
    left_header, _, right_header = (on or _only_key(left, right)).partition("=")
    left_position = position_of(left, left_header)
    right_position = position_of(right, right_header or left_header)
    left_rows, right_rows = _matches(left, right, left.columns[left_position], right.columns[right_position])

    result = left if len(left_rows) == len(left) else left.take(left_rows)
    own = {plain(header): column for header, column in zip(result.header, result.columns, strict=True)}
    for position, header in enumerate(right.header):
        if position == right_position:
            continue
        cells = right.columns[position].take(pa.array(right_rows, mask=right_rows < 0))
        if plain(header) not in own:
            result = result.with_column(header, cells)
        elif not pc.coalesce(cells, own[plain(header)]).equals(own[plain(header)]):
            result = result.with_column(f"joined_{header}", cells)
    notes = [*left.notes, *right.notes]
    unmatched = int((right_rows < 0).sum())
    if unmatched:
        notes.append(f"{unmatched:,} rows have no match in {right.source}, so its columns are empty for them.")
    return replace(result, notes=tuple(notes))


def _only_key(left: Grid, right: Grid) -> str:
    keys = possible_keys(left, right)
    if len(keys) == 1:
        return keys[0]
    if keys:
        options = " or ".join(as_option("data.join_on", key) for key in keys)
        raise DuoscopeError(f"{left.source} and {right.source} could be joined on several columns. Choose: {options}")
    raise DuoscopeError(
        f"{left.source} ({', '.join(visible_headers(left))}) and {right.source} ({', '.join(right.header)}) share no "
        "key. Name a column of each, as in --set data.join_on=FIRST=SECOND."
    )


def _matches(left: Grid, right: Grid, left_keys: Texts, right_keys: Texts) -> tuple[np.ndarray, np.ndarray]:
    """(m,) and (m,): the rows of each side that make each joined row. -1 stands for no row of `right`."""
    values = pc.unique(right_keys.drop_null())
    no_match = len(values)
    left_codes = pc.index_in(left_keys, values).fill_null(no_match).to_numpy()
    right_codes = pc.index_in(right_keys, values).fill_null(no_match).to_numpy()
    if (left_codes == no_match).all():
        raise DuoscopeError(
            f"No row of {left.source} has a match in {right.source}. Name the column that they share with "
            "--set data.join_on=NAME."
        )
    sizes = np.bincount(right_codes, minlength=no_match + 1)
    starts = np.cumsum(sizes) - sizes
    repeats = np.where(left_codes == no_match, 1, sizes[left_codes])
    if repeats.sum() > _MAX_GROWTH * (len(left) + len(right)):
        raise DuoscopeError(f"The key repeats in both {left.source} and {right.source}. Name another in data.join_on.")
    left_rows = np.repeat(np.arange(len(left)), repeats)
    # Which of its matches each joined row is: 0, 1, 2 and so on.
    offsets = np.arange(len(left_rows)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
    codes = left_codes[left_rows]
    matched = codes != no_match
    right_rows = np.full(len(left_rows), -1)
    right_rows[matched] = np.argsort(right_codes, kind="stable")[starts[codes[matched]] + offsets[matched]]
    return left_rows, right_rows
