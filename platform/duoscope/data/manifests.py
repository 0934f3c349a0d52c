"""A collection from a CSV or Parquet file with one row an item."""

from collections.abc import Mapping
from pathlib import Path

from duoscope.data.collection import ROW, Collection
from duoscope.data.folders import patient_of
from duoscope.data.tables import read_table
from duoscope.errors import DuoscopeError

HEADERS = {
    "id": ("item_id", "figure_id"),
    "image": ("file_name", "file", "path", "file_path", "image_path", "image_file", "image_name"),
    "title": ("article_title",),
    "caption": ("text", "description", "legend"),
    "label": ("class", "labels", "category", "class_name"),
    "group": ("group_id", "patient", "patient_id", "subject", "subject_id", "article", "article_id"),
    "split": ("set", "subset", "partition"),
}


def locate(image: str, table: Path) -> str:
    """The absolute path of an image that `table` names, perhaps with Windows separators."""
    return str(table.absolute().parent / image.replace("\\", "/"))


def read_manifest(path: Path, chosen: Mapping[str, str]) -> Collection:
    table = read_table(path, HEADERS, chosen)
    columns = table.columns
    if columns.keys().isdisjoint({"image", "title", "caption"}):
        raise DuoscopeError(
            f"{path} has no image or caption column; its columns are {', '.join(columns)}. "
            "Rename one, or name it with --set data.columns.image=NAME."
        )
    rows = [str(row) for row in table.rows]
    images = [image and image.replace("\\", "/") for image in columns.get("image", [None] * len(rows))]
    given = columns.get("id", [None] * len(rows))
    ids = [item or image or f"row-{row}" for item, image, row in zip(given, images, rows, strict=True)]
    paths = [image and locate(image, path) for image in images]
    groups = columns.get("group") or [image and patient_of(Path(image)) for image in paths]
    return Collection.of({**columns, "group": groups, "id": ids, "image": paths, ROW: rows}, str(path))
