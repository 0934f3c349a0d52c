"""Extracting a collection's features: each image decoded once, and only where the cache lacks something."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from duoscope.classify.ood import OodDetector
from duoscope.data.cells import cells_of_collection, cells_of_text, matching_headers
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.decode import Preprocessing, map_images
from duoscope.data.privacy.catalogue import text_digests
from duoscope.data.vectors import Matrix, Part, Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Picture
from duoscope.features.structure import STRUCTURE
from duoscope.host.progress import notice
from duoscope.storage.job_storage import Folder, storage
from duoscope.storage.model_format import fingerprint
from duoscope.storage.vector_cache import VectorCache

#: How many images are decoded, and go through a feature, at once.
BATCH = 16
_MOST_ROWS_TO_FIT = 2000
#: What is extracted can be many times larger than its encoding, so only this many rows of it are in memory.
_ROWS_IN_MEMORY = 4096


@dataclass
class Chunk:
    """Images, or texts, that lack the same features. It is the unit of work that a worker is given."""

    features: tuple[str, ...]
    #: The images' locators, or the texts themselves.
    inputs: list[str]
    digests: list[str]

    def extract(self, features: dict[str, Feature], preprocessing: Preprocessing) -> dict[str, np.ndarray]:
        """Each of its features' rows, by name."""
        if features[self.features[0]].part == "text":
            return {name: _extract_checked(features[name], self.inputs) for name in self.features}
        batches = defaultdict(list)
        for start in range(0, len(self.inputs), BATCH):
            pictures = self._pictures(slice(start, start + BATCH), preprocessing)
            for name in self.features:
                batches[name].append(_extract_checked(features[name], pictures))
        return {name: np.concatenate(parts) for name, parts in batches.items()}

    def _pictures(self, span: slice, preprocessing: Preprocessing) -> list[Picture]:
        locators = self.inputs[span]
        digests = self.digests[span]
        return map_images(lambda n: Picture(preprocessing.decode_checked(locators[n], digests[n])), locators)


def _extract_checked(feature: Feature, inputs: Sequence[Picture] | Sequence[str]) -> np.ndarray:
    """A plug-in may give anything. A NaN would reach every score, and no search would find anything."""
    rows = feature.extract(inputs)
    if not isinstance(rows, np.ndarray) or len(rows) != len(inputs) or (rows.ndim < 2 and rows.dtype != object):
        raise DuoscopeError(f"The feature '{feature.name}' must extract a NumPy array with a row for each input.")
    if rows.dtype.kind == "f" and not np.isfinite(rows).all():
        raise DuoscopeError(f"The feature '{feature.name}' extracted a value that is not a finite number.")
    return rows


def cache_folder(key: str, preprocessing: Preprocessing) -> Folder:
    """Where the rows are kept that a feature with this extraction or encoding key made."""
    return storage("cache", "features", fingerprint(key, preprocessing.settings()))


