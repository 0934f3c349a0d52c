"""What a folder gives: its images, the values that patterns find in their paths, and captions in text files."""

import posixpath
from collections.abc import Sequence

import pyarrow.compute as pc

from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import Collection
from duoscope.data.images.decode import without_image_suffix
from duoscope.data.sources.finder import PathIndex
from duoscope.data.sources.listing import Listing
from duoscope.data.sources.paths import find_in_paths, split_in
from duoscope.data.sources.source import Source
from duoscope.data.tables.grid import texts
from duoscope.data.tables.read import read_text
from duoscope.errors import DuoscopeError
from duoscope.storage.parallel_reads import map_files


def read_images(source: Source, paths: Sequence[str]) -> Collection:
    """An item for each image, whose id is its path."""
    return Collection.of({"id": paths, "image": [source.location_of(path) for path in paths]}, source.path)


def fill_from_paths(collection: Collection, paths: Sequence[str | None], data: DataSettings) -> Collection:
    """Fill the empty labels, groups and splits with what the settings' patterns find in the items' `paths`."""
    patterns = {"label": data.label_pattern, "group": data.group_pattern, "split": data.split_pattern}
    for column, pattern in patterns.items():
        if pattern is None:
            continue
        found = find_in_paths(pattern, paths)
        if paths and not any(found):
            example = next(filter(None, paths), None)
            reason = f"finds nothing in any image's path, such as {example}" if example else "needs images' paths"
            raise DuoscopeError(f"data.{column}_pattern '{pattern}' {reason}. Mend it or remove it.")
        if column == "split":
            found = [value and (split_in(value) or value) for value in found]
        collection = collection.with_column(column, pc.coalesce(collection.table[column], texts(found)))
    return collection


def caption_files(listing: Listing, paths: Sequence[str | None]) -> list[str | None]:
    """For each image, the location of `NAME.txt` or `NAME.jpg.txt`: beside it, or else the only one in the tree."""
    by_stem = {name[: -len(".txt")]: name for name in listing.ending_in(".txt")}
    if not by_stem:
        return [None] * len(paths)
    anywhere = PathIndex(list(by_stem))
    images = PathIndex(list(filter(None, paths)))

    def find(path: str) -> str | None:
        beside = by_stem.get(without_image_suffix(path)) or by_stem.get(path)
        name = [posixpath.basename(path)]
        if not beside and len(anywhere.ending_in(name)) == len(images.ending_in(name)) == 1:
            return listing.location(by_stem[anywhere.ending_in(name)[0]])
        return beside and listing.location(beside)

    return [path and find(path) for path in paths]


def fill_from_caption_files(collection: Collection, paths: Sequence[str | None], listing: Listing) -> Collection:
    locations = caption_files(listing, paths)
    present = list(filter(None, locations))
    if not present:
        raise DuoscopeError(f"data.caption_files is set, but no image in {listing.root} has a .txt file of its name.")
    contents = dict(zip(present, map_files(read_text, present), strict=True))
    captions = texts((" ".join(contents[location].split()) or None) if location else None for location in locations)
    return collection.with_column("caption", pc.coalesce(collection.table["caption"], captions))
