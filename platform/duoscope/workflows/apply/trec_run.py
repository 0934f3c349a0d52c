"""Answering a file of topics as a TREC run."""

from pathlib import Path
from typing import Any

from duoscope.config.search import DEFAULT_FUSION
from duoscope.data.topics import read_topics, trec_name
from duoscope.host.outputs import output_file
from duoscope.host.progress import step
from duoscope.models.pipeline import Pipeline
from duoscope.results.metrics import TrecRunResult
from duoscope.workflows.apply.output_kinds import TREC_RUN


def search_topics(
    pipeline: Pipeline, topics_file: Path, columns: dict[str, str], out: Path, *, force: bool = False, **options: Any
) -> TrecRunResult:
    """Search for each topic, and write a line for each hit: `topic Q0 item rank score tag`.

    Args:
        columns: The header or XML element of each part of a topic, where it is not a usual one.
        force: Replace `out` even if it is not an earlier run.
        options: Those of `Pipeline.search`.
    """
    topics = read_topics(topics_file, columns)
    inputs: list[str | Path] = [topics_file, pipeline.files.folder]
    for topic in topics:
        inputs += topic.images
    tag = trec_name(f"duoscope-{options.get('fusion', DEFAULT_FUSION)}")
    with (
        output_file(out, TREC_RUN, inputs, force=force) as scratch,
        scratch.open("w", encoding="utf-8") as run,
        step(f"Searching for {len(topics)} topics", len(topics)) as advance,
    ):
        for topic in topics:
            hits = pipeline.search(topic.text, topic.images, **options)["hits"]
            for rank, hit in enumerate(hits, 1):
                run.write(f"{trec_name(topic.id)} Q0 {trec_name(hit['id'])} {rank} {hit['score']!r} {tag}\n")
            advance(1)
    return {"model": pipeline.name, "topics": len(topics), "run": str(out)}
