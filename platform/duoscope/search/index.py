"""A collection's items, vectors and predicted classes, ready to be searched."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from duoscope.data.collection import Collection
from duoscope.data.vectors import Matrix, Part, Vectors, pack, unpack
from duoscope.errors import DuoscopeError
from duoscope.features.base import Feature, Scorer
from duoscope.schema.stored import ModelReader, ModelWriter


@dataclass
class Column:
    """One feature's vectors for every item, and the feature that puts a query beside them."""

    feature: Feature
    vectors: Matrix
    present: np.ndarray

    @cached_property
    def scorer(self) -> Scorer:
        return self.feature.scorer(self.vectors)


class Index:
    """Columns and thumbnails are opened on first use: a text query never pays for an image encoder.

    Args:
        parts: The part that each column's feature reads.
        probabilities: (n, m) each item's predicted classes; out of fold for a training row.
    """

    def __init__(
        self,
        items: Collection,
        parts: dict[str, Part],
        probabilities: np.ndarray,
        novelty: np.ndarray,
        column: Callable[[str], Column],
        thumbnails: Callable[[], pa.ChunkedArray],
    ) -> None:
        self.items, self.parts, self.probabilities, self.novelty = items, parts, probabilities, novelty
        self.column, self._thumbnails = cache(column), cache(thumbnails)

    @classmethod
    def of(
        cls,
        items: Collection,
        features: Mapping[str, Feature],
        vectors: Vectors,
        probabilities: np.ndarray,
        thumbnails: Sequence[bytes | None],
    ) -> Self:
        return cls(
            items,
            {name: features[name].part for name in vectors.matrices},
            probabilities.astype(np.float32),
            vectors.novelty.astype(np.float32),
            lambda name: Column(features[name], vectors.matrices[name], vectors.has(name)),
            lambda: pa.chunked_array([pa.array(thumbnails, pa.large_binary())]),
        )

    def __len__(self) -> int:
        return len(self.items)

    def row_of(self, item: str) -> int:
        row = self.items.table["id"].index(item).as_py()
        if row < 0:
            raise UnknownItem(f"The index has no item '{item}'.")
        return row

    def record(self, row: int) -> dict[str, Any]:
        """An item's own columns, without where its file was."""
        table = self.items.table
        return {name: table[name][row].as_py() for name in table.column_names if name != "image" and name[0] != "_"}

    def thumbnail(self, row: int) -> bytes | None:
        return self._thumbnails()[row].as_py()

    def save(self, writer: ModelWriter, places: Callable[[Feature], str]) -> None:
        """`places` stores a feature, once however often it is asked, and says where."""
        columns = [self.column(name) for name in self.parts]
        layout = [{"name": c.feature.name, "part": c.feature.part, "feature": places(c.feature)} for c in columns]
        writer.json("index/layout", layout)
        writer.table("index/items", self.items.table)
        writer.table("index/thumbnails", pa.table({"jpeg": self._thumbnails()}))
        writer.arrays("index/classes", {"probabilities": self.probabilities, "novelty": self.novelty})
        for position, column in enumerate(columns):
            writer.arrays(f"index/vectors-{position}", pack(column.vectors) | {"present": column.present})

    @classmethod
    def load(cls, reader: ModelReader, feature_at: Callable[[str], Feature]) -> Self:
        layout, classes = reader.json("index/layout"), reader.arrays("index/classes")
        positions = {entry["name"]: position for position, entry in enumerate(layout)}

        def column(name: str) -> Column:
            arrays = reader.arrays(f"index/vectors-{positions[name]}")
            return Column(feature_at(layout[positions[name]]["feature"]), unpack(arrays), arrays["present"])

        return cls(
            Collection(reader.table("index/items"), "the index"),
            {entry["name"]: entry["part"] for entry in layout},
            classes["probabilities"],
            classes["novelty"],
            column,
            lambda: reader.table("index/thumbnails")["jpeg"],
        )


class UnknownItem(DuoscopeError):
    pass
