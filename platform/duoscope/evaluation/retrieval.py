"""The default fusion and the retrieval paper's seven systems (its Table 4), side by side on a set of topics."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from duoscope.classify.ensemble import System
from duoscope.config.jobs.evaluate import JudgedTopics
from duoscope.data.collection import Collection
from duoscope.data.inputs import frames_of
from duoscope.data.privacy.pseudonyms import group_pseudonyms
from duoscope.data.splits import identity_hashes
from duoscope.data.topics import Judgments, Run, Topic, read_judgments, read_topics, trec_name
from duoscope.data.vectors import BOTH, Part, Vectors
from duoscope.errors import DuoscopeError
from duoscope.evaluation.significance import holm, paired_p
from duoscope.evaluation.trec import TrecEvaluator, summarise
from duoscope.host.progress import notice
from duoscope.models.pipeline import Pipeline
from duoscope.models.query import Query
from duoscope.results.metrics import RetrievalMetrics, SystemComparison
from duoscope.search.evidence import Source
from duoscope.search.index.index import Index
from duoscope.search.ranking.top_k import Fused
from duoscope.tasks.intervals import Tally, mean_estimate

#: How many hits of each topic are scored.
DEPTH = 1000
#: A same-class topic judges every labelled item, so a large index gets fewer topics.
_FEWEST_CLASS_TOPICS = 10
_MOST_CLASS_TOPICS = 50
_MOST_CLASS_JUDGMENTS = 500_000


@dataclass(frozen=True)
class RetrievalSystem:
    """One way to rank: which parts of a query it reads, and how it weighs their features."""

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
    """A topic, encoded once for all the systems that answer it."""

    id: str
    query: Query
    #: (n,) the items that may be among its hits, if not all.
    allowed: np.ndarray | None = None
    #: For a topic that was made from an item, that item's group.
    group: str | None = None


class Runs:
    """Turns an index's scores into a topic's entry in a TREC run."""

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
    if not settings.topics or not settings.qrels:
        return None
    all_judgments = read_judgments(settings.qrels)
    all_topics = read_topics(settings.topics, settings.topic_columns)
    topics = [topic for topic in all_topics if trec_name(topic.id) in all_judgments]
    if not topics:
        raise DuoscopeError(f"{settings.qrels} judges none of the topics in {settings.topics}. Their ids must match.")
    if len(topics) < max(len(all_topics), len(all_judgments)):
        notice(
            f"{settings.topics} has {len(all_topics)} topics and {settings.qrels} has {len(all_judgments)}. "
            f"The {len(topics)} in both count."
        )
    judgments = {trec_name(topic.id): all_judgments[trec_name(topic.id)] for topic in topics}
    judged_items = set().union(*judgments.values())
    if judged_items.isdisjoint(map(trec_name, items["id"])):
        raise DuoscopeError(f"{settings.qrels} judges no item of {items.source}. Its third column must hold their ids.")
    for topic in topics:
        _require_readable_images(topic, str(settings.topics))
    return topics, judgments


def _require_readable_images(topic: Topic, topics_file: str) -> None:
    for image in topic.images:
        try:
            frames_of(image, image)
        except DuoscopeError as error:
            raise DuoscopeError(f"{topics_file}, topic {topic.id}: {error}") from None


def ask_topics(pipeline: Pipeline, topics: Iterable[Topic]) -> Iterator[TopicQuery]:
    """Encode each topic's text and images as a query."""
    for topic in topics:
        yield TopicQuery(trec_name(topic.id), pipeline.query_of(pipeline.source(topic.text, topic.images)))


