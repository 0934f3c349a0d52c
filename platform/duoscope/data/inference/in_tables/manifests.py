"""Which of the tables in a folder describe its images."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from duoscope.config.jobs.base import as_option
from duoscope.config.locations import as_location
from duoscope.data.inference import groups
from duoscope.data.inference.in_tables import columns, labels
from duoscope.data.inference.plan import Plan
from duoscope.data.sources.finder import parts_of
from duoscope.data.sources.manifests import Manifest
from duoscope.data.sources.paths import split_in
from duoscope.data.sources.source import Source
from duoscope.data.tables import joins
from duoscope.data.tables.grid import Grid, count_distinct
from duoscope.data.tables.headers import as_list, plain
from duoscope.errors import DuoscopeError
from duoscope.storage import files

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json")
_BINARY_SUFFIXES = (".xlsx", ".parquet")
#: Tables that name images and say nothing true of them: a competition's template, and a search's topics.
_NOT_MANIFESTS = re.compile(
    r"submission|^(topics?|queries|qrels)\b|^readme|^licen[cs]e|sha\d+sums|md5|checksum", re.IGNORECASE
)
_MOST_TABLES = 200
_PEEK_BYTES = 2**17


@dataclass
class _Table:
    """A table in which a column names images, read on its own."""

    name: str
    plan: Plan
    manifest: Manifest

    @property
    def grid(self) -> Grid:
        return self.manifest.grid

    @cached_property
    def image_header(self) -> str:
        return self.manifest.columns(self.plan.data).headers["image"][0]

    @cached_property
    def images(self) -> set[str | None]:
        return set(self.manifest.located(self.plan.data).paths)

    @cached_property
    def label_headers(self) -> set[str]:
        return _label_headers(self.plan, self.grid, self.image_header)


def _label_headers(plan: Plan, grid: Grid, key: str) -> set[str]:
    """The plain headers in `grid` that are, or are likely to be, labels."""
    chosen = as_list(plan.data.columns.get("label"))
    if chosen:
        return _plain_headers(chosen) & set(map(plain, grid.header))
    documented = [header for header in columns.documented_headers(plan, grid, "label") if count_distinct(grid[header])]
    others = [header for header in grid.header if header != key]
    candidates = labels.label_candidates(grid, others, name=posixpath.basename(grid.source))
    likely = [header for candidate in candidates if candidate.is_likely for header in as_list(candidate.choice)]
    return set(map(plain, documented + likely))


def table_names(source: Source) -> list[str]:
    """The files that may be manifests, the shallowest first. One that is named like an image is about that image."""
    names = source.listing.ending_in(*_TEXT_SUFFIXES, *_BINARY_SUFFIXES)
    if len(names) > 3:
        names = [
            name
            for name in names
            if not source.finder.files.ending_in([posixpath.splitext(posixpath.basename(name))[0]])
        ]
    names = [name for name in names if not _NOT_MANIFESTS.search(posixpath.basename(name))]
    return sorted(names, key=lambda name: name.count("/"))[:_MOST_TABLES]


def find_manifests(plan: Plan, source: Source) -> bool:
    """Set `manifest`, and perhaps `join`. False if no table names the folder's images."""
    names = table_names(source)
    tables = list(filter(None, (_read_if_it_names_images(plan, source, name) for name in names)))
    if not tables:
        return False
    chosen = _best_tables(tables) if len(tables) > 1 else tables
    plan.set(manifest=sorted(table.name for table in chosen))
    if not plan.data.join:
        _find_join(plan, source, chosen, [name for name in names if name not in plan.data.manifest], tables)
    return True


def _read_if_it_names_images(plan: Plan, source: Source, name: str) -> _Table | None:
    location = source.listing.location(name)
    is_text = name.lower().endswith(_TEXT_SUFFIXES)
    mentioned = _images_mentioned(source, location) if is_text else []
    if is_text and not mentioned:
        return None
    trial = plan.copy()
    trial.set(manifest=[name], join=None, columns={})
    try:
        manifest = Manifest(source, trial.data)
    except DuoscopeError as error:
        # A damaged manifest must not pass for none. Notes and annotations that mention an image are no manifest.
        is_prose = files.suffix(name) in (".txt", ".json")
        if not is_prose and any(not word.isdecimal() for word in mentioned):
            raise
        if not is_prose:
            plan.notes.append(f"A table was passed over. {error}")
        return None
    wanted = as_list(plan.data.columns.get("image"))
    if _has_any(manifest.grid, wanted):
        trial.set_column("image", plan.data.columns["image"])
    elif not columns.has_full_paths(trial, manifest) and not columns.columns_naming_images(source, manifest.grid):
        return None
    columns.find_image_column(trial, manifest)
    if "label" in plan.data.columns and _label_headers(plan, manifest.grid, ""):
        trial.set_column("label", plan.data.columns["label"])
    return _Table(name, trial, manifest)


def _images_mentioned(source: Source, location: str) -> list[str]:
    """The words at the start of a file that name images or their folders. It saves reading large, unrelated tables."""
    with files.naming(location):
        start = files.read_start(location, _PEEK_BYTES).decode("utf-8", "ignore")
    cells = {cell.strip() for cell in re.split(r"[,;\t|\"\r\n]", start)}
    words = cells | set(start.split()) if files.suffix(location) == ".txt" else cells
    names = {name for word in words for name in parts_of(word)[-1:]}
    mentioned = [name for name in names if source.finder.files.ending_in([name])]
    return mentioned or [name for name in names if source.finder.folders.ending_in([name])]


