"""Search topics, and their judgments."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from duoscope.data.sources.listing import Listing
from duoscope.data.sources.locating import locate
from duoscope.data.tables.headers import MAX_ROWS_ABOVE_HEADER, known_headers, plain
from duoscope.data.tables.read import JSON_SUFFIXES, Table, read_table, read_text
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.storage import files

#: Topic to item to its grade of relevance, or to its score.
Judgments = dict[str, dict[str, int]]
Run = dict[str, dict[str, float]]

_HEADERS = {
    "id": ("qid", "topic", "topic_id", "query_id"),
    "text": ("query", "title"),
    "images": ("image", "image_path", "file_name"),
}
#: Multilingual topics are read in English, unless the user names another element.
_ELEMENTS = {
    "text": (*_HEADERS["text"], "en_description", "description_en", "title_en", "text_en", "query_en", "en", "english"),
    "id": (*_HEADERS["id"], "number", "num"),
    "images": ("image", "query_image", "sample_image"),
}
_JUDGED = {
    "topic": ("qid", "topic_id", "query", "query_id"),
    "item": ("id", "item_id", "docno", "doc", "doc_id", "document", "corpus_id", "image", "image_id", "figure_id"),
    "grade": ("relevance", "relevant", "rel", "label", "score", "judgment"),
}
_JUDGED_HEADERS = known_headers(_JUDGED, {})
#: The topic, item and grade of a line of qrels.
_WITH_COMMAS = re.compile(r"([^\s,;]+)\s*[,;][^,;]+[,;]\s*([^,;]+?)\s*[,;]\s*([^,;]+)")
_WITH_SPACES = re.compile(r"(\S+)\s+\S+\s+(.+?)\s+([^\s,;]+)")

#: A line's number, and its topic, item and grade as they are written.
_JudgedRow = tuple[int, str | None, str | None, str | None]


@dataclass(frozen=True)
class Topic:
    id: str
    text: str
    images: list[str]


def read_topics(path: str | Path, chosen: Mapping[str, str] | None = None) -> list[Topic]:
    """A table or XML file of `id`, and `text`, `images` (paths with semicolons between them) or both.

    Args:
        chosen: The header or element to take any of those from, such as `{"text": "FR_DESCRIPTION"}`.
    """
    path = files.absolute(path)
    is_xml = files.suffix(path) == ".xml"
    table = read_table(path, _ELEMENTS if is_xml else _HEADERS, chosen, "topic_columns")
    table.show_notes()
    _check_columns(path, table)
    # ImageCLEF ships the examples in a folder beside the file. It is listed only if one is not where the file says.
    listing = cache(lambda: Listing(posixpath.dirname(path)))

    def find_image(image: str, row: int) -> str:
        location = locate(image, path, row)
        name = listing().find(image, "") if is_xml and not files.kind(location) else None
        return listing().location(name) if name else location

    topics: dict[str, Topic] = {}
    for row, topic, text, images in zip(table.rows, *map(table.column, _HEADERS), strict=True):
        if not topic or topic in topics:
            raise DuoscopeError(f"{path}, row {row}: each topic needs an id of its own.")
        if not text and not images:
            raise DuoscopeError(f"{path}, row {row}: the topic has neither text nor images.")
        names = [name.strip() for name in (images or "").split(";") if name.strip()]
        topics[topic] = Topic(topic, " ".join((text or "").split()), [find_image(name, row) for name in names])
    if not topics:
        raise DuoscopeError(f"{path} has no topics.")
    return list(topics.values())


def _check_columns(path: str, table: Table) -> None:
    """Refuse topics without ids or queries, and point out a part that may be under an unknown header."""
    if "id" not in table.columns or table.columns.keys().isdisjoint({"text", "images"}):
        raise DuoscopeError(f"{path} needs an `id` column, and a `text` or `images` column.")
    others = " or ".join(sorted(table.columns.keys() - _HEADERS.keys()))
    for part in _HEADERS:
        if others and part not in table.columns:
            notice(f"{path}: the topics have no {part}. To take them from {others}, set topic_columns.{part}.")


def read_judgments(path: str | Path) -> Judgments:
    """TREC qrels, with `topic iteration item grade` on each line, or a table of `topic`, `item` and `grade`."""
    path = files.absolute(path)
    judgments: Judgments = {}
    for number, topic, item, written_grade in _judged_rows(path):
        whole_number = re.fullmatch(r"([-+]?\d{1,9})(\.0+)?", written_grade or "")
        if not topic or not item or not whole_number:
            raise DuoscopeError(
                f"{path}, line {number}: expected `topic 0 item grade`, or a table with the columns topic, item and "
                "grade. A grade is a whole number."
            )
        grade = int(whole_number[1])
        grades = judgments.setdefault(trec_name(topic), {})
        if grades.setdefault(trec_name(item), grade) != grade:
            raise DuoscopeError(f"{path}, line {number}: {item} already has another grade for topic {topic}.")
    if not judgments:
        raise DuoscopeError(f"{path} has no judgments.")
    return judgments


def _judged_rows(path: str) -> Iterator[_JudgedRow]:
    if files.suffix(path) not in {".xlsx", ".parquet", *JSON_SUFFIXES}:
        lines = read_text(path).splitlines()
        if not any(_is_header(re.split(r"[,;\t|]", line)) for line in lines[:MAX_ROWS_ABOVE_HEADER]):
            yield from _trec_rows(lines)
            return
    table = read_table(path, _JUDGED)
    table.show_notes()
    yield from zip(table.rows, *map(table.column, _JUDGED), strict=True)


def _is_header(cells: list[str]) -> bool:
    names = set(map(plain, cells))
    return all(names & known for known in _JUDGED_HEADERS) and not cells[0].lstrip().startswith("#")


def _trec_rows(lines: list[str]) -> Iterator[_JudgedRow]:
    for number, line in enumerate(map(str.strip, lines), 1):
        is_blank_or_comment = not line.strip(",;") or line.startswith("#")
        if is_blank_or_comment or (not line[-1].isdigit() and _is_header(line.split())):
            continue
        fields = _WITH_COMMAS.fullmatch(line) or _WITH_SPACES.fullmatch(line)
        yield (number, fields[1], fields[2], fields[3]) if fields else (number, None, None, None)


def trec_name(name: str) -> str:
    """TREC's fields end at white space, so an id's own is written as in a URL."""
    return re.sub(r"\s", lambda space: f"%{ord(space[0]):02X}", name)
