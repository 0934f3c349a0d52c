"""XML, parsed without loading anything that it refers to, and its records as rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from html.entities import html5
from typing import TypeAlias

from lxml import etree

from duoscope.data.tables.headers import plain
from duoscope.storage import files

MAX_BYTES = 2**30
Element: TypeAlias = etree._Element

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
#: Elements that mark up part of a line. Any other stands apart from its neighbours.
_INLINE = re.compile(
    r"[biua]|em|strong|span|su[bp]|sc|bold|italic|underline|overline|strike|monospace|roman|sans-serif|xref|ext-link"
    r"|uri|email|abbrev|named-content|styled-content|inline-formula|alternatives|math|m(?!table|t[rd])[a-z]{1,6}"
)
_NOT_TEXT = frozenset({"object-id", "annotation", "annotation-xml"})


def parse(location: str) -> Element:
    """The root element. libxml2 refuses more than 256 levels, and entities that multiply."""
    parser = etree.XMLParser(
        resolve_entities=False, load_dtd=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        return etree.fromstring(files.read_bytes(location, MAX_BYTES), parser)
    except etree.XMLSyntaxError as error:
        reason = "it is nested more than 256 levels deep" if "Excessive depth" in error.msg else error.msg
        raise files.Unreadable(f"it cannot be read as XML: {reason}") from None


def tag_of(element: Element) -> str:
    """Without its namespace; empty for an entity."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def text_of(element: Element | None) -> str:
    """All the text within, as a reader would see it, on one line."""
    return "" if element is None else " ".join("".join(_pieces(element)).split())


def _pieces(element: Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        tag = tag_of(child)
        if not tag:
            # DTDs define HTML's names for characters. Any other entity could be a file's content.
            name = str(child.text).lstrip("&")
            if name not in html5:
                raise files.Unreadable(f"its entity &{name} is not loaded; write the text out")
            yield html5[name]
        elif tag == "tex-math":  # often a whole LaTeX document, beside the same formula in MathML
            if not any(tag_of(other) == "math" for other in element):
                yield (child.text or "").rpartition("\\begin{document}")[2].partition("\\end{document}")[0]
        elif tag not in _NOT_TEXT:
            gap = "" if _INLINE.fullmatch(tag) else " "
            yield from (gap, *_pieces(child), gap)
        yield child.tail or ""


def _name(element: Element) -> str:
    language = element.get(_LANGUAGE) or element.get("lang") or element.get("language")
    return f"{tag_of(element)}_{language[:2]}" if language else tag_of(element)


def _record_around(anchors: Sequence[Element]) -> Element:
    """The largest element that holds just one of the `anchors`.

    Of all those it is the deepest, since an article with a single figure is still not the record.
    """
    lines = [[anchor, *anchor.iterancestors()] for anchor in anchors]
    anchors_held = Counter(element for line in lines for element in line)
    records = []
    for line in lines:
        own = [element for element in line if anchors_held[element] == 1] or line[:1]
        depth = len(line) - len(own)
        records.append((depth, own[-1]))
    return max(records, key=lambda record: record[0])[1]


class Records:
    """Finds the records of a document, and flattens each into its elements' and attributes' values.

    Args:
        known: For each column, the plain names that it goes by. A record is the largest element that holds
            just one of the first column that the document has.
        tag: The records' element, if the user has named it.
    """

    def __init__(self, known: Sequence[Collection[str]], tag: str | None = None) -> None:
        self._known = known
        self._tag = tag and plain(tag)
        self._names = {name for names in known for name in names}

    def read(self, root: Element) -> list[tuple[int, dict[str, str]]]:
        """Each record's line and fields. It inherits what surrounds it, such as its article's title."""
        elements = list(root.iter(etree.Element))
        tag = self._tag or self._find_tag(elements)
        records = [element for element in elements if plain(tag_of(element)) == tag]
        holders = {ancestor for record in records for ancestor in record.iterancestors()}.union(records)
        inherited: dict[Element, dict[str, str]] = {}
        found = []
        size = 0
        for record in records:
            fields = self._fields(record, holders)
            for ancestor in record.iterancestors():
                if ancestor not in inherited:
                    inherited[ancestor] = self._fields(ancestor, holders)
                fields = inherited[ancestor] | fields
            size += sum(map(len, fields.values()))
            if size > MAX_BYTES:
                raise files.Unreadable(
                    f"its <{tag_of(record)}> records come to over {MAX_BYTES // 2**30} GiB, since each takes in the "
                    "elements beside it; move those into the records that they describe"
                )
            found.append((record.sourceline or 0, fields))
        return found

    def _find_tag(self, elements: list[Element]) -> str | None:
        """The records' tag, from the elements that hold the first known column that the document has."""
        by_name = defaultdict(list)
        for element in elements:
            for name in (_name(element), *element.attrib):
                by_name[name].append(element)
        for names in self._known:
            holders = [found for name, found in by_name.items() if plain(str(name)) in names]
            if holders:
                return plain(tag_of(_record_around(max(holders, key=len))))
        return None

    def _fields(self, record: Element, skipped: set[Element]) -> dict[str, str]:
        values: dict[str, list[str]] = defaultdict(list)
        attributes: dict[str, str] = {}
        queue = [record]
        for element in queue:
            for name, value in element.attrib.items():
                attributes.setdefault(str(name).rpartition("}")[2], str(value))
            if (element is record and len(record)) or self._is_wrapper(element):
                queue += [child for child in element.iterchildren(etree.Element) if child not in skipped]
                continue
            text = text_of(element)
            if text:
                values[_name(element)].append(text)
        return attributes | {name: "; ".join(texts) for name, texts in values.items()}

    def _is_wrapper(self, element: Element) -> bool:
        """Whether it only gathers fields, as `<images>` does, rather than being text with markup."""
        if not len(element) or (element.text or "").strip() or plain(_name(element)) in self._known[0]:
            return False
        below = (plain(_name(child)) for child in element.iterdescendants(etree.Element))
        return plain(_name(element)) not in self._names or not self._names.isdisjoint(below)
