"""ROCO: `captions.txt` beside `images/`, or in its second version `train_captions.csv` beside `train_images.zip`."""

import posixpath
import re
from collections.abc import Iterator

from duoscope.data.collection import Collection
from duoscope.data.sources.folders import split_in
from duoscope.data.sources.listing import Listing
from duoscope.data.tables.read import read_table, read_text
from duoscope.errors import DuoscopeError
from duoscope.storage import files

_NAME = re.compile(r"(^|/)(captions\.txt|[a-z]+_captions\.csv)$", re.IGNORECASE)


def is_captions(location: str) -> bool:
    if not _NAME.search(location):
        return False
    with files.naming(location):
        return re.search(rb'(^|[\n\xbf])"?ROCO\w+"?[\t,]', files.read_start(location, 200)) is not None


def with_zipped_images(listing: Listing) -> Listing:
    """The listing with the images of each `*_images.zip` that has not been unpacked."""
    names, unpacked = list(listing.names), {posixpath.basename(name) for name in listing.images}
    for name in listing.ending_in(".zip"):
        if name.lower().endswith("_images.zip"):
            members = Listing(listing.location(name)).names
            names += [f"{name}/{member}" for member in members if posixpath.basename(member) not in unpacked]
    return Listing(listing.root, names)


def read_roco(listing: Listing, names: list[str]) -> Collection:
    rows = [row for name in names for row in _rows(listing, name)]
    columns = zip(("id", "image", "caption", "group", "split"), zip(*rows, strict=True), strict=True)
    return Collection.of(dict(columns), listing.root)


def _rows(listing: Listing, name: str) -> Iterator[tuple[str | None, ...]]:
    folder, location = posixpath.dirname(name), listing.location(name)
    articles, file_names, split = {}, {}, None
    if files.suffix(name) == ".txt":
        captions = list(_tabbed(location))
        if files.kind(links := files.beside(location, "dlinks.txt")):
            # ROCO's script saves each image under its article's id and the name that it has there.
            for item, link in _tabbed(links):
                if match := re.search(r"(PMC\d+)\.tar\.gz.*\t(.+)", link):
                    articles[item], file_names[item] = match[1], f"{match[1]}_{match[2]}"
    else:
        table, split = read_table(location, {"id": (), "caption": ()}), split_in(posixpath.basename(name))
        captions = [(item or "", text or "") for item, text in zip(*map(table.column, ("id", "caption")), strict=True)]
        if files.kind(licences := files.beside(location, "license_information.csv")):
            table = read_table(licences, {"id": (), "pmcid": ()})
            articles = {
                item: pmc for item, pmc in zip(*map(table.column, ("id", "pmcid")), strict=True) if item and pmc
            }
    for item, caption in captions:
        expected = file_names.get(item, f"{item}.jpg")
        image = listing.find(expected, folder) or listing.find(item, folder)
        locator = listing.location(image or posixpath.join(folder, "images", posixpath.basename(expected)))
        yield item, locator if listing.images else None, caption or None, articles.get(item), split


def _tabbed(location: str) -> Iterator[tuple[str, str]]:
    # Not `splitlines`: captions hold characters that it takes for line ends.
    for number, line in enumerate(read_text(location).split("\n"), 1):
        if line.strip():
            item, tab, rest = line.partition("\t")
            if not tab:
                raise DuoscopeError(f"{location}, line {number}: expected an id, a tab and then the rest.")
            yield item.strip(), rest.strip()
