"""`embed`: a collection's vectors, as Parquet."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy import sparse

from duoscope.cluster.executors.extract import fill_cache
from duoscope.config.jobs.base import DataSettings
from duoscope.data.load import load_collection
from duoscope.data.privacy.catalogue import record_catalogue
from duoscope.features.base import Feature
from duoscope.features.extraction import Extraction
from duoscope.host.workspace import job_lock, writing
from duoscope.workflows.registry.resolve import load

_ROWS = 8192


@job_lock()
def embed(reference: str | Path, data: DataSettings, out: Path) -> dict[str, Any]:
    """A row for each item: its `id`, and a column for each feature, which is null where it lacks the part."""
    model, collection = load(reference), load_collection(data)
    features = model.features()
    with writing(out, [data.path]) as scratch:
        record_catalogue(model.family, collection)
        extracted = fill_cache(extraction := Extraction(collection, features, model.preprocessing))
        features = [feature for feature in features if extraction.present(feature).any()]
        # A first row shows each column's type, which a run of items without the part cannot.
        firsts = {f.name: _cells(extraction, f, np.flatnonzero(extraction.present(f))[:1]) for f in features}
        schema = pa.schema({"id": pa.string()} | {name: cells.type for name, cells in firsts.items()})
        with parquet.ParquetWriter(scratch, schema) as writer:
            for start in range(0, len(collection), _ROWS):
                rows = np.arange(start, min(start + _ROWS, len(collection)))
                columns = [collection.table["id"].take(rows)]
                for feature in features:
                    present = extraction.present(feature)[rows]
                    cells = _cells(extraction, feature, rows[present]) if present.any() else firsts[feature.name]
                    columns.append(cells.take(pa.array(present.cumsum() - 1, mask=~present)))
                writer.write_table(pa.table(columns, schema=schema))
    names = [feature.name for feature in features]
    return {"model": model.name, "items": len(collection), "features": names, "extracted": extracted, "file": str(out)}


def _cells(extraction: Extraction, feature: Feature, rows: np.ndarray) -> pa.Array:
    """Lists of numbers; or for keywords, maps from a stem to its weight, with "" for the words the model lacks."""
    vectors = extraction.encoded(feature, rows)
    if sparse.issparse(vectors):
        stems = pa.array([*feature.settings["terms"], ""]).take(vectors.indices)
        return pa.MapArray.from_arrays(vectors.indptr.astype(np.int32), stems, vectors.data)
    return pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32) * vectors.shape[1], vectors.ravel())
