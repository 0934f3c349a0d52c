"""From the values of a manifest's image column to images' paths."""

import glob
import itertools
import posixpath
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from duoscope.config.jobs.base import DataSettings, as_option
from duoscope.data.images.decode import has_image_suffix, without_image_suffix
from duoscope.data.sources.finder import PathIndex, names_in, parts_of, spread, without_first
from duoscope.data.sources.paths import split_in
from duoscope.data.sources.source import Source, selector
from duoscope.data.tables.grid import Texts, cells_of, sample_of
from duoscope.errors import DuoscopeError
from duoscope.storage import files
from duoscope.storage.parallel_reads import map_files

#: How many of a column's values are tried, to learn how it names files.
SAMPLE = 200
_PROBES = 8
_MOST_GLOBS = 20


@dataclass
class Located:
    """The items of a table. A row gives one, or none if its image is excluded, or several if it names several."""

    #: For each item, its row's position in the table.
    positions: list[int] = field(default_factory=list)
    #: For each item, its image's path, which may be missing, or None if the row names no image.
    paths: list[str | None] = field(default_factory=list)
    #: How the values were read, as a phrase.
    rule: str = "paths as they are written"
    as_written: bool = True
    #: Whether a row may name a folder of images, or a list of them.
    has_several_a_row: bool = False
    #: How many rows name only images that are excluded.
    excluded: int = 0


def locate(image: str, table: str, row: int) -> str:
    """The location of an image that a row of `table` names, perhaps with Windows separators."""
    try:
        return files.beside(table, image)
    except DuoscopeError as error:
        raise DuoscopeError(f"{table}, row {row}: {error}.") from None


def sample_of_names(values: Texts, count: int = SAMPLE) -> list[str]:
    return [name for value in sample_of(values, count) for name in names_in(value)]


def is_written_in_full(source: Source, table: str, values: Texts) -> bool:
    """Whether the values are paths that lead to files. That is tried on a few of each shape, with no listing."""
    if values.null_count == len(values):
        return True
    shapes = defaultdict(list)
    for value in sample_of_names(values, 50 * SAMPLE):
        shapes[value.count("/"), value.startswith("/"), has_image_suffix(value)].append(value)
    anchor = _anchor(source, table)
    for shaped in shapes.values():
        probes = spread(shaped, _PROBES)
        if 2 * sum(map_files(_is_file, [_beside(anchor, value) for value in probes])) < len(probes):
            return False
    return True


def _anchor(source: Source, table: str) -> str:
    """A location whose folder is the one that the table's paths start from."""
    return table if source.images_root == source.root else f"{source.images_root}/{posixpath.basename(table)}"


def _beside(anchor: str, value: str) -> str:
    try:
        return files.beside(anchor, value)
    except DuoscopeError:  # `locate` will refuse it, with its row
        return ""


def _is_file(location: str) -> bool:
    try:
        return files.kind(location) == "file"
    except files.Unreadable:
        return False


def locate_images(source: Source, data: DataSettings, table: str, values: Texts, rows: np.ndarray) -> Located:
    """Find the image of each of one table's rows, in time that is linear in the rows and the files.

    Args:
        table: The table's location.
        rows: (n,) each row's number in it, for messages.
    """
    anchor = _anchor(source, table)
    located = Located()
    is_selected = selector(data) if data.include or data.exclude else None
    search = None if is_written_in_full(source, table, values) else _Search(source, data, table, values)
    if search and not search.finds_any():
        search = None
    for position, value in enumerate(cells_of(values)):
        found: list[str | None] = [] if value else [None]
        for name in names_in(value) if value else ():
            paths = search.find(name, rows[position]) if search else []
            found += paths or [source.path_of(locate(name, anchor, rows[position]))]
        located.has_several_a_row |= len(found) > 1
        if is_selected:
            found = [path for path in found if path is None or is_selected(path)]
            located.excluded += not found
        located.positions += [position] * len(found)
        located.paths += found
    if search:
        located.rule = search.describe()
        located.as_written = False
        located.has_several_a_row |= search.names_folders
    return located


