"""Telling which kind of collection a path holds, and reading it."""

import posixpath
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import Collection
from duoscope.data.images.decode import SUFFIXES
from duoscope.data.sources import roco
from duoscope.data.sources.articles import read_xml
from duoscope.data.sources.folders import read_folder, split_in
from duoscope.data.sources.listing import Listing
from duoscope.data.sources.manifests import join, read_manifest, read_shards
from duoscope.data.tables import read as tables
from duoscope.data.tables.headers import plain
from duoscope.errors import DuoscopeError
from duoscope.storage import files

_XML = (".xml", ".nxml")
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_PACKED = (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")


def read_layout(data: DataSettings) -> Collection:
    path, chosen = str(data.path), {str(name): header for name, header in data.columns.items()}
    with files.naming(path):
        kind = files.kind(path)
    if kind is None:
        raise DuoscopeError(f"{path} does not exist.")
    if kind == "folder":
        return _read_tree(Listing(path), chosen, data.layout == "auto")

    (folder, _, name), suffix = path.rpartition("/"), files.suffix(path)
    if suffix in _XML:
        if found := read_xml(Listing(folder), [name], chosen):
            return replace(found[0], source=path)
        raise DuoscopeError(f"{path} has no captions. Name their element with --set data.columns.caption=NAME.")
    if roco.is_captions(path):
        return replace(roco.read_roco(roco.with_zipped_images(Listing(folder)), [name]), source=path)
    if suffix in tables.SUFFIXES or suffix in (".xls", ".ods"):
        return read_manifest(path, chosen)
    if suffix in _PACKED:
        raise DuoscopeError(f"{path} cannot be read in place, as a zip can. Unpack it, and give the folder.")
    raise DuoscopeError(f"{path} is not a collection. Give a folder, a zip, or a manifest such as a CSV file.")


def _read_described(listing: Listing, chosen: Mapping[str, str]) -> Collection | None:
    """The collection that captions, metadata or articles in the folder describe, if there are any."""
    if names := [name for name in listing.ending_in(".txt", ".csv") if roco.is_captions(listing.location(name))]:
        listing = roco.with_zipped_images(listing)
        return _over_folders(roco.read_roco(listing, names), listing, "ROCO's captions")
    if names := [name for name in listing.ending_in(".csv", ".jsonl", ".parquet") if _is_metadata(listing, name)]:
        return _over_folders(_read_metadata(listing, names, chosen), listing, posixpath.basename(names[0]))
    if (names := listing.ending_in(*_XML)) and (found := read_xml(listing, names, chosen)):
        return found[0] if found[1] else _over_folders(found[0], listing, "the XML records")
    if not listing.images and (names := listing.ending_in(".parquet")):
        return read_shards(listing.root, names, chosen)
    return None


def _read_tree(listing: Listing, chosen: Mapping[str, str], described: bool) -> Collection:
    try:
        if described and (found := _read_described(listing, chosen)) is not None:
            return found
    except DuoscopeError as error:
        advice = " To read the images alone, pass --set data.layout=folders." if listing.images else ""
        raise DuoscopeError(f"{error}{advice}") from None
    notes = _passed_over(listing)
    if not listing.images:
        raise DuoscopeError(" ".join([f"{listing.root} holds no images ({', '.join(sorted(SUFFIXES))}).", *notes]))
    return read_folder(listing).noting(*notes)


def _is_metadata(listing: Listing, name: str) -> bool:
    """Hugging Face's file names its images in `file_name`. Other sets have a `metadata.csv` that does not."""
    if posixpath.basename(name) not in _METADATA:
        return False
    if name.endswith(".parquet"):
        headers = tables.read_table(listing.location(name), {}).columns
        return not {"image", "filename"}.isdisjoint(map(plain, headers))
    with files.naming(listing.location(name)):
        return b"file_name" in files.read_start(listing.location(name), 2**16).lower()


def _read_metadata(listing: Listing, names: list[str], chosen: Mapping[str, str]) -> Collection:
    parts = []
    for name in names:
        part, folder = read_manifest(listing.location(name), chosen), name.rpartition("/")[0]
        prefix = f"{listing.location(folder)}/" if folder else f"{listing.root}/"
        # An id that is just the image's path is made relative to the root, as a plain folder's is.
        pairs = zip(part["id"], part["image"], strict=True)
        ids = [posixpath.join(folder, item) if image == prefix + item else item for item, image in pairs]
        splits = [split or split_in(posixpath.basename(folder)) for split in part["split"]]
        parts.append(part.with_column("id", ids).with_column("split", splits))
    return join(parts, listing.root)


def _over_folders(described: Collection, listing: Listing, source: str) -> Collection:
    """Take from the folders whatever a description leaves out: labels, groups, splits, and whole images."""
    folders = read_folder(listing)
    labels, listed = folders.label_counts, set(described["image"])
    if len(folders) and listed.isdisjoint(folders["image"]):
        return folders.noting(f"Only the folders were read: none of their images is named in {source}.")
    # `images/` is no class, nor is `train_images/`; and labels that are given are not mixed with folders' names.
    if described.has("label").any() or len(labels) < 2 or all(map(split_in, labels)):
        folders = folders.with_column("label", [None] * len(folders))
    rows = {image: row for row, image in enumerate(folders["image"])}
    positions = [rows.get(image) for image in described["image"]]
    for column in ("label", "group", "split"):
        defaults = folders[column]
        cells = zip(described[column], positions, strict=True)
        described = described.with_column(
            column, [cell or (None if row is None else defaults[row]) for cell, row in cells]
        )
    others = folders.where(np.array([image not in listed for image in folders["image"]], bool))
    if not len(others):
        return described
    note = f"{len(others):,} images, such as {others['id'][0]}, are not in {source}, so they have no text."
    return join([described, others], listing.root).noting(note)


def _passed_over(listing: Listing) -> tuple[str, ...]:
    images = set(listing.images)
    others = [name for name in listing.names if name not in images]
    notes = []
    if others:
        counts = Counter(files.suffix(name) or "without an extension" for name in others).most_common(6)
        notes.append(f"Files that are not images were passed over: {', '.join(f'{n:,} {kind}' for kind, n in counts)}.")
    if readable := listing.ending_in(".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".zip"):
        notes.append(f"To read a manifest or a zip, give its own path, such as {listing.location(readable[0])}.")
    return tuple(notes)
