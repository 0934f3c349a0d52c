"""The part of `purge` that finds the patient in the DataFrames that the Python API saved in the workspace."""

from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
from pyarrow import compute, parquet

from duoscope.config.jobs.base import DataSettings
from duoscope.data.images.decode import split_frame
from duoscope.data.load import read_rows
from duoscope.data.tables import in_memory
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import generated_entries


def saved_tables_with(ids: Collection[str], groups: Collection[str]) -> list[Path]:
    """Return the saved tables that may hold these items or groups.

    They go whole: a table's ids may be its rows' numbers, which removing a row would change.
    """
    names = {split_frame(item)[0] for item in ids}
    names |= {group.rpartition("/")[2] for group in groups}  # a table has them without their site
    return [table for table in generated_entries(in_memory.FOLDER) if _may_hold(table, names)]


def _may_hold(file: Path, names: set[str]) -> bool:
    try:
        text_columns = [field.name for field in parquet.read_schema(file) if pa.types.is_string(field.type)]
        wanted = pa.array(list(names), pa.string())
        for column in parquet.read_table(file, columns=text_columns).columns:
            if compute.any(compute.is_in(column, wanted)).as_py():
                return True
        return not names.isdisjoint(read_rows(DataSettings.parse({"path": file}))["id"])
    except (DuoscopeError, pa.ArrowException):  # it is half-written, or only its own job's settings can read it
        return True
