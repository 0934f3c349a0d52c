"""Extracting a collection's features: each image decoded once, and only where the cache lacks something."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from duoscope.classify.familiarity import Familiarity
from duoscope.data.cache import VectorCache
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images import Preprocessing
from duoscope.data.vectors import Matrix, Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Picture
from duoscope.schema.stored import fingerprint
from duoscope.workspace import workspace

BATCH = 16
_MOST_IMAGES_TO_FIT = 2000

#: The name of the feature that judges whether an image is familiar, and its measure.
Judge = tuple[str, Familiarity]


@dataclass
class Chunk:
    """Images that lack the same features."""

    features: tuple[str, ...]
    paths: list[str]
    digests: list[str]

    def extract(self, features: dict[str, Feature], preprocessing: Preprocessing) -> dict[str, np.ndarray]:
        batches = defaultdict(list)
        for start in range(0, len(self.paths), BATCH):
            files = zip(self.paths[start : start + BATCH], self.digests[start : start + BATCH], strict=True)
            pictures = [Picture(preprocessing.decode_checked(path, digest)) for path, digest in files]
            for name in self.features:
                batches[name].append(features[name].extract(pictures))
        return {name: np.concatenate(parts) for name, parts in batches.items()}


class Extraction:
    """A collection's view of the cache. Run the `missing` chunks anywhere, `store` each, then read."""

    def __init__(self, collection: Collection, features: Iterable[Feature], preprocessing: Preprocessing) -> None:
        self.collection, self.preprocessing = collection, preprocessing
        self.features = {feature.name: feature for feature in features if feature.part == "image"}
        self._digests = np.array(collection[DIGEST], dtype=object)
        self._texts = np.array(collection.texts, dtype=object)
        self._present = {"image": collection.has(DIGEST), "text": self._texts != ""}
        self.caches = {name: self._cache(feature.extraction_key()) for name, feature in self.features.items()}

    def _cache(self, key: str) -> VectorCache:
        return VectorCache(workspace("cache", "features", fingerprint(key, vars(self.preprocessing))))

    def missing(self, workers: int = 1) -> list[Chunk]:
        for cache in self.caches.values():
            cache.refresh()
        lacking = defaultdict(list)
        for digest, path in dict(zip(self._digests, self.collection["image"], strict=True)).items():
            if digest and (names := tuple(name for name, cache in self.caches.items() if digest not in cache)):
                lacking[names].append((path, digest))
        # Small enough to keep every worker busy to the end and lose little to a kill; no smaller.
        size = BATCH * min(max(sum(map(len, lacking.values())) // (BATCH * 16 * workers), 1), 32)
        return [
            Chunk(names, *map(list, zip(*files[start : start + size], strict=True)))
            for names, files in lacking.items()
            for start in range(0, len(files), size)
        ]

    def store(self, chunk: Chunk, extracted: dict[str, np.ndarray]) -> None:
        for name, values in extracted.items():
            self.caches[name].add(chunk.digests, values)

    def present(self, feature: Feature) -> np.ndarray:
        return self._present[feature.part]

    def extracted(self, feature: Feature, rows: np.ndarray) -> np.ndarray:
        """`feature.extract` of `rows`, all of which have its part."""
        if feature.part == "text":
            return feature.extract(self._texts[rows])
        return self.caches[feature.name].get(self._digests[rows])

    def fit(self, feature: Feature, training: np.ndarray, seed: int) -> Feature:
        """The feature fitted on the rows where `training` (n,) is true, whatever their order."""
        rows = np.flatnonzero(training & self.present(feature))
        if feature.part == "image":
            rows = rows[np.argsort(self._digests[rows], kind="stable")[:_MOST_IMAGES_TO_FIT]]
            if not len(rows):
                raise DuoscopeError(f"{self.collection.source}: only its val and test rows have images to fit on.")
        return feature.fit(self.extracted(feature, rows), seed)

    def signatures(self, feature: Feature, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([feature.signature(self.extracted(feature, part)) for part in _parts(rows)])

    def vectors(self, features: Iterable[Feature], judge: Judge | None = None) -> Vectors:
        vectors = Vectors({}, {}, len(self.collection))
        for feature in features:
            if len(rows := np.flatnonzero(self.present(feature))):
                vectors.add(feature.name, self._encode(feature, rows), self.present(feature))
                if judge and feature.name == judge[0]:
                    vectors.novelty[rows] = judge[1].novelty(self.signatures(feature, rows))
        return vectors

    def _encode(self, feature: Feature, rows: np.ndarray) -> Matrix:
        if feature.part == "text":
            return feature.encode(self.extracted(feature, rows))
        if (key := feature.encoding_key()) is None:
            return np.concatenate([feature.encode(self.extracted(feature, part)) for part in _parts(rows)])
        cache = self._cache(key)
        for part in _parts(np.array([row for row in rows if self._digests[row] not in cache])):
            cache.add(self._digests[part].tolist(), feature.encode(self.extracted(feature, part)))
        return cache.get(self._digests[rows])


def _parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    """What is extracted can be many times larger than its encoding, so it is never all in memory."""
    return (rows[start : start + 4096] for start in range(0, len(rows), 4096))


def encode_inputs(
    features: Iterable[Feature],
    pictures: Sequence[Picture | None],
    texts: Sequence[str],
    judge: Judge | None = None,
) -> Vectors:
    """The vectors of items that are already in memory, such as a query. Nothing of them is cached."""
    vectors = Vectors({}, {}, len(texts))
    for feature in features:
        inputs = pictures if feature.part == "image" else texts
        if (present := np.array([bool(value) for value in inputs], bool)).any():
            extracted = feature.extract([value for value in inputs if value])
            vectors.add(feature.name, feature.encode(extracted), present)
            if judge and feature.name == judge[0]:
                vectors.novelty[present] = judge[1].novelty(feature.signature(extracted))
    return vectors