class _Search:
    """Looks one table's values up in the listing: among the images, or if none is found there, among their folders."""

    def __init__(self, source: Source, data: DataSettings, table: str, values: Texts) -> None:
        self._source = source
        self._table = table
        self._exclude = data.exclude or []
        self._is_selected = selector(data)
        self._folder = source.path_of(_anchor(source, table)).rpartition("/")[0]
        self._split = split_in(table.removeprefix(source.root))
        self._sample = sample_of_names(values)
        self._use(source.finder.files)
        self.names_folders = not self.finds_any()
        if self.names_folders:
            self._use(source.finder.folders)

    def _use(self, index: PathIndex) -> None:
        self._index = index
        self._dropped = index.folders_to_drop(self._sample)

    def finds_any(self) -> bool:
        return self._index.hits(self._sample, self._dropped) > 0

    def find(self, value: str, row: int) -> list[str]:
        """The one image that `value` names, or all those in the folder that it names."""
        found = self._candidates(value)
        if len(found) > 1:
            raise DuoscopeError(
                f"{self._table}, row {row}: '{value}' could be {found[0]} or {found[1]}. Write its path in full, name "
                "the images' folder in data.images, or leave the others out, as with "
                + as_option("data.exclude", [*self._exclude, *self._globs_of_spares(value)])
            )
        return self._source.finder.images_below[found[0]] if found and self.names_folders else found

    def _candidates(self, value: str) -> list[str]:
        """The paths that end as `value` does, narrowed by each test in turn unless it leaves none."""
        parts = without_first(parts_of(value), self._dropped)
        found = self._index.ending_in(parts)
        if len(found) < 2:
            return found
        ending = "/".join(parts)
        tests: list[Callable[[str], bool]] = [
            self._is_selected,
            lambda path: f"/{path}".endswith(f"/{ending}"),
            lambda path: f"/{without_image_suffix(path)}".endswith(f"/{without_image_suffix(ending)}"),
            lambda path: path == posixpath.join(self._folder, ending),
            lambda path: path.startswith(f"{self._folder}/"),
            lambda path: self._split is not None and split_in(posixpath.dirname(path)) == self._split,
        ]
        for test in tests:
            found = list(filter(test, found)) or found
        return found

    def _globs_of_spares(self, value: str) -> list[str]:
        """Globs for all but the first candidate, of `value` and of the sample: where their paths part ways."""
        globs = set()
        for first, *spares in filter(None, map(self._candidates, [value, *self._sample])):
            for spare in spares[:_MOST_GLOBS]:
                shared = len(parts_of(posixpath.commonpath([first, spare])))
                parts = parts_of(spare)
                is_beside = shared == len(parts) - 1 and not self.names_folders
                globs.add(f"*{files.suffix(spare)}" if is_beside else "/" + glob.escape("/".join(parts[: shared + 1])))
        return sorted(globs)[:_MOST_GLOBS]

    def describe(self) -> str:
        """How the values differ from the paths, judged by the first that is found."""
        value = next(value for value in self._sample if self._candidates(value))
        path = self._candidates(value)[0]
        changes = []
        if self._dropped or value.startswith("/"):
            changes.append("without their leading folders or slash")
        if len(parts_of(path)) > len(without_first(parts_of(value), self._dropped)):
            changes.append("in the folders below")
        if not self.names_folders and files.suffix(path) != files.suffix(value):
            changes.append("with the extension that the file has")
        kind = "folders of images" if self.names_folders else "names"
        return f"{kind} looked up {' and '.join(changes) or 'in the listing'}"


def concatenate(parts: Sequence[Located], starts: Sequence[int]) -> Located:
    """The items of several tables, whose rows begin at `starts` among those of them all."""
    if len(parts) == 1:
        return parts[0]
    return Located(
        [start + position for part, start in zip(parts, starts, strict=True) for position in part.positions],
        list(itertools.chain.from_iterable(part.paths for part in parts)),
        next((part.rule for part in parts if not part.as_written), parts[0].rule),
        all(part.as_written for part in parts),
        any(part.has_several_a_row for part in parts),
        sum(part.excluded for part in parts),
    )
