"""Extracting a collection's features: each image decoded once, and only where the cache lacks something."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from duoscope.classify.ood import OodDetector as _OodDetector
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.decode import Preprocessing, map_images
from duoscope.data.privacy.catalogue import text_digests
from duoscope.data.vectors import Matrix, Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Picture
from duoscope.storage.job_storage import Folder, storage
from duoscope.storage.model_format import fingerprint
from duoscope.storage.vector_cache import VectorCache

BATCH = 16
_MOST_ROWS_TO_FIT = 2000
OodDetector = _OodDetector


@dataclass
class Chunk:
    """Images, or texts, that lack the same features."""

    features: tuple[str, ...]
    #: The images' locators, or the texts themselves.
    inputs: list[str]
    digests: list[str]

    def extract(self, features: dict[str, Feature], preprocessing: Preprocessing) -> dict[str, np.ndarray]:
        if features[self.features[0]].part == "text":
            return {name: _checked(features[name], self.inputs) for name in self.features}
        batches = defaultdict(list)
        for start in range(0, len(self.inputs), BATCH):
            pictures = self._pictures(slice(start, start + BATCH), preprocessing)
            for name in self.features:
                batches[name].append(_checked(features[name], pictures))
        return {name: np.concatenate(parts) for name, parts in batches.items()}

    def _pictures(self, span: slice, preprocessing: Preprocessing) -> list[Picture]:
        locators, digests = self.inputs[span], self.digests[span]
        return map_images(lambda n: Picture(preprocessing.decode_checked(locators[n], digests[n])), locators)


def _checked(feature: Feature, inputs: Sequence[Any]) -> np.ndarray:
    """A NaN would reach every score, and no search would find anything."""
    rows = feature.extract(inputs)
    if not isinstance(rows, np.ndarray) or len(rows) != len(inputs) or (rows.ndim < 2 and rows.dtype != object):
        raise DuoscopeError(f"The feature '{feature.name}' must extract a NumPy array with a row for each input.")
    if rows.dtype.kind == "f" and not np.isfinite(rows).all():
        raise DuoscopeError(f"The feature '{feature.name}' extracted a value that is not a finite number.")
    return rows


def cache_folder(key: str, preprocessing: Preprocessing) -> Folder:
    return storage("cache", "features", fingerprint(key, vars(preprocessing)))


class Extraction:
    """A collection's view of the cache. Run the `missing` chunks anywhere, `store` each, then read."""

    def __init__(self, collection: Collection, features: Iterable[Feature], preprocessing: Preprocessing) -> None:
        self.collection, self.preprocessing = collection, preprocessing
        self.features = {feature.name: feature for feature in features if feature.cached}
        self._texts = np.array(collection.texts, dtype=object)
        self._digests = {"image": np.array(collection[DIGEST], dtype=object)}
        if any(feature.part == "text" for feature in self.features.values()):
            self._digests["text"] = np.array(text_digests(collection), dtype=object)
        self._present = {"image": collection.has(DIGEST), "text": self._texts != ""}
        self._cache = cache(lambda key: VectorCache(cache_folder(key, preprocessing)))
        self.caches = {name: self._cache(feature.extraction_key()) for name, feature in self.features.items()}

    def missing(self, workers: int = 1) -> list[Chunk]:
        for kept in self.caches.values():
            kept.refresh()
        lacking = defaultdict(list)
        for part, digests in self._digests.items():
            caches = {name: kept for name, kept in self.caches.items() if self.features[name].part == part}
            inputs = self.collection["image"] if part == "image" else self._texts
            for digest, given in dict(zip(digests, inputs, strict=True)).items():
                if digest and (names := tuple(name for name, kept in caches.items() if digest not in kept)):
                    lacking[names].append((given, digest))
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
        if not feature.cached:
            return feature.extract(self._texts[rows])
        return self.caches[feature.name].get(self._digests[feature.part][rows])

    def fit(self, feature: Feature, training: np.ndarray, seed: int) -> Feature:
        """The feature fitted on the rows where `training` (n,) is true, whatever their order."""
        rows = np.flatnonzero(training & self.present(feature))
        if feature.cached:
            rows = rows[np.argsort(self._digests[feature.part][rows], kind="stable")[:_MOST_ROWS_TO_FIT]]
            if not len(rows):
                raise DuoscopeError(f"{self.collection.source}: only its val and test rows have {feature.part}s.")
        return feature.fit(self.extracted(feature, rows), seed)

    def signatures(self, feature: Feature, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([feature.signature(self.extracted(feature, part)) for part in _parts(rows)])

    def vectors(self, features: Iterable[Feature], ood_detector: OodDetector | None = None) -> Vectors:
        vectors = Vectors({}, {}, len(self.collection))
        for feature in features:
            if len(rows := np.flatnonzero(self.present(feature))):
                vectors.add(feature.name, self.encoded(feature, rows), self.present(feature))
                if ood_detector and feature.name == ood_detector[0]:
                    vectors.novelty[rows] = ood_detector[1].novelty(self.signatures(feature, rows))
        return vectors

    def encoded(self, feature: Feature, rows: np.ndarray) -> Matrix:
        if not feature.cached:
            return feature.encode(self.extracted(feature, rows))
        if (key := feature.encoding_key()) is None:
            return np.concatenate([feature.encode(self.extracted(feature, part)) for part in _parts(rows)])
        kept, digests = self._cache(key), self._digests[feature.part]
        for part in _parts(np.array([row for row in rows if digests[row] not in kept])):
            kept.add(digests[part].tolist(), feature.encode(self.extracted(feature, part)))
        return kept.get(digests[rows])


def _parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    """What is extracted can be many times larger than its encoding, so it is never all in memory."""
    return (rows[start : start + 4096] for start in range(0, len(rows), 4096))


def encode_inputs(
    features: Iterable[Feature],
    pictures: Sequence[Picture | None],
    texts: Sequence[str],
    ood_detector: OodDetector | None = None,
) -> Vectors:
    """The vectors of items that are already in memory, such as a query. Nothing of them is cached."""
    vectors = Vectors({}, {}, len(texts))
    for feature in features:
        inputs = pictures if feature.part == "image" else texts
        if (present := np.array([bool(value) for value in inputs], bool)).any():
            extracted = feature.extract([value for value in inputs if value])
            vectors.add(feature.name, feature.encode(extracted), present)
            if ood_detector and feature.name == ood_detector[0]:
                vectors.novelty[present] = ood_detector[1].novelty(feature.signature(extracted))
    return vectors
