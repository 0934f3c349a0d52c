"""A collection from tables with a row for each item, read as the settings say."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import ROW, Collection
from duoscope.data.findings import NO_FINDINGS, SEPARATOR, UNKNOWN_MARK, finding_name
from duoscope.data.sources.locating import Located, concatenate, locate_images
from duoscope.data.sources.paths import split_in
from duoscope.data.sources.source import HEADERS, SETTING, Source
from duoscope.data.tables import in_memory, joins
from duoscope.data.tables.columns import NamedColumns, name_columns, position_of, visible_headers
from duoscope.data.tables.grid import Grid, Texts, cells_of, count_distinct, empty_column, joined, texts
from duoscope.data.tables.headers import Chosen, as_list, plain
from duoscope.errors import DuoscopeError

#: The ways to write a one-hot column's "yes" and "no", in lower case.
YES = ("1", "1.0", "true", "yes")
NO = ("0", "0.0", "false", "no")
#: The ways to write, in a finding's column, that it is uncertain. A blank cell is that too.
UNCERTAIN = ("-1", "-1.0", "uncertain", "unknown", "?", "nan", "na", "n/a")
#: The columns that several headers may make together, and what goes between their cells.
_SEPARATORS = {"title": " ", "caption": " ", "group": "/", "id": "/", "image": ";", "label": ";"}


class Manifest:
    """The rows of the tables that the settings name, each with the columns of `data.join`."""

    def __init__(self, source: Source, data: DataSettings) -> None:
        self.source = source
        self.tables = [f"{source.root}/{name}" for name in data.manifest] if source.is_folder else [source.path]
        grids = [source.grid(table) for table in self.tables]
        if not any(map(len, grids)):
            raise DuoscopeError(f"{self.tables[0]} has a header but no rows.")
        if data.join:
            other = source.grid(str(data.join))
            if not len(other):
                raise DuoscopeError(f"{data.join} has a header but no rows.")
            grids = [joins.join(grid, other, data.join_on) for grid in grids]
        self._grids = grids
        self.grid = joins.stack(grids, source.path)
        self._starts = np.cumsum([0, *map(len, grids)])[:-1].tolist()
        self._located: dict[tuple[object, ...], Located] = {}

    def by_table(self, column: Texts) -> list[tuple[str, Texts]]:
        """Each table's location, and its part of a column of `grid`."""
        parts = zip(self.tables, self._starts, self._grids, strict=True)
        return [(table, column.slice(start, len(grid))) for table, start, grid in parts]

    def columns(self, data: DataSettings) -> NamedColumns:
        """The columns of `grid` under our names."""
        grid, chosen = _put_together(self.grid, data)
        return name_columns(grid, HEADERS, chosen, SETTING)

    def located(self, data: DataSettings) -> Located:
        """Each row's image, from the column that the settings give."""
        named = self.columns(data)
        key = (*named.headers.get("image", []), None, *data.include, None, *(data.exclude or []))
        if key not in self._located:
            values = named.columns.get("image", empty_column(len(self.grid)))
            if self.embedded_header(named):
                cells = list(cells_of(values))
                parts = [Located(list(range(len(cells))), self._embedded_paths(cells), "bytes in the table")]
            else:
                pairs = zip(self.by_table(values), self._grids, strict=True)
                parts = [locate_images(self.source, data, table, part, grid.rows) for (table, part), grid in pairs]
            self._located[key] = concatenate(parts, self._starts)
        return self._located[key]

    def embedded_header(self, named: NamedColumns) -> str | None:
        """The image column's header, if it holds the images' bytes."""
        return next((header for header in named.headers.get("image", []) if header in self.grid.embedded), None)

    def _embedded_paths(self, cells: list[str | None]) -> list[str | None]:
        """A row without bytes may name a file beside its table instead."""
        folder = posixpath.dirname(self.tables[0])
        return [cell and (cell if "://" in cell else posixpath.join(folder, cell)) for cell in cells]

    def embedded_ids(self, header: str) -> Texts:
        """Ids that do not depend on where the tables are: the names of the images' files, or else row numbers."""
        ids: list[str | None] = []
        for table, grid in zip(self.tables, self._grids, strict=True):
            names = grid.embedded.get(header, empty_column(0))
            if count_distinct(names) == len(grid):
                ids += names.to_pylist()
            else:
                prefix = (
                    "row-"
                    if posixpath.basename(self.source.root) == in_memory.FOLDER
                    else f"{posixpath.basename(table)}#row="
                )
                ids += [f"{prefix}{row}" for row in grid.rows]
        return texts(ids)

    def for_each_row(self, values: Sequence[str | None]) -> Texts:
        """A column of `grid` that has, in each table's rows, that table's one of the `values`."""
        chunks = [
            pa.repeat(pa.scalar(value, pa.string()), len(grid)) for value, grid in zip(values, self._grids, strict=True)
        ]
        return pa.chunked_array(chunks, pa.string())

    def splits_by_name(self) -> list[str | None]:
        """The split that each table's name or folder gives. A lone CSV file named `train` is all the data there is."""
        is_shard = self.source.is_folder and self.tables[0].lower().endswith(".parquet")
        if len(self.tables) == 1 and not is_shard:
            return [None]
        return [split_in(table.removeprefix(self.source.root)) for table in self.tables]


