"""The default fusion and the paper's seven retrieval systems (its Table 4), side by side on a set of topics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from duoscope.classify.ensemble import System
from duoscope.config.jobs.evaluate import JudgedTopics
from duoscope.data.collection import Collection
from duoscope.data.inputs import frames_of
from duoscope.data.splits import identity_hashes
from duoscope.data.topics import Judgments, Run, Topic, read_judgments, read_topics, trec_name
from duoscope.data.vectors import Part, Vectors
from duoscope.errors import DuoscopeError
from duoscope.evaluation.significance import holm, paired_p
from duoscope.evaluation.trec import TrecEvaluator, summarise
from duoscope.host.progress import notice
from duoscope.models.pipeline import Pipeline
from duoscope.models.query import BOTH, Query
from duoscope.search.evidence import Source
from duoscope.search.index.index import Index
from duoscope.search.ranking.top_k import Fused

DEPTH = 1000
_MOST_CLASS_TOPICS = 50


@dataclass(frozen=True)
class RetrievalSystem:
    title: str
    fusion: str
    parts: frozenset[Part] = BOTH
    system: System = "mlr"


RETRIEVAL_SYSTEMS = {
    "blend": RetrievalSystem("Blend", "blend"),
    "visual_equal": RetrievalSystem("Individual visual (equal)", "equal", frozenset({"image"})),
    "visual_mlr": RetrievalSystem("Individual visual (MLR)", "mlr", frozenset({"image"})),
    "text": RetrievalSystem("Text", "equal", frozenset({"text"})),
    "equal": RetrievalSystem("Individual visual + text (equal)", "equal"),
    "mlr": RetrievalSystem("Individual visual + text (MLR)", "mlr"),
    "blocks_equal": RetrievalSystem("Combined visual + text (equal)", "equal", system="blocks"),
    "blocks_mlr": RetrievalSystem("Combined visual + text (MLR)", "mlr", system="blocks"),
}


class TopicQuery(NamedTuple):
    id: str
    query: Query
    #: (n,) the items that may be among its hits, if not all.
    allowed: np.ndarray | None = None


class Runs:
    def __init__(self, index: Index) -> None:
        self.names = np.array([trec_name(item) for item in index.items["id"]])

    def hits(self, fused: Fused, allowed: np.ndarray | None) -> dict[str, float]:
        ranking = fused.rank(DEPTH, allowed)
        return dict(zip(self.names[ranking.rows].tolist(), ranking.scores.tolist(), strict=True))


def families(topics: Iterable[tuple[str, str]]) -> list[str]:
    """For each (id, text), a name that it shares with the topics that have the same words. They are not independent."""
    return [" ".join(sorted(text.casefold().split())) or f"\0{topic}" for topic, text in topics]


def read_judged_topics(settings: JudgedTopics, items: Collection) -> tuple[list[Topic], Judgments] | None:
    """The topics that have judgments, and those judgments, checked against the collection."""
    if not ((topics_file := settings.topics) and (qrels := settings.qrels)):
        return None
    judgments = read_judgments(qrels)
    given = read_topics(topics_file, settings.topic_columns)
    topics = [topic for topic in given if trec_name(topic.id) in judgments]
    if not topics:
        raise DuoscopeError(f"{qrels} judges none of the topics in {topics_file}. Their ids must match.")
    if len(topics) < max(len(given), len(judgments)):
        notice(
            f"{topics_file} has {len(given)} topics and {qrels} has {len(judgments)}. The {len(topics)} in both count."
        )
    judgments = {trec_name(topic.id): judgments[trec_name(topic.id)] for topic in topics}
    if set(map(trec_name, items["id"])).isdisjoint(item for grades in judgments.values() for item in grades):
        raise DuoscopeError(f"{qrels} judges no item of {items.source}. Its third column must hold their ids.")
    for topic in topics:
        for image in topic.images:
            try:
                frames_of(image, image)
            except DuoscopeError as error:
                raise DuoscopeError(f"{topics_file}, topic {topic.id}: {error}") from None
    return topics, judgments


def ask_topics(pipeline: Pipeline, topics: Iterable[Topic]) -> Iterator[TopicQuery]:
    for topic in topics:
        yield TopicQuery(trec_name(topic.id), pipeline.query_of(pipeline.source(topic.text, topic.images)))


def class_topics(pipeline: Pipeline, rows: Collection, vectors: Vectors) -> tuple[list[TopicQuery], Judgments]:
    """For want of topics: held-out items as queries, to which other groups' items of their class are relevant."""
    items = pipeline.index.items
    indexed, wanted = items.targets(pipeline.classes), rows.targets(pipeline.classes)
    names = np.array([trec_name(item) for item in items["id"]])
    groups, copies = np.array([(keys[0], keys[-1]) for keys in identity_hashes(items)]).T
    own, texts = identity_hashes(rows), rows.texts
    searchable = np.logical_or.reduce([vectors.has(name) for name in pipeline.index.columns])
    most = min(max(500_000 // len(items), 10), _MOST_CLASS_TOPICS)  # every topic judges every labelled item
    asked: list[TopicQuery] = []
    judgments = {}
    for row in sorted(np.flatnonzero((wanted >= 0) & searchable), key=lambda row: own[row][-1])[:most]:
        # An unlabelled item can be neither right nor wrong, so it takes no place in the ranking.
        excluded = (groups == own[row][0]) | (copies == own[row][-1]) | ~items.has("label")
        relevant = (indexed == wanted[row])[~excluded]
        if relevant.any():
            asked.append(
                TopicQuery(str(row), Query(pipeline, [Source(vectors.row(int(row)), [texts[row]])]), ~excluded)
            )
            judgments[str(row)] = dict(zip(names[~excluded].tolist(), relevant.astype(int).tolist(), strict=True))
    return asked, judgments


def compare_systems(
    pipeline: Pipeline, asked: Iterable[TopicQuery], judgments: Judgments, fusion: str
) -> dict[str, Any]:
    """Every system's measures, with those of `fusion` at the top level, and how each other's MAP differs from its."""
    ranker, systems = Runs(pipeline.index), pipeline.ensemble.systems if pipeline.ensemble else ["mlr"]
    runs: dict[str, Run] = {}
    texts = {}
    for topic, query, allowed in asked:
        texts[topic] = query.evidence.text
        for key, rival in RETRIEVAL_SYSTEMS.items():
            if rival.system in systems and (fused := query.fuse(rival.fusion, rival.parts, rival.system)):
                runs.setdefault(key, {})[topic] = ranker.hits(fused, allowed)
    evaluator = TrecEvaluator(judgments)
    by_topic = {key: evaluator.by_topic(runs[key]) for key in RETRIEVAL_SYSTEMS if key in runs}
    precisions = {key: values["map"] for key, values in by_topic.items()}
    leads = {key: precisions[fusion] - values for key, values in precisions.items() if key != fusion}
    family = families((topic, texts[topic]) for topic in evaluator.topics)
    p_values = holm({key: paired_p(lead, family) for key, lead in leads.items()})
    samples = np.random.default_rng(0).choice(precisions[fusion], (1000, len(judgments))).mean(axis=1)
    return summarise(by_topic[fusion]) | {
        "map_interval": np.quantile(samples, [0.025, 0.975]).tolist(),
        "fusion": fusion,
        "topics": len(judgments),
        "systems": {key: summarise(values) for key, values in by_topic.items()},
        "comparisons": {
            key: {
                "lead": lead.mean(),
                "wins": int((lead > 0).sum()),
                "losses": int((lead < 0).sum()),
                "p": p_values[key],
            }
            for key, lead in leads.items()
        },
        "by_topic": [
            {"topic": topic, **{key: float(values[place]) for key, values in precisions.items()}}
            for place, topic in enumerate(evaluator.topics)
        ],
    }
