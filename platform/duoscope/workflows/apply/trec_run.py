"""Answering a file of topics as a TREC run."""

from pathlib import Path
from typing import Any

from duoscope.config.search import DEFAULT_FUSION
from duoscope.data.topics import read_topics, trec_name, write_run
from duoscope.host.progress import step
from duoscope.models.pipeline import Pipeline


def search_topics(
    pipeline: Pipeline, topics_file: Path, columns: dict[str, str], out: Path, **options: Any
) -> dict[str, Any]:
    topics, run = read_topics(topics_file, columns), {}
    with step(f"Searching for {len(topics)} topics", len(topics)) as advance:
        for topic in topics:
            hits = pipeline.search(topic.text, topic.images, **options)["hits"]
            run[trec_name(topic.id)] = {trec_name(hit["id"]): hit["score"] for hit in hits}
            advance(1)
    write_run(out, run, f"duoscope-{options.get('fusion', DEFAULT_FUSION)}")
    return {"model": pipeline.name, "topics": len(topics), "run": str(out)}
