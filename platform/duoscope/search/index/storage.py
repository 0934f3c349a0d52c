"""An index as Arrow files, which are mapped rather than read: opening takes no longer for a large one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from duoscope.data.collection import Collection
from duoscope.data.privacy.catalogue import convert_items, storable_table
from duoscope.features.base import Feature
from duoscope.features.text import Keywords
from duoscope.search.index.blocks import Blocks
from duoscope.search.index.column import Column
from duoscope.search.index.index import Index
from duoscope.search.index.postings import Postings
from duoscope.storage.model_format import ModelReader, ModelWriter


def index_column(
    feature: Feature, vectors: np.ndarray, texts: Callable[[], list[str]], present: np.ndarray
) -> Column | Postings:
    """Index one feature. Keywords are taken from the `texts`, since `vectors` has only the classifier's words."""
    if isinstance(feature, Keywords):
        stems = feature.extract([text for text in texts() if text])
        return Postings.of(stems.tolist(), present)
    return Column.of(feature, vectors, present)


def save_index(index: Index, writer: ModelWriter) -> None:
    writer.table("index/items", storable_table(index.items))
    writer.table("index/rows", index.rows)
    # For each feature, the sizes of its blocks, or None if it has postings instead.
    columns: dict[str, list[int] | None] = {}
    for position, (name, column) in enumerate(index.columns.items()):
        if isinstance(column, Postings):
            writer.table(f"index/{position}/terms", column.terms)
            writer.table(f"index/{position}/items", column.items)
            columns[name] = None
        else:
            columns[name] = column.blocks.save(writer, f"index/{position}")
    thumbnails = index.thumbnails.save(writer, "index/thumbnails")
    writer.json("index/layout", {"columns": columns, "thumbnails": thumbnails, "screened": True})


def load_index(reader: ModelReader, feature: Callable[[str], Feature]) -> Index:
    """Open a stored index. Before format 3 it held every column and the real groups, so its items are screened now."""
    items = Collection(reader.table("index/items"), "the index")
    if reader.manifest.format == 1:
        return _from_format_1(reader, convert_items(items), feature)
    layout = reader.json("index/layout")
    if not layout.get("screened"):
        items = convert_items(items)
    columns: dict[str, Column | Postings] = {}
    for position, (name, sizes) in enumerate(layout["columns"].items()):
        place = f"index/{position}"
        if sizes is None:
            columns[name] = Postings(reader.table(f"{place}/terms"), reader.table(f"{place}/items"))
        else:
            columns[name] = Column(partial(feature, name), Blocks.load(reader, place, sizes))
    thumbnails = Blocks.load(reader, "index/thumbnails", layout["thumbnails"])
    return Index(items, reader.table("index/rows"), columns, thumbnails)


def _from_format_1(reader: ModelReader, items: Collection, feature: Callable[[str], Feature]) -> Index:
    """Convert in memory an index that has whole matrices, and TF-IDF vectors in place of postings."""
    columns = {}
    for position, entry in enumerate(reader.json("index/layout")):
        name = entry["name"]
        arrays = reader.arrays(f"index/vectors-{position}")
        columns[name] = index_column(feature(name), arrays["values"], lambda: items.texts, arrays["present"])
    classes = reader.arrays("index/classes")
    jpegs = reader.table("index/thumbnails")["jpeg"]
    return Index.of(items, columns, classes["probabilities"], classes["novelty"], lambda rows: jpegs[rows].to_pylist())
