"""Giving a grid's columns the names that a caller knows them by."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from duoscope.config.jobs.base import as_option
from duoscope.data.tables.grid import Grid, Texts
from duoscope.data.tables.headers import Chosen, Names, as_list, plain
from duoscope.errors import DuoscopeError, suggest


@dataclass
class NamedColumns:
    #: Under the caller's names where they have one, and else under their own.
    columns: dict[str, Texts] = field(default_factory=dict)
    #: The headers behind each of the caller's names that was found.
    headers: dict[str, list[str]] = field(default_factory=dict)
    #: The user's own headers that went into none of those.
    others: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def position_of(grid: Grid, header: str) -> int:
    """Where the column is that the user named, in whatever case and punctuation."""
    if header in grid.header:
        return grid.header.index(header)
    for position, other in enumerate(grid.header):
        if plain(other) == plain(header):
            return position
    raise DuoscopeError(f"{grid.source} has no column '{header}'. {suggest(header, visible_headers(grid))}")


def visible_headers(grid: Grid) -> list[str]:
    """Without the columns that are ours, whose names begin with an underscore."""
    return [header for header in grid.header if not header.startswith("_")]


def find_positions(grid: Grid, name: str, names: Names, chosen: Chosen) -> list[int]:
    """Where the column `name` may be: the user's choice, or else its own name before those that it goes by."""
    if name in chosen:
        return [position_of(grid, header) for header in as_list(chosen[name])]
    # An id may also name the image's file. Any other header that was chosen for one column is no other's.
    others = [choice for other, choice in chosen.items() if (name, other) != ("id", "image")]
    taken = {plain(header) for choice in others for header in as_list(choice)}
    wanted = {name, *map(plain, names[name])} - taken
    positions = [position for position, header in enumerate(grid.header) if plain(header) in wanted]
    return sorted(positions, key=lambda position: plain(grid.header[position]) != name)


def name_columns(grid: Grid, names: Names, chosen: Chosen, setting: str | None = None) -> NamedColumns:
    """Columns that go by the same one of `names` are merged, unless some row has different values in them.

    Args:
        chosen: One header, or None, for some of the `names`.
        setting: Where the user makes that choice, if they can.
    """
    named = NamedColumns()
    used: set[int] = set()
    found: dict[str, Texts] = {}
    for name in names if grid.header else ():
        positions = find_positions(grid, name, names, chosen)
        if positions:
            found[name], merged = _merge(grid, name, positions, setting)
            used.update(merged)
            named.headers[name] = [grid.header[position] for position in merged]
            for other in named.headers[name][1:]:
                both = f"'{named.headers[name][0]}' and '{other}'"
                named.notes.append(f"{grid.source}: {both} were read as one {name} column.")
    named.columns.update(found)
    for position, header in enumerate(grid.header):
        if position in used:
            continue
        name = f"original_{plain(header)}" if plain(header) in names else header
        if name in named.columns:
            raise DuoscopeError(f"{grid.source} has two columns named '{name}'. Rename one.")
        named.columns[name] = grid.columns[position]
        if not header.startswith("_"):
            named.others.append(header)
    return named


def _merge(grid: Grid, name: str, positions: Sequence[int], setting: str | None) -> tuple[Texts, list[int]]:
    """The column `name`, and the positions that went into it."""
    first = positions[0]
    cells = grid.columns[first]
    merged = [first]
    for other in positions[1:]:
        spare = grid.columns[other]
        gaps = _rows_where(grid, pc.and_(spare.is_valid(), cells.is_null()))
        has_own_name = plain(grid.header[first]) == name != plain(grid.header[other])
        if has_own_name and not len(gaps):
            continue  # a column of its own, as a `category` beside the labels is
        differing = _rows_where(grid, pc.not_equal(cells, spare).fill_null(False))
        if len(differing):
            headers = (grid.header[first], grid.header[other])
            gap = f", and row {gaps[0]} has only '{headers[1]}'" if len(gaps) else ""
            options = " or ".join(as_option(f"{setting}.{name}", header) for header in headers)
            choice = f", or choose with {options}" if setting else "."
            raise DuoscopeError(
                f"{grid.source}: '{headers[0]}' and '{headers[1]}' could both be the {name} column. They differ in "
                f"row {differing[0]}{gap}. Rename the one that is something else{choice}"
            )
        cells = pc.coalesce(cells, spare)
        merged.append(other)
    return cells, merged


def _rows_where(grid: Grid, mask: Texts) -> np.ndarray:
    return grid.rows[mask.to_numpy().astype(bool)]
