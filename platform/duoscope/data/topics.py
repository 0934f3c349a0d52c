"""Search topics, and TREC's files of judgments and runs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from duoscope.data.sources.listing import Listing
from duoscope.data.sources.manifests import locate
from duoscope.data.tables.headers import MAX_ROWS_ABOVE_HEADER, known_headers, plain
from duoscope.data.tables.read import JSON_SUFFIXES, read_table, read_text
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.host.workspace import atomically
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
    xml = files.suffix(path) == ".xml"
    table, listing = read_table(path, _ELEMENTS if xml else _HEADERS, chosen, "topic_columns"), None
    table.show_notes()
    if "id" not in table.columns or table.columns.keys().isdisjoint({"text", "images"}):
        raise DuoscopeError(f"{path} needs an `id` column, and a `text` or `images` column.")
    others = " or ".join(sorted(table.columns.keys() - _HEADERS.keys()))
    for part in [part for part in _HEADERS if others and part not in table.columns]:
        notice(f"{path}: the topics have no {part}. To take them from {others}, set topic_columns.{part}.")
    topics: dict[str, Topic] = {}
    for row, topic, text, images in zip(table.rows, *map(table.column, _HEADERS), strict=True):
        if not topic or topic in topics:
            raise DuoscopeError(f"{path}, row {row}: each topic needs an id of its own.")
        if not text and not images:
            raise DuoscopeError(f"{path}, row {row}: the topic has neither text nor images.")
        paths = []
        for image in filter(None, map(str.strip, (images or "").split(";"))):
            paths.append(locate(image, path, row))
            if xml and not files.kind(paths[-1]):  # ImageCLEF ships the examples in a folder beside the file
                listing = listing or Listing(path.rpartition("/")[0])
                paths[-1] = listing.location(name) if (name := listing.find(image, "")) else paths[-1]
        topics[topic] = Topic(topic, " ".join((text or "").split()), paths)
    if not topics:
        raise DuoscopeError(f"{path} has no topics.")
    return list(topics.values())


def read_judgments(path: str | Path) -> Judgments:
    """TREC qrels, with `topic iteration item grade` on each line, or a table of `topic`, `item` and `grade`."""
    path = files.absolute(path)
    judgments: Judgments = {}
    for number, topic, item, grade in _judged_rows(path):
        if not topic or not item or not (whole := re.fullmatch(r"([-+]?\d{1,9})(\.0+)?", grade or "")):
            raise DuoscopeError(
                f"{path}, line {number}: expected `topic 0 item grade`, or a table with the columns topic, item and "
                "grade. A grade is a whole number."
            )
        if judgments.setdefault(trec_name(topic), {}).setdefault(trec_name(item), int(whole[1])) != int(whole[1]):
            raise DuoscopeError(f"{path}, line {number}: {item} already has another grade for topic {topic}.")
    if not judgments:
        raise DuoscopeError(f"{path} has no judgments.")
    return judgments


def _judged_rows(path: str) -> Iterator[tuple[int, str | None, str | None, str | None]]:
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


def _trec_rows(lines: list[str]) -> Iterator[tuple[int, str | None, str | None, str | None]]:
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.strip(",;") and not line.startswith("#") and (line[-1].isdigit() or not _is_header(line.split())):
            fields = re.fullmatch(r"([^\s,;]+)\s*[,;][^,;]+[,;]\s*([^,;]+?)\s*[,;]\s*([^,;]+)", line)
            fields = fields or re.fullmatch(r"(\S+)\s+\S+\s+(.+?)\s+([^\s,;]+)", line)
            yield (number, fields[1], fields[2], fields[3]) if fields else (number, None, None, None)


def trec_name(name: str) -> str:
    """TREC's fields end at white space, so an id's own is written as in a URL."""
    return re.sub(r"\s", lambda space: f"%{ord(space[0]):02X}", name)


def write_run(path: Path, run: Mapping[str, Mapping[str, float]], tag: str) -> None:
    lines = [
        f"{topic} Q0 {item} {rank} {score!r} {trec_name(tag)}\n"
        for topic, hits in run.items()
        for rank, (item, score) in enumerate(hits.items(), 1)
    ]
    try:
        with atomically(path) as scratch:
            scratch.write_text("".join(lines), encoding="utf-8")
    except OSError as error:
        raise DuoscopeError(f"{path} cannot be written: {error.strerror}.") from None
