"""PubMed Central's JATS articles: an item for each figure."""

import posixpath
from collections.abc import Iterator, Sequence

from duoscope.data.collection import Collection
from duoscope.data.sources.listing import Listing
from duoscope.data.sources.paths import is_split
from duoscope.data.tables import xml_records
from duoscope.data.tables.xml_records import Element, text_of
from duoscope.errors import DuoscopeError
from duoscope.storage import files
from duoscope.storage.parallel_reads import map_files

_HREF = "{http://www.w3.org/1999/xlink}href"


def articles_in(root: Element) -> list[Element]:
    return [article for article in root.iter("{*}article") if article.find("{*}front") is not None]


def read_articles(listing: Listing, names: Sequence[str]) -> Collection:
    rows = []
    seen = set()
    locations = [listing.location(name) for name in names]
    for name, figures in zip(names, map_files(_read_figures, locations), strict=True):
        folder = posixpath.dirname(name)
        split = next(filter(is_split, folder.split("/")), "")
        for figure in figures:
            image = listing.find(figure["image"], folder) or posixpath.join(folder, posixpath.basename(figure["image"]))
            if (figure["id"], image) not in seen:  # a package may hold its article as both .xml and .nxml
                seen.add((figure["id"], image))
                rows.append({**figure, "image": listing.location(image), "split": split})
    if not rows:
        raise DuoscopeError(f"The articles in {listing.root} have no figures.")
    return Collection.of({column: [row[column] or None for row in rows] for column in rows[0]}, listing.root)


def _read_figures(location: str) -> list[dict[str, str]]:
    with files.naming(location):
        return [row for article in articles_in(xml_records.parse(location)) for row in _figures(article, location)]


def _figures(article: Element, location: str) -> Iterator[dict[str, str]]:
    """A row for each picture in a `<fig>`. Formulas and tables have graphics too, but are not figures."""
    group = _article_id(article) or "/".join(location.split("/")[-2:])
    title = text_of(article.find("{*}front/{*}article-meta/{*}title-group/{*}article-title"))
    for number, figure in enumerate(article.iter("{*}fig", "{*}fig-group"), 1):
        name = figure.get("id") or f"figure-{number}"
        graphics = _graphics(figure)
        for part, graphic in enumerate(graphics, 1):
            owners = [*figure.iterancestors("{*}fig-group"), figure, graphic]
            captions = [text_of(owner.find("{*}caption")) for owner in owners]
            yield {
                "id": f"{group}/{name}-{part}" if len(graphics) > 1 else f"{group}/{name}",
                "image": graphic.get(_HREF, ""),
                "title": title,
                "group": group,
                "caption": " ".join(filter(None, captions)),
                "figure": text_of(figure.find("{*}label")),
            }


def _graphics(figure: Element) -> list[Element]:
    """The figure's pictures, with the first of any that are alternatives."""
    graphics = figure.findall("{*}graphic")
    for alternatives in figure.findall("{*}alternatives"):
        graphics += alternatives.findall("{*}graphic")[:1]
    return graphics or figure.findall("{*}p/{*}graphic")


def _article_id(article: Element) -> str | None:
    ids = {each.get("pub-id-type"): text_of(each) for each in article.findall("{*}front/{*}article-meta/{*}article-id")}
    pmc = ids.get("pmc") or ids.get("pmcid")
    if pmc:
        return f"PMC{pmc.removeprefix('PMC')}"
    return ids.get("doi") or ids.get("pmid")
