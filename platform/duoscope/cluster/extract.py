"""Filling the feature cache, in parallel on Ray."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from duoscope.cluster.runtime import cluster_size, is_running, runtime
from duoscope.data.collection import Collection
from duoscope.data.images import Preprocessing
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature
from duoscope.features.extraction import Chunk, Extraction
from duoscope.progress import step

#: With fewer images than this, this process is done before Ray's workers would be ready.
FEWEST_IMAGES_FOR_RAY = 500

Results = Iterator[tuple[Chunk, dict[str, np.ndarray]]]


def fill_cache(
    extraction: Extraction, title: str = "Extracting features of {:,} images", *, local: bool = False
) -> int:
    """Extract whatever the cache lacks. Returns how many images that took.

    While a campaign's trials hold every CPU, it must be `local`: tasks would wait for ever.
    """
    chunks = extraction.missing()
    count = sum(len(chunk.paths) for chunk in chunks)
    local = local or count < FEWEST_IMAGES_FOR_RAY
    if not local and not is_running():
        with runtime():
            return fill_cache(extraction, title)
    if count:
        here = ((chunk, chunk.extract(extraction.features, extraction.preprocessing)) for chunk in chunks)
        with step(title.format(count), count) as advance:
            for chunk, extracted in here if local else _on_ray(extraction):
                extraction.store(chunk, extracted)
                advance(len(chunk.paths))
    return count


def extract_all(feature: Feature, collection: Collection, preprocessing: Preprocessing) -> np.ndarray:
    """`feature.extract` of every item, each of which has an image."""
    fill_cache(extraction := Extraction(collection, [feature], preprocessing))
    return extraction.extracted(feature, np.arange(len(collection)))


def _on_ray(extraction: Extraction) -> Results:
    import ray

    cpus, gpus = cluster_size()
    # Up to eight decoding processes feed each GPU.
    share = max(gpus / cpus, 1 / 8) if gpus and any(f.uses_gpu for f in extraction.features.values()) else 0
    task = ray.remote(num_cpus=1, num_gpus=min(share, 1), max_calls=0)(_extract)
    shared = [ray.put(extraction.features)]  # in a list, so that a worker fetches it only when it must
    waiting = extraction.missing(cpus)[::-1]
    running: dict[Any, Chunk] = {}
    try:
        while waiting or running:
            while waiting and len(running) < 2 * cpus:
                chunk = waiting.pop()
                running[task.remote(chunk, shared, extraction.preprocessing)] = chunk
            [done], _ = ray.wait(list(running))
            yield running.pop(done), ray.get(done)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, DuoscopeError):
            raise error.cause from None
        raise


#: A worker keeps the last job's features, because building an encoder takes longer than a chunk does.
_kept: dict[Any, dict[str, Feature]] = {}


def _extract(chunk: Chunk, shared: list[Any], preprocessing: Preprocessing) -> dict[str, np.ndarray]:
    import ray

    if (key := shared[0].hex()) not in _kept:
        _kept.clear()
        _kept[key] = ray.get(shared[0])
    return chunk.extract(_kept[key], preprocessing)
