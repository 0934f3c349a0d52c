"""An index as Arrow files, which are mapped rather than read: opening takes no longer for a large one."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from duoscope.data.collection import Collection
from duoscope.features.base import Feature
from duoscope.features.text import Keywords
from duoscope.search.index.blocks import Blocks
from duoscope.search.index.column import Column
from duoscope.search.index.index import Index
from duoscope.search.index.postings import Postings
from duoscope.storage.model_format import ModelReader, ModelWriter


def index_column(feature: Feature, vectors: Any, texts: Callable[[], list[str]], present: np.ndarray) -> Any:
    """Keywords are indexed from the `texts`, not from the classifier's `vectors`, which know only its own words."""
    if isinstance(feature, Keywords):
        return Postings.of(feature.extract([text for text in texts() if text]).tolist(), present)
    return Column.of(feature, vectors, present)


def save_index(index: Index, writer: ModelWriter) -> None:
    writer.table("index/items", index.items.table)
    writer.table("index/rows", index.rows)
    columns: dict[str, list[int] | None] = {}
    for position, (name, column) in enumerate(index.columns.items()):
        if isinstance(column, Postings):
            writer.table(f"index/{position}/terms", column.terms)
            writer.table(f"index/{position}/items", column.items)
        columns[name] = None if isinstance(column, Postings) else column.blocks.save(writer, f"index/{position}")
    writer.json("index/layout", {"columns": columns, "thumbnails": index.thumbnails.save(writer, "index/thumbnails")})


def load_index(reader: ModelReader, feature: Callable[[str], Feature]) -> Index:
    items, layout = Collection(reader.table("index/items"), "the index"), reader.json("index/layout")
    if reader.manifest.format == 1:
        return _from_format_1(reader, items, layout, feature)
    columns: Mapping[str, Column | Postings] = {
        name: Postings(reader.table(f"index/{position}/terms"), reader.table(f"index/{position}/items"))
        if sizes is None
        else Column(partial(feature, name), Blocks.load(reader, f"index/{position}", sizes))
        for position, (name, sizes) in enumerate(layout["columns"].items())
    }
    thumbnails = Blocks.load(reader, "index/thumbnails", layout["thumbnails"])
    return Index(items, reader.table("index/rows"), dict(columns), thumbnails)


def _from_format_1(reader: ModelReader, items: Collection, layout: Any, feature: Callable[[str], Feature]) -> Index:
    """It had whole matrices, and TF-IDF vectors in place of postings. It is converted in memory."""
    columns = {}
    for position, name in enumerate(entry["name"] for entry in layout):
        arrays = reader.arrays(f"index/vectors-{position}")
        columns[name] = index_column(feature(name), arrays["values"], lambda: items.texts, arrays["present"])
    classes, jpegs = reader.arrays("index/classes"), reader.table("index/thumbnails")["jpeg"]
    return Index.of(items, columns, classes["probabilities"], classes["novelty"], lambda rows: jpegs[rows].to_pylist())
