"""ROCO: `captions.txt` beside `images/`, or in its second version `train_captions.csv` beside `train_images.zip`."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from duoscope.data.collection import Collection
from duoscope.data.sources.listing import Listing
from duoscope.data.sources.paths import split_in
from duoscope.data.tables.read import read_table, read_text
from duoscope.errors import DuoscopeError
from duoscope.storage import files

_NAME = re.compile(r"(^|/)(captions\.txt|[a-z]+_captions\.csv)$", re.IGNORECASE)
_FIRST_ID = re.compile(rb'(^|[\n\xbf])"?ROCO\w+"?[\t,]')
_LINK = re.compile(r"(PMC\d+)\.tar\.gz.*\t(.+)")


@dataclass
class _Captions:
    """One file of captions, with what the files beside it say. Each is keyed by the figure's id."""

    captions: list[tuple[str, str]]
    articles: dict[str, str] = field(default_factory=dict)
    file_names: dict[str, str] = field(default_factory=dict)
    split: str | None = None


def is_captions(location: str) -> bool:
    if not _NAME.search(location):
        return False
    with files.naming(location):
        return _FIRST_ID.search(files.read_start(location, 200)) is not None


def with_zipped_images(listing: Listing) -> Listing:
    """The listing with the images of each `*_images.zip` that has not been unpacked."""
    names = list(listing.names)
    unpacked = {posixpath.basename(name) for name in listing.images}
    for name in listing.ending_in("_images.zip"):
        members = Listing(listing.location(name)).names
        names += [f"{name}/{member}" for member in members if posixpath.basename(member) not in unpacked]
    return Listing(listing.root, names)


def read_roco(listing: Listing, names: list[str]) -> tuple[Collection, list[str]]:
    """The figures of the caption files `names`, and the path that each one's image has, or will have once fetched."""
    columns: dict[str, list[str | None]] = {name: [] for name in ("id", "image", "caption", "group", "split")}
    paths = []
    for name in names:
        folder = posixpath.dirname(name)
        location = listing.location(name)
        found = _read_first_version(location) if files.suffix(name) == ".txt" else _read_second_version(location)
        for item, caption in found.captions:
            expected = found.file_names.get(item, f"{item}.jpg")
            path = listing.find(expected, folder) or listing.find(item, folder)
            paths.append(path or posixpath.join(folder, "images", posixpath.basename(expected)))
            columns["id"].append(item)
            columns["image"].append(listing.location(paths[-1]) if listing.images else None)
            columns["caption"].append(caption or None)
            columns["group"].append(found.articles.get(item))
            columns["split"].append(found.split)
    return Collection.of(columns, listing.root), paths


def _read_first_version(location: str) -> _Captions:
    found = _Captions(list(_tabbed(location)))
    links = files.beside(location, "dlinks.txt")
    for item, link in _tabbed(links) if files.kind(links) else ():
        match = _LINK.search(link)
        if match:
            # ROCO's script saves each image under its article's id and the name that it has there.
            found.articles[item] = match[1]
            found.file_names[item] = f"{match[1]}_{match[2]}"
    return found


def _read_second_version(location: str) -> _Captions:
    table = read_table(location, {"id": (), "caption": ()})
    pairs = zip(table.column("id"), table.column("caption"), strict=True)
    captions = [(item or "", caption or "") for item, caption in pairs]
    found = _Captions(captions, split=split_in(posixpath.basename(location)))
    licences = files.beside(location, "license_information.csv")
    if files.kind(licences):
        table = read_table(licences, {"id": (), "pmcid": ()})
        pairs = zip(table.column("id"), table.column("pmcid"), strict=True)
        found.articles = {item: article for item, article in pairs if item and article}
    return found


def _tabbed(location: str) -> Iterator[tuple[str, str]]:
    # Not `splitlines`: captions hold characters that it takes for line ends.
    for number, line in enumerate(read_text(location).split("\n"), 1):
        if line.strip():
            item, tab, rest = line.partition("\t")
            if not tab:
                raise DuoscopeError(f"{location}, line {number}: expected an id, a tab and then the rest.")
            yield item.strip(), rest.strip()