def _put_together(grid: Grid, data: DataSettings) -> tuple[Grid, Chosen]:
    """Make one column wherever the settings name several headers for it. Those headers' own columns go."""
    chosen: dict[str, str | None] = {}
    combined: dict[str, Texts] = {}
    used: set[str] = set()
    for name, choice in data.columns.items():
        headers = headers_in(grid, choice) if name != "record" else []
        chosen[name] = " + ".join(headers) or None
        if len(headers) < 2:
            continue
        if name not in _SEPARATORS:
            raise DuoscopeError(f"{SETTING}.{name} names several headers, and can have only one.")
        if name == "label" and data.task == "multilabel":
            column = _findings_in_columns(grid, headers)
        else:
            columns = [_class_where_set(grid, header) if name == "label" else grid[header] for header in headers]
            column = joined(columns, _SEPARATORS[name])
        combined.setdefault(" + ".join(headers), column)
        used.update(headers)
    if not combined:
        return grid, chosen
    kept = [at for at, header in enumerate(grid.header) if header not in used or header in chosen.values()]
    header = [*(grid.header[at] for at in kept), *combined]
    return replace(grid, header=header, columns=[*(grid.columns[at] for at in kept), *combined.values()]), chosen


def headers_in(grid: Grid, choice: str | list[str] | None) -> list[str]:
    """The user's choice as the grid spells it. `a,b` is two headers, unless the grid has one that is spelled so."""
    is_a_list = isinstance(choice, str) and plain(choice) not in map(plain, grid.header)
    headers = str(choice).split(",") if is_a_list else as_list(choice)
    return [grid.header[position_of(grid, header.strip())] for header in headers]


def _class_where_set(grid: Grid, header: str) -> Texts:
    """A one-hot column as its header where it is set, and null elsewhere."""
    cells = pc.utf8_lower(grid[header])
    for value in pc.unique(cells.drop_null()).to_pylist():
        if value not in YES + NO:
            raise DuoscopeError(
                f"{grid.source}: '{header}' holds '{value}', so it is not one-hot. Name one column as the label."
            )
    return pc.if_else(pc.is_in(cells, pa.array(YES)), header, pa.scalar(None, pa.string()))


def is_one_of(column: Texts, values: Sequence[str]) -> np.ndarray:
    """(n,) True where a cell, in lower case, is among `values`."""
    return pc.is_in(pc.utf8_lower(column), pa.array(values)).to_numpy().astype(bool)


def _findings_in_columns(grid: Grid, headers: Sequence[str]) -> Texts:
    """Each row's findings, from a column for each. A row of which none is known has no label."""
    nothing = pa.scalar(None, pa.string())
    parts = []
    any_known = np.zeros(len(grid), bool)
    for header in headers:
        for value in pc.unique(grid[header].drop_null()).to_pylist():
            if value.lower() not in YES + NO + UNCERTAIN:
                raise DuoscopeError(
                    f"{grid.source}: '{header}' holds '{value}'. A finding's column holds 1 or 0, "
                    "and -1 or nothing where it is unknown."
                )
        present = is_one_of(grid[header], YES)
        known = present | is_one_of(grid[header], NO)
        name = finding_name(header)
        part = pc.if_else(present, name, pc.if_else(known, nothing, UNKNOWN_MARK + name))
        parts.append(pa.chunked_array([part]))
        any_known |= known
    return pc.if_else(any_known, pc.coalesce(joined(parts, SEPARATOR), NO_FINDINGS), nothing)


