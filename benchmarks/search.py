"""One query, from its extracted vectors and classes to the top 100, against FAISS and bm25s fused in NumPy.

The collections are synthetic: real figures' vectors with noise, and their captions with words left out. The queries
are real: a word with two images, the images alone, and an item's image with its whole caption, in equal numbers.
The baseline takes only FAISS's top 1,000, which is quicker than scoring every item. Recall is against a full scan in
floats. `ratio` is of the mean times at 77,500 items.
"""

import multiprocessing
import os
import resource
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from enlarged import enlarge, real_pipeline
from harness import parser, report, scratch_workspace, timed

import duoscope
from duoscope.data.topics import read_topics
from duoscope.models.pipeline import Pipeline
from duoscope.search.evidence import Evidence, Source
from duoscope.search.ranking.blend import blend
from duoscope.search.ranking.top_k import Dot, Fused

K = 100


class Query(NamedTuple):
    kind: str
    source: Source
    #: (m,) what its images say of its class, unless they are unfamiliar.
    classes: np.ndarray | None


def queries_of(pipeline: Pipeline, topics: Path) -> list[Query]:
    found = []
    items = pipeline.index.items
    for row, topic in enumerate(read_topics(topics)):
        both = pipeline.source(topic.text, topic.images)
        images = Source(both.vectors.only(pipeline.reading(["image"])), [""] * len(topic.images))
        caption = Source(pipeline.indexed_vectors(np.array([row])), [items.texts[row]])
        for kind, source in (("word_and_images", both), ("images", images), ("caption_and_image", caption)):
            seen = pipeline.query_of(source).predict(frozenset({"image"}))
            found.append(Query(kind, source, None if seen.unfamiliar[0] else seen.probabilities[0]))
    return found


def fuse(pipeline: Pipeline, query: Query) -> Fused:
    evidence = Evidence(pipeline.index, pipeline.feature, [query.source])
    return blend(evidence, pipeline.item_classes, query.classes, pipeline.blend)


def milliseconds(search: Any, queries: list[Query]) -> dict[str, np.ndarray]:
    times = defaultdict(list)
    for query in queries:  # compiles, and brings the index into memory
        search(query)
    for query in queries:
        times[query.kind].append(1000 * timed(lambda query=query: search(query))[0])
    return {kind: np.array(values) for kind, values in times.items()}


def ours(folder: Path, queries: list[Query]) -> dict[str, Any]:
    """In a process of its own, so that its memory is that of searching alone."""
    pipeline = duoscope.load(folder)
    pipeline.require_index()  # the first time pays for imports too
    opening = timed(lambda: duoscope.load(folder).index)[0]
    times = milliseconds(lambda query: fuse(pipeline, query).rank(K), queries)
    unaided = milliseconds(lambda query: fuse(pipeline, query._replace(classes=None)).rank(K), queries[1::9])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    recalls = []
    for query in queries[:: 1 if len(pipeline.index) < 200_000 else 7]:
        fused = fuse(pipeline, query)
        scores = sum(
            share.column.similarities(share.query[None], np.ones(1, np.float32)) if isinstance(share, Dot) else share
            for share in fused.shares.values()
        )
        recalls.append(np.isin(np.argpartition(-scores, K)[:K], fused.rank(K).rows).mean())
    everything = np.concatenate(list(times.values()))
    return {
        "median_ms": np.median(everything),
        "mean_ms": everything.mean(),
        "p99_ms": np.quantile(everything, 0.99),
        "mean_ms_by_kind": {kind: round(float(values.mean()), 2) for kind, values in times.items()},
        "images_without_a_class_ms": np.median(unaided["images"]),
        "recall": float(np.mean(recalls)),
        "open_ms": 1000 * opening,
        "peak_gb": peak,
    }


def baseline(folder: Path, queries: list[Query]) -> dict[str, float]:
    import bm25s
    import faiss

    pipeline = duoscope.load(folder)
    index = pipeline.index
    [name] = pipeline.reading(["image"])
    keywords = pipeline.feature("text")
    vectors = index.columns[name].vectors(np.arange(len(index)))
    classes = np.ascontiguousarray(index.probabilities)
    flat = faiss.IndexFlatIP(vectors.shape[1])
    flat.add(vectors)
    bm25 = bm25s.BM25()
    bm25.index([list(stems.elements()) for stems in keywords.extract(index.items.texts)], show_progress=False)

    def search(query: Query, use_faiss: bool) -> np.ndarray:
        _, source, seen = query
        example = source.vectors.matrices[name].mean(axis=0)
        scores = np.zeros(len(index), np.float32)
        if use_faiss:
            [similarities], [rows] = flat.search(example[None], 1000)
            scores[rows] = 0.15 * similarities
        else:
            scores += 0.15 * (vectors @ example)
        stems = list(keywords.extract(source.texts[:1])[0])
        if stems:
            found = bm25.get_scores(stems)
            scores += found / (found.max() or 1)
        if seen is not None:
            scores += classes @ (0.3 * seen.astype(np.float32))
        best = np.argpartition(-scores, K)[:K]
        return best[np.argsort(-scores[best])]

    def mean(threads: int) -> float:
        faiss.omp_set_num_threads(threads or 1)
        return np.concatenate(list(milliseconds(lambda query: search(query, bool(threads)), queries).values())).mean()

    return {"faiss": min(mean(1), mean(os.cpu_count() or 1)), "numpy": mean(0)}


def main() -> None:
    options = parser(__doc__, "figures/figures.csv")
    options.add_argument("--model", help="the default build of that data, if there is one already")
    options.add_argument("--items", type=int, nargs="+", default=[77_500, 1_000_000])
    arguments = options.parse_args()
    results: dict[str, Any] = {}
    with scratch_workspace() as scratch:
        pipeline = real_pipeline(arguments)
        queries = queries_of(pipeline, arguments.data.with_name("topics.csv"))
        for count in arguments.items:
            folder = scratch / str(count)
            enlarge(pipeline, count, folder)
            time.sleep(1)  # lets the BLAS threads of this process go idle
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                measured = pool.submit(ours, folder, queries).result()
            if not results:
                theirs = baseline(folder, queries)
                results = {"ratio": theirs["faiss"] / measured["mean_ms"], "faiss_mean_ms": theirs["faiss"]}
                results |= {"numpy_mean_ms": theirs["numpy"]}
            results |= {f"{count}.{key}": value for key, value in measured.items()}
    report(results, arguments.json)


if __name__ == "__main__":
    multiprocessing.set_forkserver_preload([])
    multiprocessing.get_context("forkserver").Process().start()  # while this process is still small
    main()