class Extraction:
    """A collection's view of the cache. Run the `missing` chunks anywhere, `store` each, then read."""

    def __init__(self, collection: Collection, features: Iterable[Feature], preprocessing: Preprocessing) -> None:
        self.collection = collection
        self.preprocessing = preprocessing
        self.features = {feature.name: feature for feature in features if feature.cached}
        parts = {feature.part for feature in self.features.values()}
        if "image" in parts:
            self.features[STRUCTURE.name] = STRUCTURE

        self._texts = np.array(collection.texts, dtype=object)
        self._present = {"image": collection.has(DIGEST), "text": self._texts != ""}
        self._digests: dict[Part, np.ndarray] = {"image": np.array(collection[DIGEST], dtype=object)}
        if "text" in parts:
            self._digests["text"] = np.array(text_digests(collection), dtype=object)
        self._columns: dict[str, np.ndarray] = {}
        self._cache = cache(lambda key: VectorCache(cache_folder(key, preprocessing)))
        self.caches = {name: self._cache(feature.extraction_key()) for name, feature in self.features.items()}

    # Filling the cache

    def missing(self, workers: int = 1) -> list[Chunk]:
        """What the cache lacks, in chunks for so many `workers`."""
        for kept in self.caches.values():
            kept.refresh()
        lacking = self._lacking()
        # Small enough to keep every worker busy to the end and lose little to a kill; no smaller.
        count = sum(len(inputs) for inputs in lacking.values())
        size = BATCH * min(max(count // (BATCH * 16 * workers), 1), 32)
        chunks = []
        for names, by_digest in lacking.items():
            digests = list(by_digest)
            inputs = list(by_digest.values())
            for start in range(0, len(digests), size):
                chunks.append(Chunk(names, inputs[start : start + size], digests[start : start + size]))
        return chunks

    def _lacking(self) -> dict[tuple[str, ...], dict[str, str]]:
        """For each set of features, the inputs that lack just those, by their digests."""
        lacking: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        for part, digests in self._digests.items():
            caches = {name: kept for name, kept in self.caches.items() if self.features[name].part == part}
            inputs = self.collection["image"] if part == "image" else self._texts
            for digest, given in zip(digests, inputs, strict=True):
                names = tuple(name for name, kept in caches.items() if digest and digest not in kept)
                # No image is read for its structure alone: an earlier release's cache may have outlived the file.
                if names and names != (STRUCTURE.name,):
                    lacking[names][digest] = given
        return lacking

    def store(self, chunk: Chunk, extracted: dict[str, np.ndarray]) -> None:
        # The structure goes first, since a kill before it would leave it missing for good.
        for name in sorted(extracted, key=lambda name: name != STRUCTURE.name):
            self.caches[name].add(chunk.digests, extracted[name])

    # Reading it

    def present(self, feature: Feature) -> np.ndarray:
        """(n,) True where the item has the part that `feature` reads."""
        if feature.part == "columns":
            return _has_a_value(self._column_values(feature))
        return self._present[feature.part]

    def _column_values(self, feature: Feature) -> np.ndarray:
        """`feature.extract` of every item's cells."""
        if feature.name not in self._columns:
            found = matching_headers(feature.columns, self.collection.table.column_names)
            for column in feature.columns:
                if column not in found:
                    notice(f"{self.collection.source} has no column '{column}', so the model goes without it.")
            self._columns[feature.name] = feature.extract(cells_of_collection(self.collection, feature.columns))
        return self._columns[feature.name]

    def extracted(self, feature: Feature, rows: np.ndarray) -> np.ndarray:
        """`feature.extract` of `rows`, all of which have its part."""
        if feature.part == "columns":
            return self._column_values(feature)[rows]
        if not feature.cached:
            return feature.extract(self._texts[rows])
        return self.caches[feature.name].get(self._digests[feature.part][rows])

    def structure(self) -> np.ndarray:
        """(n, 2) each image's `Structure`, or NaN where it is not known."""
        structure = np.full((len(self.collection), 2), np.nan, np.float32)
        kept = self.caches.get(STRUCTURE.name, ())
        rows = np.flatnonzero([digest in kept for digest in self._digests["image"]])
        if len(rows):
            structure[rows] = self.extracted(STRUCTURE, rows)
        return structure

    def fit(self, feature: Feature, training: np.ndarray, seed: int) -> Feature:
        """The feature fitted on the rows where `training` (n,) is true, whatever their order."""
        rows = np.flatnonzero(training & self.present(feature))
        if feature.cached:
            by_digest = np.argsort(self._digests[feature.part][rows], kind="stable")
            rows = rows[by_digest[:_MOST_ROWS_TO_FIT]]
            if not len(rows):
                raise DuoscopeError(f"{self.collection.source}: only its val and test rows have {feature.part}s.")
        return feature.fit(self.extracted(feature, rows), seed)

    def signatures(self, feature: Feature, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([feature.signature(self.extracted(feature, block)) for block in _blocks(rows)])

    def vectors(self, features: Iterable[Feature], ood_detector: OodDetector | None = None) -> Vectors:
        """Every item's vectors, with its image's novelty and structure."""
        vectors = Vectors({}, {}, len(self.collection), structure=self.structure())
        for feature in features:
            rows = np.flatnonzero(self.present(feature))
            if not len(rows):
                continue
            vectors.add(feature.name, self.encoded(feature, rows), self.present(feature))
            if ood_detector and feature.name == ood_detector.feature:
                vectors.novelty[rows] = ood_detector.scorer.novelty(self.signatures(feature, rows))
        return vectors

    def encoded(self, feature: Feature, rows: np.ndarray) -> Matrix:
        """`feature.encode` of `rows`, all of which have its part."""
        if not feature.cached:
            return feature.encode(self.extracted(feature, rows))
        key = feature.encoding_key()
        if key is None:
            return np.concatenate([feature.encode(self.extracted(feature, block)) for block in _blocks(rows)])
        kept = self._cache(key)
        digests = self._digests[feature.part]
        for block in _blocks(np.array([row for row in rows if digests[row] not in kept])):
            kept.add(digests[block].tolist(), feature.encode(self.extracted(feature, block)))
        return kept.get(digests[rows])


def _has_a_value(cells: np.ndarray) -> np.ndarray:
    """(n,) for the (n, k) objects that a feature of columns extracts, which are None where they are missing."""
    return np.array([any(value is not None for value in row) for row in cells], bool)


def _blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _ROWS_IN_MEMORY] for start in range(0, len(rows), _ROWS_IN_MEMORY))


def encode_inputs(
    features: Iterable[Feature],
    pictures: Sequence[Picture | None],
    texts: Sequence[str],
    ood_detector: OodDetector | None = None,
) -> Vectors:
    """The vectors of items that are already in memory, such as a query. Nothing of them is cached."""
    vectors = Vectors({}, {}, len(texts))
    for feature in features:
        present, extracted = _extract_inputs(feature, pictures, texts)
        if not present.any():
            continue
        vectors.add(feature.name, feature.encode(extracted), present)
        if ood_detector and feature.name == ood_detector.feature:
            vectors.novelty[present] = ood_detector.scorer.novelty(feature.signature(extracted))
    if any(pictures):
        has_picture = [picture is not None for picture in pictures]
        vectors.structure[has_picture] = STRUCTURE.extract([picture for picture in pictures if picture])
    return vectors


def _extract_inputs(
    feature: Feature, pictures: Sequence[Picture | None], texts: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """(n,) which inputs have the feature's part, and what it extracts from those."""
    if feature.part == "columns":
        values = feature.extract([cells_of_text(text, feature.columns) for text in texts])
        present = _has_a_value(values)
        return present, values[present]
    inputs = pictures if feature.part == "image" else texts
    present = np.array([bool(value) for value in inputs], bool)
    given = [value for value in inputs if value]
    return present, feature.extract(given) if given else np.zeros(0)