def class_topics(pipeline: Pipeline, rows: Collection, vectors: Vectors) -> tuple[list[TopicQuery], Judgments]:
    """For want of topics: held-out `rows` as queries, to which other groups' items that share a class are relevant."""
    task = pipeline.task
    items = pipeline.index.items
    item_names = np.array([trec_name(item) for item in items["id"]])
    item_classes = task.indicators(task.targets(items)) == 1
    item_groups, item_contents = _groups_and_contents(items)
    row_classes = task.indicators(task.targets(rows)) == 1
    row_groups, row_contents = _groups_and_contents(rows)
    texts = rows.texts

    searchable = np.logical_or.reduce([vectors.has(name) for name in pipeline.index.columns])
    candidates = np.flatnonzero(row_classes.any(axis=1) & searchable).tolist()
    candidates.sort(key=lambda row: row_contents[row])  # as good as random, whatever the order of the manifest
    count = min(max(_MOST_CLASS_JUDGMENTS // len(items), _FEWEST_CLASS_TOPICS), _MOST_CLASS_TOPICS)

    topics: list[TopicQuery] = []
    judgments: Judgments = {}
    for row in candidates[:count]:
        # An unlabelled item can be neither right nor wrong, so it takes no place in the ranking.
        allowed = items.has("label") & (item_groups != row_groups[row]) & (item_contents != row_contents[row])
        relevant = item_classes[:, row_classes[row]].any(axis=1)[allowed]
        if relevant.any():
            query = Query(pipeline, [Source(vectors.row(row), [texts[row]])])
            topics.append(TopicQuery(str(row), query, allowed, str(row_groups[row])))
            judgments[str(row)] = dict(zip(item_names[allowed].tolist(), relevant.astype(int).tolist(), strict=True))
    return topics, judgments


def _groups_and_contents(items: Collection) -> tuple[np.ndarray, np.ndarray]:
    """(n,) each: the hashes of the items' groups, and of their images or texts."""
    # An index holds its groups as pseudonyms, and a collection that was just read holds the real ones.
    hashes = identity_hashes(items.with_column("group", group_pseudonyms(items["group"])))
    return np.array([keys[0] for keys in hashes]), np.array([keys[-1] for keys in hashes])


def compare_systems(
    pipeline: Pipeline,
    topics: Iterable[TopicQuery],
    judgments: Judgments,
    fusion: str,
    judged_by: Literal["given", "same class"],
) -> RetrievalMetrics:
    """Every system's measures, with those of `fusion` at the top level, and how far its MAP leads each other's."""
    ranker = Runs(pipeline.index)
    runs: dict[str, Run] = {}
    texts: dict[str, str] = {}
    groups: dict[str, str | None] = {}
    for topic in topics:
        texts[topic.id] = topic.query.evidence.text
        groups[topic.id] = topic.group
        for key, fused in _answers_of_each_system(pipeline, topic.query):
            runs.setdefault(key, {})[topic.id] = ranker.hits(fused, topic.allowed)

    evaluator = TrecEvaluator(judgments)
    by_topic = {key: evaluator.by_topic(runs[key]) for key in RETRIEVAL_SYSTEMS if key in runs}
    precisions = {key: measures["map"] for key, measures in by_topic.items()}
    topic_families = families((topic, texts[topic]) for topic in evaluator.topics)
    units = [groups[topic] or family for topic, family in zip(evaluator.topics, topic_families, strict=True)]
    _, unit_numbers = np.unique(units, return_inverse=True)
    return {
        **summarise(by_topic[fusion]),
        "map_interval": mean_estimate(Tally.of(precisions[fusion], unit_numbers)).interval,
        "fusion": fusion,
        "topics": len(judgments),
        "systems": {key: summarise(measures) for key, measures in by_topic.items()},
        "comparisons": _comparisons(precisions, fusion, topic_families),
        "by_topic": [_topic_row(topic, place, precisions) for place, topic in enumerate(evaluator.topics)],
        "judgments": judged_by,
    }


def _answers_of_each_system(pipeline: Pipeline, query: Query) -> Iterator[tuple[str, Fused]]:
    """The scores of the systems that the pipeline has, and that read some part of `query`."""
    available = pipeline.ensemble.systems if pipeline.ensemble else ["mlr"]
    for key, system in RETRIEVAL_SYSTEMS.items():
        if system.system in available:
            fused = query.fuse(system.fusion, system.parts, system.system)
            if fused:
                yield key, fused


def _comparisons(
    precisions: dict[str, np.ndarray], fusion: str, topic_families: Sequence[str]
) -> dict[str, SystemComparison]:
    """`fusion` against each other system, from their average `precisions` (topics,)."""
    leads = {key: precisions[fusion] - values for key, values in precisions.items() if key != fusion}
    p_values = holm({key: paired_p(lead, topic_families) for key, lead in leads.items()})
    return {
        key: {
            "lead": float(lead.mean()),
            "wins": int((lead > 0).sum()),
            "losses": int((lead < 0).sum()),
            "p": p_values[key],
        }
        for key, lead in leads.items()
    }


def _topic_row(topic: str, place: int, precisions: dict[str, np.ndarray]) -> dict[str, str | float]:
    return {"topic": topic, **{key: float(values[place]) for key, values in precisions.items()}}
