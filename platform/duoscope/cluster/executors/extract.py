"""Filling the feature cache, in parallel on Ray."""

from collections.abc import Iterator

import numpy as np

from duoscope.cluster.executors.tasks import map_on_ray
from duoscope.cluster.nodes import cluster_size
from duoscope.cluster.runtime import is_embedded, is_running, runtime
from duoscope.data.collection import Collection
from duoscope.data.images.decode import Preprocessing
from duoscope.features.base import Feature
from duoscope.features.extraction import Chunk, Extraction
from duoscope.host.progress import step

#: With fewer images than this, this process is done before Ray's workers would be ready.
FEWEST_IMAGES_FOR_RAY = 500

Results = Iterator[tuple[Chunk, dict[str, np.ndarray]]]


def fill_cache(
    extraction: Extraction, title: str = "Extracting features of {:,} inputs", *, local: bool = False
) -> int:
    """Extract whatever the cache lacks. Returns how many images and texts that took.

    While a campaign's trials hold every CPU, it must be `local`: tasks would wait for ever.
    """
    chunks = extraction.missing()
    count = sum(len(chunk.inputs) for chunk in chunks)
    local = local or count < FEWEST_IMAGES_FOR_RAY
    if not local and not is_running():
        with runtime():
            return fill_cache(extraction, title)
    if count:
        here = ((chunk, chunk.extract(extraction.features, extraction.preprocessing)) for chunk in chunks)
        with step(title.format(count), count) as advance:
            for chunk, extracted in here if local else _on_ray(extraction):
                extraction.store(chunk, extracted)
                advance(len(chunk.inputs))
    return count


def extract_all(feature: Feature, collection: Collection, preprocessing: Preprocessing) -> np.ndarray:
    """`feature.extract` of every item, each of which has an image."""
    fill_cache(extraction := Extraction(collection, [feature], preprocessing))
    return extraction.extracted(feature, np.arange(len(collection)))


def _on_ray(extraction: Extraction) -> Results:
    if is_embedded():  # the workers then find each graph in the workspace
        for feature in extraction.features.values():
            feature.prepare()
    shared, gpu = (extraction.features, extraction.preprocessing), any(f.uses_gpu for f in extraction.features.values())
    return map_on_ray(_extract, shared, extraction.missing(cluster_size()[0]), gpu=gpu, in_order=False)


def _extract(shared: tuple[dict[str, Feature], Preprocessing], chunk: Chunk) -> dict[str, np.ndarray]:
    return chunk.extract(*shared)
