"""Filling the feature cache, with either executor."""

import numpy as np

from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.choice import choose_executor
from duoscope.cluster.executors.workload import Workload
from duoscope.cluster.runtime import is_embedded
from duoscope.data.collection import Collection
from duoscope.data.images.decode import Preprocessing
from duoscope.features.base import Feature
from duoscope.features.extraction import Chunk, Extraction
from duoscope.host.progress import step


def count_uncached(extraction: Extraction) -> int:
    """How many of the collection's images and texts lack a feature in the cache."""
    return sum(len(chunk.inputs) for chunk in extraction.missing())


def fill_cache(
    extraction: Extraction, title: str = "Extracting features of {:,} inputs", *, executor: Executor | None = None
) -> int:
    """Extract whatever the cache lacks. Returns how many images and texts that took.

    Args:
        executor: The job's. A job that has no other long work gives none, and gets one for this step.
    """
    count = count_uncached(extraction)
    if not count:
        return 0
    workload = Workload(uncached_inputs=count)
    if executor is None:
        with choose_executor(workload) as chosen:
            _extract_uncached(extraction, chosen, title.format(count), count)
    else:
        _extract_uncached(extraction, executor.for_step(workload), title.format(count), count)
    return count


def extract_all(feature: Feature, collection: Collection, preprocessing: Preprocessing) -> np.ndarray:
    """`feature.extract` of every item, each of which has an image."""
    extraction = Extraction(collection, [feature], preprocessing)
    fill_cache(extraction)
    return extraction.extracted(feature, np.arange(len(collection)))


def _extract_uncached(extraction: Extraction, executor: Executor, title: str, count: int) -> None:
    features = extraction.features
    chunks = extraction.missing(executor.parallelism())
    gpu = executor.has_workers and any(feature.uses_gpu for feature in features.values())
    with step(title, count) as advance:
        if executor.has_workers and is_embedded():  # the workers then find each graph in the workspace
            for feature in features.values():
                feature.prepare()
        shared = (features, extraction.preprocessing)
        for chunk, extracted in executor.map_chunks(_extract_chunk, shared, chunks, gpu=gpu, in_order=False):
            extraction.store(chunk, extracted)
            advance(len(chunk.inputs))


def _extract_chunk(shared: tuple[dict[str, Feature], Preprocessing], chunk: Chunk) -> dict[str, np.ndarray]:
    features, preprocessing = shared
    return chunk.extract(features, preprocessing)
