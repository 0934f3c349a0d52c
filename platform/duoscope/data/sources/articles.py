"""Collections described in XML: PubMed Central's JATS articles, and one record an image, as in ImageCLEFmed."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from duoscope.data.collection import Collection
from duoscope.data.sources.folders import split_in
from duoscope.data.sources.listing import Listing
from duoscope.data.sources.manifests import HEADERS, SETTING
from duoscope.data.tables import xml_records
from duoscope.data.tables.headers import known_headers, plain
from duoscope.data.tables.read import grid_of, make_table
from duoscope.data.tables.xml_records import Element, text_of
from duoscope.errors import DuoscopeError
from duoscope.storage import files
from duoscope.storage.parallel_reads import map_files

_HREF = "{http://www.w3.org/1999/xlink}href"
_TELLING = re.compile(rb"<(\w+:)?(article|caption|legend)", re.IGNORECASE)
#: The caption comes first, since it shows which element is the record.
_ELEMENTS = {"caption": HEADERS["caption"], **HEADERS} | {
    "id": (*HEADERS["id"], "image_id", "iri", "docno"),
    "image": (*HEADERS["image"], "image_local_name"),
    "group": (*HEADERS["group"], "pmid"),
}


def _articles(root: Element) -> list[Element]:
    return [article for article in root.iter("{*}article") if article.find("{*}front") is not None]


def read_xml(listing: Listing, names: Sequence[str], chosen: Mapping[str, str]) -> tuple[Collection, bool] | None:
    """The items that the XML files describe, and whether those are articles. None if they describe no captions."""
    known = known_headers(_ELEMENTS, chosen)
    records = xml_records.Records(known, chosen.get("record"))
    captions = known[0] - {"description", "text"}  # too common in other XML to tell by
    for name in names[:20]:
        with files.naming(location := listing.location(name)):
            # Scanners and annotation tools leave XML beside images too, and it need not even be well formed.
            if listing.images and not chosen and not _TELLING.search(files.read_start(location, 2**16)):
                continue
            root = xml_records.parse(location)
        if _articles(root):
            return _read_articles(listing, names), True
        tags = {plain(xml_records.tag_of(element)) for element in root.iter()}
        if chosen or tags & captions:
            return _read_records(listing, names, records, chosen), False
    return None


def _read_articles(listing: Listing, names: Sequence[str]) -> Collection:
    rows, seen = [], set()
    for name, figures in zip(names, map_files(_figures, list(map(listing.location, names))), strict=True):
        folder = posixpath.dirname(name)
        for figure in figures:
            image = listing.find(figure["image"], folder) or posixpath.join(folder, posixpath.basename(figure["image"]))
            if (figure["id"], image) not in seen:  # a package may hold its article as both .xml and .nxml
                seen.add((figure["id"], image))
                split = next((part for part in folder.split("/") if split_in(part) == part), None)
                rows.append(figure | {"image": listing.location(image), "split": split or ""})
    if not rows:
        raise DuoscopeError(f"The articles in {listing.root} have no figures.")
    return Collection.of({column: [row[column] or None for row in rows] for column in rows[0]}, listing.root)


def _figures(location: str) -> list[dict[str, str]]:
    """Each picture in a `<fig>`. Formulas and tables have graphics too, but are not figures."""
    rows = []
    with files.naming(location):
        for article in _articles(xml_records.parse(location)):
            group = _article_id(article) or "/".join(location.split("/")[-2:])
            title = text_of(article.find("{*}front/{*}article-meta/{*}title-group/{*}article-title"))
            for number, figure in enumerate(article.iter("{*}fig", "{*}fig-group"), 1):
                owners = [*figure.iterancestors("{*}fig-group"), figure]
                graphics = figure.findall("{*}graphic") + [
                    choices[0] for each in figure.findall("{*}alternatives") if (choices := each.findall("{*}graphic"))
                ]
                graphics = graphics or figure.findall("{*}p/{*}graphic")
                for part, graphic in enumerate(graphics, 1):
                    texts = (text_of(owner.find("{*}caption")) for owner in (*owners, graphic))
                    item = f"{group}/{figure.get('id') or f'figure-{number}'}{f'-{part}' * (len(graphics) > 1)}"
                    row = {"id": item, "image": graphic.get(_HREF, ""), "title": title, "group": group}
                    caption = " ".join(filter(None, texts))
                    rows.append(row | {"caption": caption, "figure": text_of(figure.find("{*}label"))})
    return rows


def _article_id(article: Element) -> str | None:
    ids = {each.get("pub-id-type"): text_of(each) for each in article.findall("{*}front/{*}article-meta/{*}article-id")}
    if pmc := ids.get("pmc") or ids.get("pmcid"):
        return f"PMC{pmc.removeprefix('PMC')}"
    return ids.get("doi") or ids.get("pmid")


def _read_records(
    listing: Listing, names: Sequence[str], records: xml_records.Records, chosen: Mapping[str, str]
) -> Collection:
    def read(location: str) -> list[tuple[int, dict[str, str]]]:
        with files.naming(location):
            return records.read(xml_records.parse(location))

    found = list(map_files(read, list(map(listing.location, names))))
    owners = [name for name, rows in zip(names, found, strict=True) for _ in rows]
    if not owners:
        raise DuoscopeError(
            f"{listing.root} has no XML records. Name their element with --set data.columns.record=NAME."
        )
    with files.naming(source := f"The XML in {listing.root}"):
        grid = grid_of([row for rows in found for row in rows])
    table = make_table(source, grid, _ELEMENTS, chosen, SETTING)
    single = {name for name, rows in zip(names, found, strict=True) if len(rows) == 1}
    ids, images, claims = [], [], dict[str, str]()
    for owner, line, item, image in zip(owners, table.rows, table.column("id"), table.column("image"), strict=True):
        own_name = posixpath.splitext(posixpath.basename(owner))[0] if owner in single else None
        # A record that names no image has the one that is named like its id, or like its file.
        folder, wanted = posixpath.dirname(owner), [image] if image else [item, own_name]
        name = next(filter(None, (each and listing.find(each, folder, anywhere=True) for each in wanted)), None)
        if name and posixpath.dirname(claims.setdefault(name, owner)) != folder:
            raise DuoscopeError(f"{listing.location(name)} could be the image of {claims[name]} or of {owner}.")
        if name is None and (listing.images or image):
            name = posixpath.join(folder, posixpath.basename(next(filter(None, wanted), f"line-{line}")))
        images.append(name and listing.location(name))
        ids.append(item or own_name or name or f"{owner}:{line}")
    return Collection.of({**table.columns, "id": ids, "image": images}, listing.root).noting(*table.notes)
