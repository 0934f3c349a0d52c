"""The interface that every feature implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from PIL import Image

from duoscope.config.jobs.build import BuildJob
from duoscope.data.collection import Collection
from duoscope.data.vectors import Matrix, Part
from duoscope.storage.model_format import Arrays, fingerprint

#: Query vectors (q, d) to their similarities (q, n) with a collection's vectors. Higher is more alike.
Scorer = Callable[[Matrix], np.ndarray]
T = TypeVar("T")


class Picture:
    """A decoded RGB image, and the work on it that several features share."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self._derived: dict[Callable[..., Any], Any] = {}

    def derive(self, compute: Callable[[Image.Image], T]) -> T:
        """`compute(image)`, which is run only for the first feature that asks."""
        if compute not in self._derived:
            self._derived[compute] = compute(self.image)
        return self._derived[compute]


class Feature(ABC):
    """Turns one part of an item into a vector in two steps.

    `extract` is the costly step: it learns nothing from the collection, so it runs in parallel and is cached.
    `encode` applies whatever `fit` learned from the training rows. A feature is wholly described by its
    `settings` (JSON) and `state` (arrays), which is all that a stored model keeps of it.
    """

    part: ClassVar[Part] = "image"
    #: Raise this whenever the same input would give another vector.
    version: ClassVar[int] = 1
    #: A pipeline judges whether an image is familiar by the `signature` of its feature with the highest rank.
    signature_rank: ClassVar[int] = 0
    #: Whether a worker that extracts it should be given a GPU, where there is one.
    uses_gpu: ClassVar[bool] = False
    #: False where `extract` is quicker than reading a cache.
    cached: ClassVar[bool] = True
    #: For text: an item less similar than this does not match the query.
    least_match: ClassVar[float | None] = None
    #: True for an image feature that defines `encode_text`, so that a text finds images that have no caption.
    is_joint: ClassVar[bool] = False
    #: True if it defines `heat_map`.
    has_heat_map: ClassVar[bool] = False
    #: True if the rest of its name is a trained network's, whose settings and state it takes in place of `configure`.
    wraps_network: ClassVar[bool] = False

    def __init__(self, name: str, settings: dict[str, Any] | None = None, state: Arrays | None = None) -> None:
        self.name = name
        self.settings = settings or {}
        self.state = state or {}

    @classmethod
    def configure(cls, name: str, job: BuildJob) -> Self:
        """A new, unfitted feature for `job`."""
        return cls(name)

    def checked(self, collection: Collection) -> Self:
        """The feature for `collection`, before the long work. It may refuse one that it cannot read."""
        return self

    @cached_property  # not a plain property, which would stop a plug-in from having its own attribute of this name
    def columns(self) -> list[str]:
        """The headers of the manifest's columns that it reads, if that is its part."""
        return []

    @abstractmethod
    def extract(self, inputs: Sequence[Any]) -> np.ndarray:
        """(n, ...) from `Picture`s, or by its part from strings, or from rows' cells by their headers."""

    def prepare(self) -> None:  # noqa: B027
        """Load and compile now whatever `extract` will need, before several threads or processes ask for it."""

    def fit(self, extracted: np.ndarray, seed: int) -> Self:
        """The feature as fitted on the training rows' `extract`. This one is left unchanged."""
        return self

    def encode(self, extracted: np.ndarray) -> Matrix:
        """(n, d) the vectors to classify and search by, from the rows that `extract` gave."""
        return extracted

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        """(n, d) for a joint encoder: vectors that are like those of the images that the texts describe."""
        raise TypeError(f"{self.name} is not a joint encoder")

    def recognises(self, vectors: Matrix) -> np.ndarray:
        """(n,) for a text feature: whether each text, as `encode` gave it, has anything that the feature knows."""
        return abs(vectors).sum(axis=1) > 0

    def heat_map(self, picture: Picture) -> np.ndarray:
        """(h, w) from 0 to 1: where in the picture the feature found its answer."""
        raise TypeError(f"{self.name} has no heat map")

    def signature(self, extracted: np.ndarray) -> np.ndarray:
        """(n, a few hundred at most) values that set one kind of image apart from another."""
        return extracted

    def scorer(self, vectors: Matrix) -> Scorer:
        """Prepare a collection's vectors for search. The default, a dot product, suits unit vectors."""
        return lambda queries: queries @ vectors.T

    @property
    def by_dot_product(self) -> bool:
        """Whether it keeps the default `scorer`, for which the index has quicker kernels."""
        return type(self).scorer is Feature.scorer

    def extraction_key(self) -> str:
        """Covers all that shapes `extract` besides the decoded image."""
        return fingerprint(self.name, self.version, self.settings, *(self.state[key] for key in sorted(self.state)))

    def encoding_key(self) -> str | None:
        """Covers all that shapes `encode`, for a feature where that step too is worth caching."""
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle leaves out what the feature has loaded or compiled.
        return type(self), (self.name, self.settings, self.state)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Each row of `vectors` (n, d) scaled to a length of 1. A row of zeros stays so."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
