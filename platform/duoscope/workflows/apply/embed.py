"""`embed`: a collection's vectors, as Parquet."""

from collections.abc import Sequence
from pathlib import Path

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
from duoscope.host.outputs import output_file
from duoscope.host.workspace import job_lock
from duoscope.results.metrics import EmbedResult
from duoscope.workflows.apply.output_kinds import VECTORS
from duoscope.workflows.registry.resolve import load

_ROWS_AT_ONCE = 8192


@job_lock()
def embed(reference: str | Path, data: DataSettings, out: Path, *, force: bool = False) -> EmbedResult:
    """Write a row for each item: its `id`, and a column for each feature, which is null where it lacks the part.

    Args:
        force: Replace `out` even if it is not an earlier table of vectors.
    """
    model = load(reference)
    with output_file(out, VECTORS, [data.path, model.files.folder], force=force) as scratch:
        collection = load_collection(data, needs_labels=False)
        record_catalogue(model.family, collection)
        extraction = model.extraction(collection)
        extracted = fill_cache(extraction)
        features = [feature for feature in model.features() if extraction.present(feature).any()]
        _write_vectors(scratch, extraction, features)
    return {
        "model": model.name,
        "items": len(collection),
        "features": [feature.name for feature in features],
        "extracted": extracted,
        "file": str(out),
    }


def _write_vectors(path: Path, extraction: Extraction, features: Sequence[Feature]) -> None:
    # A feature's first vector shows its column's type, which a run of items without the part cannot.
    types = {"id": pa.string()}
    for feature in features:
        first = np.flatnonzero(extraction.present(feature))[:1]
        types[feature.name] = _cells(extraction, feature, first).type
    schema = pa.schema(types)

    collection = extraction.collection
    with parquet.ParquetWriter(path, schema) as writer:
        for start in range(0, len(collection), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(collection)))
            ids = collection.table["id"].take(rows)
            columns = [_column(extraction, feature, rows, types[feature.name]) for feature in features]
            writer.write_table(pa.table([ids, *columns], schema=schema))


def _column(extraction: Extraction, feature: Feature, rows: np.ndarray, cell_type: pa.DataType) -> pa.Array:
    """A cell for each of `rows`, which is null where the item lacks the feature's part."""
    present = extraction.present(feature)[rows]
    if not present.any():
        return pa.nulls(len(rows), cell_type)
    positions = pa.array(present.cumsum() - 1, mask=~present)
    return _cells(extraction, feature, rows[present]).take(positions)


def _cells(extraction: Extraction, feature: Feature, rows: np.ndarray) -> pa.Array:
    """Lists of numbers; or for keywords, maps from a stem to its weight, with "" for the words the model lacks."""
    vectors = extraction.encoded(feature, rows)
    if sparse.issparse(vectors):
        stems = pa.array([*feature.settings["terms"], ""]).take(vectors.indices)
        return pa.MapArray.from_arrays(vectors.indptr.astype(np.int32), stems, vectors.data)
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * vectors.shape[1]
    return pa.ListArray.from_arrays(offsets, vectors.ravel())
