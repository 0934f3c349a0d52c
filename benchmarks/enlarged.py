"""A real pipeline's index made large: each item is a real one with noise on its vector and words left out.

The result is synthetic. It is for timing, and says nothing about relevance.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import duoscope
from duoscope.data.collection import Collection
from duoscope.features.base import unit_rows
from duoscope.search.index.column import Column
from duoscope.search.index.index import Index
from duoscope.search.index.postings import Postings

#: A copy's cosine with its original is about 0.8, as a real figure's is with its nearest neighbour.
NOISE = 0.75
WORDINGS = 8


def real_pipeline(arguments: Any) -> Any:
    """The default build of `--data`, or `--model` if that has been built already."""
    return duoscope.load(arguments.model or duoscope.build(arguments.data, "benchmark")["model"])


def enlarge(pipeline: Any, count: int, folder: Path, *, thumbnails: bool = False) -> None:
    """Save `pipeline` with `count` items in `folder`."""
    random, real = np.random.default_rng(0), pipeline.index
    sources = random.integers(len(real), size=count)
    wordings = [
        " ".join(word for word in text.split() if random.random() < 0.85) or text
        for text in real.items.texts * WORDINGS
    ]
    worded = sources + len(real) * random.integers(WORDINGS, size=count)
    table = Collection.of({"id": [f"item-{row}" for row in range(count)]}, "").table
    table = table.set_column(table.column_names.index("caption"), "caption", pa.array(wordings).take(worded))

    columns: dict[str, Any] = {}
    for name, column in real.columns.items():
        feature, present = pipeline.feature(name), column.present[sources]
        if isinstance(column, Postings):
            columns[name] = Postings.of(feature.extract(wordings)[worded[present]], present)
        else:
            vectors = column.vectors(np.arange(len(real)))
            spread, vectors = NOISE * vectors.std(axis=0), vectors[sources]
            for part in np.array_split(vectors, count // 10_000 + 1):
                part[:] = unit_rows(part + spread * random.standard_normal(part.shape, np.float32))
            columns[name] = Column.of(feature, vectors, present)

    def jpegs(rows: slice) -> list[bytes | None]:
        return [real.thumbnail(row) if thumbnails else None for row in sources[rows]]

    pipeline.index = Index.of(Collection(table, ""), columns, real.probabilities[sources], real.novelty[sources], jpegs)
    pipeline.save(folder)
    pipeline.index = real
