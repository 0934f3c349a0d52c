"""Collections in XML records: one record an image, as in ImageCLEFmed, or one report a study, as in Open-i."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from duoscope.data.collection import Collection
from duoscope.data.sources.articles import articles_in
from duoscope.data.sources.listing import Listing
from duoscope.data.sources.source import HEADERS, SETTING
from duoscope.data.tables import xml_records
from duoscope.data.tables.columns import name_columns
from duoscope.data.tables.headers import Chosen, as_list, known_headers, plain
from duoscope.data.tables.json_records import grid_of_records
from duoscope.data.tables.xml_records import Element, text_of
from duoscope.errors import DuoscopeError
from duoscope.storage import files
from duoscope.storage.parallel_reads import map_files

SUFFIXES = (".xml", ".nxml")
XmlKind = Literal["articles", "reports", "records"]
#: Each record's line, and its fields.
Rows = list[tuple[int, dict[str, str]]]

_TELLING = re.compile(rb"<(\w+:)?(article|caption|legend|eCitation)", re.IGNORECASE)
#: The caption comes first, since it shows which element is the record.
_ELEMENTS = {"caption": HEADERS["caption"], **HEADERS} | {
    "id": (*HEADERS["id"], "image_id", "iri", "docno"),
    "image": (*HEADERS["image"], "image_local_name"),
    "group": (*HEADERS["group"], "pmid"),
}


def xml_kind(listing: Listing, names: Sequence[str], chosen: Chosen) -> XmlKind | None:
    """What the first few XML files hold, or None if they describe no captions."""
    captions = known_headers(_ELEMENTS, chosen)[0] - {"description", "text"}  # too common in other XML to tell by
    named = {plain(header) for choice in chosen.values() for header in as_list(choice)}
    for name in names[:20]:
        location = listing.location(name)
        with files.naming(location):
            # Scanners and annotation tools leave XML beside images too, and it need not even be well formed.
            if listing.images and not named and not _TELLING.search(files.read_start(location, 2**16)):
                continue
            root = xml_records.parse(location)
        if articles_in(root):
            return "articles"
        if xml_records.tag_of(root) == "eCitation":
            return "reports"
        if named or any(plain(xml_records.tag_of(element)) in captions for element in root.iter()):
            return "records"
    return None


def read_records(listing: Listing, names: Sequence[str], chosen: Chosen) -> Collection:
    """An item for each record. One that names no image has the one that is named like its id, or like its file."""
    records = xml_records.Records(known_headers(_ELEMENTS, chosen), next(iter(as_list(chosen.get("record"))), None))
    return _read_files(listing, names, chosen, records.read, every_row_has_an_image=True)


def read_reports(listing: Listing, names: Sequence[str], chosen: Chosen) -> Collection:
    """An item for each image of each of Open-i's reports, with the findings as its text and the report as its group."""
    return _read_files(listing, names, chosen, _report_rows, every_row_has_an_image=False)


def _report_rows(report: Element) -> Rows:
    sections = {str(each.get("Label", "text")).lower(): text_of(each) for each in report.iter("AbstractText")}
    sections.pop("text", None)
    identifier = report.find("uId")
    name = "" if identifier is None else identifier.get("id", "")
    fields = {
        "caption": sections.get("findings") or sections.get("impression", ""),
        "group": name,
        **sections,
        "AbstractText": " ".join(filter(None, [sections.get("findings"), sections.get("impression")])),
        "MeSH": "; ".join(text_of(term) for term in report.iterfind("MeSH/major")),
    }
    images = [image.get("id", "") for image in report.iter("parentImage")]
    if not images and not fields["caption"]:
        return []
    return [(report.sourceline or 0, {"id": image or name, "image": image, **fields}) for image in images or [""]]


def _read_files(
    listing: Listing,
    names: Sequence[str],
    chosen: Chosen,
    rows_of: Callable[[Element], Rows],
    *,
    every_row_has_an_image: bool,
) -> Collection:
    def read(location: str) -> Rows:
        with files.naming(location):
            return rows_of(xml_records.parse(location))

    found = list(map_files(read, [listing.location(name) for name in names]))
    owners = [name for name, rows in zip(names, found, strict=True) for _ in rows]
    if not owners:
        raise DuoscopeError(
            f"{listing.root} has no XML records. Name their element with --set data.columns.record=NAME."
        )
    source = f"The XML in {listing.root}"
    with files.naming(source):
        grid = grid_of_records(source, (row for rows in found for row in rows))
    named = name_columns(grid, _ELEMENTS, chosen, SETTING)
    described = Collection.of({"id": [None] * len(grid), **named.columns}, listing.root).noting(*named.notes)
    if not every_row_has_an_image:
        return described.with_column("image", [_report_image(listing, image) for image in described["image"]])
    return _with_images(described, listing, owners, grid.rows.tolist())


def _report_image(listing: Listing, image: str | None) -> str | None:
    """The reports and their images are two downloads, and the reports may be all that there is."""
    if not image or not listing.images:
        return None
    return listing.location(listing.find(image, "") or image)


def _with_images(records: Collection, listing: Listing, owners: Sequence[str], lines: Sequence[int]) -> Collection:
    """Give each record its image and its id. `owners` and `lines` say where each record is."""
    record_counts = Counter(owners)
    claims: dict[str, str] = {}
    ids = []
    images = []
    for owner, line, item, image in zip(owners, lines, records["id"], records["image"], strict=True):
        folder = posixpath.dirname(owner)
        own_name = posixpath.splitext(posixpath.basename(owner))[0] if record_counts[owner] == 1 else None
        wanted = [image] if image else list(filter(None, [item, own_name]))
        name = next(filter(None, (listing.find(each, folder, anywhere=True) for each in wanted)), None)
        if name and posixpath.dirname(claims.setdefault(name, owner)) != folder:
            raise DuoscopeError(f"{listing.location(name)} could be the image of {claims[name]} or of {owner}.")
        if name is None and (listing.images or image):  # a missing file, which will be reported as one
            name = posixpath.join(folder, posixpath.basename(wanted[0] if wanted else f"line-{line}"))
        images.append(name and listing.location(name))
        ids.append(item or own_name or name or f"{owner}:{line}")
    return records.with_column("id", ids).with_column("image", images)
