"""A DataFrame or an Arrow table as a collection. It is saved as a Parquet manifest, which any process can then read."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from duoscope.data.images.formats.arrays import to_content
from duoscope.data.images.image_file import content_digest
from duoscope.data.tables.json_records import as_text
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import atomically, workspace
from duoscope.storage import files

#: The workspace's folder of saved tables. `evaluate` and `promote` read a model's own rows from there.
FOLDER = "tables"


def is_table(value: object) -> bool:
    """Whether `value` is a pandas or Polars DataFrame, or an Arrow table. None of those libraries is imported."""
    kind = type(value)
    return isinstance(value, pa.Table | pa.RecordBatch) or (hasattr(kind, "columns") and hasattr(kind, "to_dict"))


def table_settings(table: object, folder: Path | None = None) -> dict[str, Path]:
    """Save the table, and return the `data` settings that read it. Its images' paths start from the working folder.

    Args:
        folder: Where to save it, if not in the workspace. The name depends on the content alone.
    """
    from pyarrow import parquet

    content = io.BytesIO()
    parquet.write_table(_as_arrow(table), content, row_group_size=256)
    path = (folder or workspace(FOLDER)) / f"table-{content_digest(content.getbuffer().tobytes())[:16]}.parquet"
    with atomically(path) as scratch:
        scratch.touch(mode=0o600)  # it may name patients
        scratch.write_bytes(content.getbuffer())
    return {"path": path, "images": Path.cwd()}


def _as_arrow(table: Any) -> pa.Table:
    if isinstance(table, pa.Table | pa.RecordBatch):
        return pa.table(table)
    names = [str(name) for name in table.columns]
    if len(set(names)) < len(names):
        raise DuoscopeError("The table has two columns of one name. Rename one.")
    columns = {str(name): _as_column(str(name), table[name].to_list()) for name in table.columns}
    index = getattr(table, "index", None)
    if getattr(index, "name", None) and str(table.index.name) not in columns:  # as after `set_index("id")`
        columns = {str(table.index.name): _as_column("index", table.index.to_list()), **columns}
    return pa.table(columns)


def _as_column(name: str, values: Iterable[object]) -> pa.Array:
    """Pictures become the bytes of image files, and everything else text."""
    cells = [_as_cell(value) for value in values]
    if not any(isinstance(cell, bytes) for cell in cells):
        try:
            return pa.array(cells, pa.string())
        except UnicodeEncodeError as error:
            raise DuoscopeError(f"The table's column '{name}': {error.object!a} is not UTF-8. Retype it.") from None
    images = [{"bytes": cell} if isinstance(cell, bytes) else {"path": cell and files.absolute(cell)} for cell in cells]
    return pa.array(images, pa.struct({"bytes": pa.large_binary(), "path": pa.string()}))


def _as_cell(value: object) -> str | bytes | None:
    if isinstance(value, bytes):
        return value
    if isinstance(value, np.ndarray):
        return to_content(value) if value.ndim > 1 else as_text(value.tolist())
    if isinstance(value, Image.Image):
        content = io.BytesIO()
        value.save(content, "PNG" if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "TIFF")
        return content.getvalue()
    if isinstance(value, dict) and isinstance(value.get("bytes"), bytes):  # Hugging Face's way to hold an image
        return value["bytes"]
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values, which cannot be compared
        return None
    return as_text(value) or None