def _best_tables(tables: Sequence[_Table]) -> list[_Table]:
    """The table with labels that names the most images, with those that continue it, such as its other splits."""
    ranked = sorted(tables, key=lambda table: (not table.label_headers, -len(table.images), -len(table.grid.header)))
    chosen = _with_continuations(ranked)
    by_split = _with_continuations([table for table in ranked if split_in(table.name)])
    is_as_good = len(by_split) > 1 and bool(by_split[0].label_headers) == bool(chosen[0].label_headers)
    if is_as_good and _count_images(by_split) >= 0.95 * _count_images(chosen):
        return by_split

    first = chosen[0]
    rivals = [table for table in ranked if table is first or _is_a_rival(table, first)]
    if len(rivals) > 1:
        lines = [f"  {len(table.grid):,} rows: {as_option('data.manifest', table.name)}" for table in rivals]
        root = first.manifest.source.root
        raise DuoscopeError("\n".join([f"{root} has several tables that describe its images. Choose one:", *lines]))
    return chosen


def _with_continuations(ranked: Sequence[_Table]) -> list[_Table]:
    chosen = list(ranked[:1])
    for table in ranked[1:]:
        first = chosen[0]
        has_same_labels = table.label_headers & first.label_headers or table.label_headers == first.label_headers
        is_alike = has_same_labels and plain(table.image_header) == plain(first.image_header)
        # A competition's test table lacks the training table's labels, whatever those are called.
        has_same_columns = table.label_headers or len(table.grid.header) == len(first.grid.header)
        shared = sum(len(table.images & other.images) for other in chosen)
        if is_alike and has_same_columns and shared <= 0.1 * len(table.images):
            chosen.append(table)
    return chosen


def _count_images(tables: Sequence[_Table]) -> int:
    return sum(len(table.images) for table in tables)


def _is_a_rival(table: _Table, first: _Table) -> bool:
    """Whether it says something else of the same images, in the same columns or in labels of its own."""
    if table.images != first.images:
        return False
    if table.grid.header == first.grid.header:
        others = [header for header in first.grid.header if header != first.image_header]
        return not all(table.grid[header].equals(first.grid[header]) for header in others)
    shared = [
        header for header in table.grid.header if plain(header) in first.label_headers and header in first.grid.header
    ]
    return any(not table.grid[header].equals(first.grid[header]) for header in shared) and len(table.grid) == len(
        first.grid
    )


def _find_join(
    plan: Plan, source: Source, chosen: Sequence[_Table], others: Sequence[str], tables: Sequence[_Table]
) -> None:
    """Join another table that has a row for nearly every key, if it brings labels, patients or reports."""
    left = joins.stack([table.grid for table in chosen], source.root)
    image_headers = {table.name: table.image_header for table in tables}
    for name in others[:20]:
        if files.suffix(name) not in (".csv", ".tsv", ".xlsx"):
            continue
        right = _read_if_it_shares_a_header(source, name, left, always=name in image_headers)
        if right is None:
            continue
        pairs = [(key, key) for key in joins.possible_keys(left, right)]
        if name in image_headers:
            pairs = [(chosen[0].image_header, image_headers[name])]
        for own, other in pairs:
            theirs = next(header for header in right.header if plain(header) == plain(other))
            is_one_to_one = count_distinct(right[theirs]) == len(right)
            if (
                is_one_to_one
                and joins.share_found(left[own], right[theirs]) >= 0.9
                and _adds(plan, left, right, theirs)
            ):
                plan.set(
                    join=as_location(right.source), join_on=own if plain(own) == plain(other) else f"{own}={other}"
                )
                return


def _read_if_it_shares_a_header(source: Source, name: str, left: Grid, *, always: bool) -> Grid | None:
    location = source.listing.location(name)
    try:
        if not always and files.suffix(name) != ".xlsx":
            start = files.read_start(location, 4096).decode("utf-8", "ignore")
            if set(map(plain, re.split(r"[,;\t|\r\n]", start))).isdisjoint(map(plain, left.header)):
                return None
        return source.grid(location)
    except DuoscopeError:  # it would only have been an addition
        return None


def _adds(plan: Plan, left: Grid, right: Grid, key: str) -> bool:
    """Whether `right` has a header that the user named, or a kind of column that `left` lacks."""
    new = [header for header in right.header if header != key and plain(header) not in map(plain, left.header)]
    named = {plain(header) for choice in plan.data.columns.values() for header in as_list(choice)}
    if not named.isdisjoint(map(plain, new)):
        return True
    if _label_headers(plan, right, key) and not _label_headers(plan, left, ""):
        return True
    if any(map(_names_a_group, new)) and not any(map(_names_a_group, left.header)):
        return True
    texts = {"caption", "findings", "impression", "report"}
    return not texts.isdisjoint(map(plain, new)) and not columns.documented_headers(plan, left, "caption")


def _has_any(grid: Grid, headers: Sequence[str]) -> bool:
    return not _plain_headers(headers).isdisjoint(map(plain, grid.header))


def _plain_headers(chosen: Sequence[str]) -> set[str]:
    """The user's choice may be several headers with commas between them."""
    return {plain(part) for header in chosen for part in [header, *header.split(",")]}


def _names_a_group(header: str) -> bool:
    return plain(header) == "group" or groups.is_group_header(header)


def find_shards(plan: Plan, source: Source) -> bool:
    """Parquet files with no images beside them are one table together, as Hugging Face's are."""
    names = source.listing.ending_in(".parquet")
    sets = {"/".join(part for part in name.split("/")[:-1] if not split_in(part)) for name in names}
    if len(sets) > 1:
        raise DuoscopeError(
            f"{source.root} holds Parquet files in several folders: {', '.join(sorted(sets))}. Give one."
        )
    plan.set(manifest=names)
    return bool(names)