def read_manifest(manifest: Manifest, data: DataSettings) -> Collection:
    """An item for each row, or for each image of a folder that a row names."""
    source = manifest.source
    named = manifest.columns(data)
    columns = _without_bytes(manifest, named)
    if columns.keys().isdisjoint({"image", "title", "caption"}):
        raise DuoscopeError(
            f"{manifest.grid.source} has no image or caption column: none of its columns "
            f"({', '.join(visible_headers(manifest.grid)) or 'none'}) names a file in {source.images_root}. "
            "If the images are elsewhere, name their folder with --set data.images=FOLDER. "
            "Name a column of text with --set data.columns.caption=NAME."
        )
    row_numbers = pa.chunked_array([pa.array(manifest.grid.rows).cast(pa.string())])
    located = manifest.located(data)
    if (
        len(manifest.tables) == 1 and not located.has_several_a_row
    ):  # else a number would not say which row, or which image
        columns[ROW] = row_numbers
    if "split" not in data.columns or data.columns["split"]:
        by_name = manifest.for_each_row(manifest.splits_by_name())
        columns["split"] = pc.coalesce(columns.get("split", by_name), by_name)
    header = manifest.embedded_header(named)
    if header:
        columns["id"] = _embedded_ids(manifest, header, columns.get("id"))
    if "id" in columns:
        columns["id"] = _with_distinct_ids(manifest, columns["id"])
    columns["_fallback_id"] = _with_distinct_ids(manifest, pc.binary_join_element_wise("row", row_numbers, "-"))

    if len(located.positions) != len(manifest.grid) or located.has_several_a_row:
        positions = np.array(located.positions, int)
        columns = {name: cells.take(positions) for name, cells in columns.items()}
    columns["id"] = pc.coalesce(_ids(source, located, columns), columns.pop("_fallback_id"))
    columns["image"] = texts(path and source.location_of(path) for path in located.paths)
    return Collection.of(columns, source.path).noting(*named.notes, *manifest.grid.notes)


def _without_bytes(manifest: Manifest, named: NamedColumns) -> dict[str, Texts]:
    """Only the image column may hold bytes. Others, such as masks, are dropped."""
    for name, headers in named.headers.items():
        if name != "image" and headers[0] in manifest.grid.embedded:
            raise DuoscopeError(f"{manifest.grid.source}: its {name} column holds bytes. Save it as text.")
    embedded = manifest.grid.embedded
    return {name: cells for name, cells in named.columns.items() if name == "image" or name not in embedded}


def _embedded_ids(manifest: Manifest, header: str, given: Texts | None) -> Texts:
    ids = manifest.embedded_ids(header)
    return ids if given is None else pc.coalesce(given, ids)


def _ids(source: Source, located: Located, columns: dict[str, Texts]) -> Texts:
    """The given id, or else the image's path."""
    if located.has_several_a_row:
        return texts(located.paths)
    if located.as_written and not source.is_folder and "image" in columns:
        paths = pc.replace_substring(columns["image"], "\\", "/")
    else:
        paths = texts(located.paths)
    return pc.coalesce(columns["id"], paths) if "id" in columns else paths


def _with_distinct_ids(manifest: Manifest, ids: Texts) -> Texts:
    """Each table of a set often numbers its rows afresh. Then an id begins with its table's name."""
    parts = manifest.by_table(ids)
    if len(parts) == 1 or sum(count_distinct(part) for _, part in parts) == count_distinct(ids):
        return ids
    names = [re.sub(r"\.\w+$", "", table.removeprefix(f"{manifest.source.root}/")) for table, _ in parts]
    return pc.binary_join_element_wise(manifest.for_each_row(names), ids, "/")
