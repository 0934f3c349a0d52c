"""Search topics, and TREC's files of judgments and runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from duoscope.data.manifests import locate
from duoscope.data.tables import read_table, read_text
from duoscope.errors import DuoscopeError
from duoscope.workspace import atomically

#: Topic to item to its grade of relevance, or to its score.
Judgments = dict[str, dict[str, int]]
Run = dict[str, dict[str, float]]

_HEADERS = {"id": ("qid", "topic", "topic_id", "query_id"), "text": ("query", "title"), "images": ("image",)}


@dataclass(frozen=True)
class Topic:
    id: str
    text: str
    images: list[str]


def read_topics(path: Path) -> list[Topic]:
    """A table of `id`, and `text`, `images` (paths with semicolons between them) or both."""
    table = read_table(path, _HEADERS)
    if "id" not in table.columns or table.columns.keys().isdisjoint({"text", "images"}):
        raise DuoscopeError(f"{path} needs an `id` column, and a `text` or `images` column.")
    topics: dict[str, Topic] = {}
    cells = (table.columns.get(name, [None] * len(table.rows)) for name in _HEADERS)
    for row, topic, text, images in zip(table.rows, *cells, strict=True):
        if not topic or topic in topics:
            raise DuoscopeError(f"{path}, row {row}: each topic needs an id of its own.")
        if not text and not images:
            raise DuoscopeError(f"{path}, row {row}: the topic has neither text nor images.")
        paths = [locate(image.strip(), path) for image in (images or "").split(";") if image.strip()]
        topics[topic] = Topic(topic, text or "", paths)
    if not topics:
        raise DuoscopeError(f"{path} has no topics.")
    return list(topics.values())


def read_judgments(path: Path) -> Judgments:
    """TREC qrels: `topic iteration item grade` on each line."""
    judgments: Judgments = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if (fields := re.fullmatch(r"(\S+)\s+\S+\s+(.+?)\s+(-?\d{1,9})", line.strip())) is None:
            raise DuoscopeError(f"{path}, line {number}: expected `topic 0 item grade`, with a whole grade.")
        topic, item, grade = fields[1], trec_name(fields[2]), int(fields[3])
        if judgments.setdefault(trec_name(topic), {}).setdefault(item, grade) != grade:
            raise DuoscopeError(f"{path}, line {number}: {item} already has another grade for topic {topic}.")
    return judgments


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
