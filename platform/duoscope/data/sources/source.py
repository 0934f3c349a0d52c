"""A collection's files. Each folder is listed once and each table is read once, however many steps look at them."""

import posixpath
import re
from collections.abc import Callable
from functools import cached_property

from duoscope.config.jobs.base import DataSettings
from duoscope.data.sources.finder import ImageFinder, parts_of
from duoscope.data.sources.listing import Listing
from duoscope.data.sources.paths import glob_matcher
from duoscope.data.tables.delimited import header_as_first_row
from duoscope.data.tables.grid import Grid
from duoscope.data.tables.headers import known_headers, plain
from duoscope.data.tables.read import read_grid
from duoscope.errors import DuoscopeError
from duoscope.storage import files

#: The headers that each of our columns goes by, besides its own name.
HEADERS = {
    "id": ("item_id", "figure_id"),
    "image": ("file_name", "file", "path", "file_path", "image_path", "image_file", "image_name"),
    "title": ("article_title",),
    "caption": ("text", "description", "legend"),
    "label": ("class", "labels", "category", "class_name"),
    "group": ("group_id", "patient", "patient_id", "subject", "subject_id", "article", "article_id"),
    "split": ("set", "subset", "partition"),
}
SETTING = "data.columns"


class Source:
    """The files at `data.path`. An image's *path* is relative to `images_root`, and its *location* is absolute."""

    def __init__(self, data: DataSettings) -> None:
        self.path = str(data.path)
        self.is_folder = _kind_of(self.path) == "folder"
        #: The folder that was given, or the one that holds the file that was given.
        self.root = self.path if self.is_folder else self.path.rpartition("/")[0]
        self.images_root = str(data.images) if data.images else self.root
        if data.images and _kind_of(self.images_root) != "folder":
            raise DuoscopeError(f"data.images: {self.images_root} is not a folder.")
        self._chosen = {str(name): choice for name, choice in data.columns.items()}
        self._grids: dict[str, Grid] = {}

    @cached_property
    def listing(self) -> Listing:
        """Of `root`."""
        return Listing(self.root)

    @cached_property
    def image_listing(self) -> Listing:
        """Of `images_root`."""
        if self.images_root != self.root:
            return Listing(self.images_root)
        try:
            return self.listing
        except DuoscopeError:
            if self.is_folder:
                raise
            return Listing(self.root, [])  # a manifest may lie beside other people's folders, which are no part of it

    @cached_property
    def finder(self) -> ImageFinder:
        return ImageFinder(self.image_listing.images)

    def grid(self, location: str) -> Grid:
        if location not in self._grids:
            grid = read_grid(location, HEADERS, self._chosen)
            self._grids[location] = header_as_first_row(grid) if self._has_no_header(grid) else grid
        return self._grids[location]

    def _has_no_header(self, grid: Grid) -> bool:
        """Whether what was taken for the header is a row, since it has the bare name of an image."""
        known = set().union(*known_headers(HEADERS, {}))
        if not known.isdisjoint(map(plain, grid.header)):
            return False
        codes = [cell for cell in grid.header if re.search(r"\d", cell) and not cell.isdecimal()]
        return any(self.finder.files.ending_in(parts_of(code)[-1:]) for code in codes)

    def selected_images(self, data: DataSettings) -> list[str]:
        """The paths of the images that `data.include` and `data.exclude` leave."""
        images = self.image_listing.images
        return list(filter(selector(data), images)) if data.include or data.exclude else images

    def location_of(self, path: str) -> str:
        is_absolute = path.startswith("/") or "://" in path
        return path if is_absolute else f"{self.images_root}/{path}"

    def path_of(self, location: str) -> str:
        return location.removeprefix(f"{self.images_root}/")

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)


def selector(data: DataSettings) -> Callable[[str], bool]:
    """A test of whether `data.include` and `data.exclude` leave the image with this path."""
    is_included = glob_matcher(data.include)
    is_excluded = glob_matcher(data.exclude or [])
    return lambda path: (not data.include or is_included(path)) and not (data.exclude and is_excluded(path))


def _kind_of(location: str) -> str:
    with files.naming(location):
        kind = files.kind(location)
    if kind is None:
        raise DuoscopeError(f"{location} does not exist.")
    return kind
