"""Reading a collection as its settings say. Nothing here guesses: `inference` has filled the settings in."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import Collection, concatenate
from duoscope.data.sources import records, roco
from duoscope.data.sources.articles import read_articles
from duoscope.data.sources.folders import fill_from_caption_files, fill_from_paths, read_images
from duoscope.data.sources.listing import Listing
from duoscope.data.sources.manifests import Manifest, read_manifest
from duoscope.data.sources.source import Source, selector
from duoscope.data.tables.grid import cells_of, empty_column, mapped, value_counts
from duoscope.data.tables.headers import Chosen
from duoscope.errors import DuoscopeError


@dataclass(frozen=True)
class Items:
    """What a layout lists, before anything is taken from the images' paths."""

    collection: Collection
    #: Each item's path, in which patterns look. None for an item whose place says nothing about it.
    paths: Sequence[str | None]
    #: How many of the items, at the end, are images that the manifest or the captions do not list.
    unlisted: int = 0


def chosen_columns(data: DataSettings) -> Chosen:
    return {str(name): choice for name, choice in data.columns.items()}


def read_items(source: Source, data: DataSettings) -> Items:
    """The items of any layout but a manifest."""
    if data.layout == "folders":
        paths = source.selected_images(data)
        return Items(read_images(source, paths), paths)
    if data.layout == "roco":
        return _read_roco(source, data)
    if data.layout == "xml":
        return _read_xml(source, data)
    if data.layout == "arrays":
        from duoscope.data.sources.npz import read_npz

        arrays = read_npz(array_file(source))
        return Items(arrays, [None] * len(arrays))
    from duoscope.data.dicom.dicomdir import read_dicomdir

    return _selected(source, data, read_dicomdir(source.path))


def read_manifest_items(manifest: Manifest, data: DataSettings) -> Items:
    source = manifest.source
    collection = read_manifest(manifest, data)
    paths = manifest.located(data).paths
    if manifest.grid.embedded:
        paths = [None] * len(collection)
    items = Items(collection, paths)
    return _with_unlisted(items, source, source.selected_images(data)) if data.unlisted else items


def complete(items: Items, source: Source, data: DataSettings) -> Collection:
    """The collection, with what the settings take from paths and caption files, and without what they unset."""
    collection = replace(items.collection, source=source.path)
    for column, choice in data.columns.items():
        if not choice and column in ("title", "caption", "label", "group", "split"):
            collection = collection.with_column(column, empty_column(len(collection)))
    has_own_groups = collection.has("group").any()
    collection = fill_from_paths(collection, items.paths, data)
    if data.caption_files:
        collection = fill_from_caption_files(collection, items.paths, source.image_listing)
    if data.unlabelled:
        collection = _without_labels(collection, data.unlabelled)
    yields_to_dicom = data.group_pattern is None if data.dicom_groups is None else data.dicom_groups
    return replace(collection, guessed_groups=yields_to_dicom and not has_own_groups)


def array_file(source: Source) -> str:
    if not source.is_folder:
        return source.path
    names = source.listing.ending_in(".npz")
    if len(names) != 1:
        raise DuoscopeError(f"{source.path} holds {len(names)} .npz files. Give the path of one.")
    return source.listing.location(names[0])


def roco_files(source: Source) -> list[str]:
    names = source.listing.ending_in("captions.txt", "captions.csv") if source.is_folder else [source.name]
    return [name for name in names if roco.is_captions(f"{source.root}/{name}")]


def xml_files(source: Source) -> list[str]:
    return source.listing.ending_in(*records.SUFFIXES) if source.is_folder else [source.name]


def _read_roco(source: Source, data: DataSettings) -> Items:
    names = roco_files(source)
    if not names:
        raise DuoscopeError(f"data.layout is roco, but {source.path} holds none of ROCO's captions.")
    listing = roco.with_zipped_images(source.listing)
    collection, paths = roco.read_roco(listing, names)
    items = _only_selected(Items(collection, paths), data)
    return _with_unlisted(items, source, _selected_of(listing, data)) if _adds_unlisted(source, data) else items


def _read_xml(source: Source, data: DataSettings) -> Items:
    listing = source.listing
    names = xml_files(source)
    chosen = chosen_columns(data)
    kind = records.xml_kind(listing, names, chosen)
    if kind is None:
        raise DuoscopeError(f"{source.path} has no captions. Name their element with --set data.columns.caption=NAME.")
    if kind == "articles":
        figures = _selected(source, data, read_articles(listing, names)).collection
        return Items(figures, [None] * len(figures))
    read = records.read_reports if kind == "reports" else records.read_records
    items = _selected(source, data, read(listing, names, chosen))
    return _with_unlisted(items, source, _selected_of(listing, data)) if _adds_unlisted(source, data) else items


def _adds_unlisted(source: Source, data: DataSettings) -> bool:
    return source.is_folder if data.unlisted is None else data.unlisted


def _selected_of(listing: Listing, data: DataSettings) -> list[str]:
    return list(filter(selector(data), listing.images))


def _paths_of(source: Source, collection: Collection) -> list[str | None]:
    return [location and source.path_of(location) for location in cells_of(collection.table["image"])]


def _selected(source: Source, data: DataSettings, collection: Collection) -> Items:
    return _only_selected(Items(collection, _paths_of(source, collection)), data)


def _only_selected(items: Items, data: DataSettings) -> Items:
    if not data.include and not data.exclude:
        return items
    is_selected = selector(data)
    kept = np.array([path is None or is_selected(path) for path in items.paths], bool)
    return Items(items.collection.where(kept), [path for path, keep in zip(items.paths, kept, strict=True) if keep])


def _with_unlisted(items: Items, source: Source, images: Sequence[str]) -> Items:
    """Add an item for each of the `images` that none has yet."""
    listed = {posixpath.normpath(path) if "./" in path else path for path in items.paths if path}
    others = [path for path in images if path not in listed]
    if not others:
        return items
    note = f"{len(others):,} images, such as {others[0]}, are in no table or captions, so they have no text."
    collection = concatenate([items.collection, read_images(source, others)]).noting(note)
    return Items(collection, [*items.paths, *others], unlisted=len(others))


def _without_labels(collection: Collection, values: Sequence[str]) -> Collection:
    labels = collection.table["label"]
    counts = value_counts(labels)
    for value in values:
        if value not in counts:
            raise DuoscopeError(f"data.unlabelled: no label is '{value}'. They are: {', '.join(list(counts)[:20])}.")
    return collection.with_column("label", mapped(labels, dict.fromkeys(values)))
