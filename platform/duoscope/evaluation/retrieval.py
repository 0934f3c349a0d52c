"""The paper's Table 4: its seven retrieval systems on a set of topics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from duoscope.classify.ensemble import System
from duoscope.data.collection import Collection
from duoscope.data.images import BadImage, check_image
from duoscope.data.splits import identities
from duoscope.data.topics import Judgments, Run, Topic, read_judgments, read_topics, trec_name
from duoscope.data.vectors import Part, Vectors
from duoscope.errors import DuoscopeError
from duoscope.evaluation.trec import Judge, summarise
from duoscope.models.pipeline import Pipeline
from duoscope.models.query import Query

DEPTH = 1000
_MOST_CLASS_TOPICS = 50


@dataclass(frozen=True)
class Rival:
    title: str
    fusion: str
    parts: tuple[Part, ...] = ("image", "text")
    system: System = "mlr"


RIVALS = {
    "visual_equal": Rival("Individual visual (equal)", "equal", ("image",)),
    "visual_mlr": Rival("Individual visual (MLR)", "mlr", ("image",)),
    "text": Rival("Text", "equal", ("text",)),
    "equal": Rival("Individual visual + text (equal)", "equal"),
    "mlr": Rival("Individual visual + text (MLR)", "mlr"),
    "blocks_equal": Rival("Combined visual + text (equal)", "equal", system="blocks"),
    "blocks_mlr": Rival("Combined visual + text (MLR)", "mlr", system="blocks"),
}

#: A topic's id, its query, and (n,) the items that must not be among its hits.
Asked = tuple[str, Query, np.ndarray | None]


def read_judged_topics(topics_file: Path, qrels: Path, items: Collection) -> tuple[list[Topic], Judgments]:
    """The topics that have judgments, and those judgments, checked against the collection."""
    judgments = read_judgments(qrels)
    topics = [topic for topic in read_topics(topics_file) if trec_name(topic.id) in judgments]
    if not topics:
        raise DuoscopeError(f"{qrels} judges none of the topics in {topics_file}. Their ids must match.")
    judgments = {trec_name(topic.id): judgments[trec_name(topic.id)] for topic in topics}
    if set(map(trec_name, items["id"])).isdisjoint(item for grades in judgments.values() for item in grades):
        raise DuoscopeError(f"{qrels} judges no item of {items.source}. Its third column must hold their ids.")
    for topic in topics:
        for image in topic.images:
            try:
                check_image(image)
            except BadImage as error:
                raise DuoscopeError(f"{topics_file}, topic {topic.id}: {image}: {error}.") from None
    return topics, judgments


def ask_topics(pipeline: Pipeline, topics: Iterable[Topic]) -> Iterator[Asked]:
    for topic in topics:
        yield trec_name(topic.id), pipeline.query(topic.text, topic.images), None


def class_topics(pipeline: Pipeline, rows: Collection, vectors: Vectors) -> tuple[list[Asked], Judgments]:
    """For want of topics: held-out items as queries, to which other groups' items of their class are relevant."""
    items = pipeline.index.items
    indexed, wanted = items.targets(pipeline.classes), rows.targets(pipeline.classes)
    names = np.array([trec_name(item) for item in items["id"]])
    groups, copies = np.array([(keys[0], keys[-1]) for keys in identities(items)]).T
    own, texts = identities(rows), rows.texts
    searchable = np.logical_or.reduce([vectors.has(name) for name in pipeline.index.parts])
    most = min(max(500_000 // len(items), 10), _MOST_CLASS_TOPICS)  # every topic judges every labelled item
    asked: list[Asked] = []
    judgments = {}
    for row in sorted(np.flatnonzero((wanted >= 0) & searchable), key=lambda row: own[row][-1])[:most]:
        # An unlabelled item can be neither right nor wrong, so it takes no place in the ranking.
        excluded = (groups == own[row][0]) | (copies == own[row][-1]) | ~items.has("label")
        relevant = (indexed == wanted[row])[~excluded]
        if relevant.any():
            asked.append((str(row), Query(pipeline, texts[row], vectors.row(int(row))), excluded))
            judgments[str(row)] = dict(zip(names[~excluded].tolist(), relevant.astype(int).tolist(), strict=True))
    return asked, judgments


def compare_systems(pipeline: Pipeline, asked: Iterable[Asked], judgments: Judgments, fusion: str) -> dict[str, Any]:
    """Every system's measures, with those of `fusion` at the top level."""
    names = np.array([trec_name(item) for item in pipeline.index.items["id"]])
    systems = pipeline.ensemble.systems if pipeline.ensemble else ["mlr"]
    runs: dict[str, Run] = {}
    for topic, query, excluded in asked:
        for key, rival in RIVALS.items():
            if rival.system in systems and (weights := query.weights(rival.fusion, set(rival.parts), rival.system)):
                ranking = query.rank(weights, DEPTH, excluded)
                hits = zip(names[ranking.rows].tolist(), ranking.scores.tolist(), strict=True)
                runs.setdefault(key, {})[topic] = dict(hits)
    judge = Judge(judgments)
    by_topic = {key: judge.by_topic(runs[key]) for key in RIVALS if key in runs}
    samples = np.random.default_rng(0).choice(by_topic[fusion]["map"], (1000, len(judgments))).mean(axis=1)
    return summarise(by_topic[fusion]) | {
        "map_interval": np.quantile(samples, [0.025, 0.975]).tolist(),
        "fusion": fusion,
        "topics": len(judgments),
        "systems": {key: summarise(values) for key, values in by_topic.items()},
    }
