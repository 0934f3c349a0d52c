"""A collection from a table with one row an item."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from duoscope.data.collection import COLUMNS, ROW, Collection
from duoscope.data.sources.folders import patient_of, split_in
from duoscope.data.tables import parquet
from duoscope.data.tables.read import Cells, Table, read_table
from duoscope.errors import DuoscopeError
from duoscope.storage import files

HEADERS = {
    "id": ("item_id", "figure_id"),
    "image": ("file_name", "file", "path", "file_path", "image_path", "image_file", "image_name"),
    "title": ("article_title",),
    "caption": ("text", "description", "legend"),
    "label": ("class", "labels", "category", "class_name"),
    "group": ("group_id", "patient", "patient_id", "subject", "subject_id", "article", "article_id"),
    "split": ("set", "subset", "partition"),
}
SETTING = "data.columns"


def locate(image: str, table: str, row: int) -> str:
    """The locator of an image that a row of `table` names, perhaps with Windows separators."""
    try:
        return files.beside(table, image)
    except DuoscopeError as error:
        raise DuoscopeError(f"{table}, row {row}: {error}.") from None


def read_manifest(path: str, chosen: Mapping[str, str]) -> Collection:
    table = read_table(path, HEADERS, chosen, SETTING)
    columns = table.columns
    if files.suffix(path) == ".parquet":
        _settle_embedded(path, table)
    if columns.keys().isdisjoint({"image", "title", "caption"}):
        raise DuoscopeError(
            f"{path} has no image or caption column; its columns are {', '.join(columns) or 'none'}. "
            "Rename one, or name it with --set data.columns.image=NAME."
        )
    images = table.column("image")
    locators = [image and locate(image, path, row) for image, row in zip(images, table.rows, strict=True)]
    ids = [
        item or (image and image.replace("\\", "/")) or f"row-{row}"
        for item, image, row in zip(table.column("id"), images, table.rows, strict=True)
    ]
    groups = columns.get("group") or [locator and patient_of(locator) for locator in locators]
    rows = [str(row) for row in table.rows]
    collection = Collection.of({**columns, "group": groups, "id": ids, "image": locators, ROW: rows}, path)
    return replace(collection, guessed_groups="group" not in columns).noting(*table.notes)


def _settle_embedded(path: str, table: Table) -> None:
    """Make the column of image bytes the `image` column, and give its rows ids that do not depend on `path`."""
    columns = table.columns
    embedded = [name for name, cells in columns.items() if any(isinstance(cell, parquet.Embedded) for cell in cells)]
    if "image" not in columns and len(embedded) == 1:
        columns["image"] = columns.pop(embedded[0])
        embedded = ["image"]
    for name in embedded:
        if name in HEADERS and name != "image":
            raise DuoscopeError(f"{path}: its {name} column holds bytes. Save it as text.")
        if name != "image":
            del columns[name]
    if "image" in embedded:
        names = [getattr(cell, "name", cell) for cell in columns["image"]]
        unique = len(set(filter(None, names))) == len(names)
        fallback = names if unique else [f"{path.rpartition('/')[2]}#row={row}" for row in table.rows]
        columns["id"] = [item or other for item, other in zip(table.column("id"), fallback, strict=True)]


def read_shards(root: str, names: Sequence[str], chosen: Mapping[str, str]) -> Collection:
    """Parquet files that are one table together, with their split in their names, as Hugging Face's have."""
    sets = {"/".join(part for part in name.split("/")[:-1] if not split_in(part)) for name in names}
    if len(sets) > 1:
        raise DuoscopeError(f"{root} holds Parquet files in several folders: {', '.join(sorted(sets))}. Give one.")
    parts = []
    for name in names:
        shard, split = read_manifest(f"{root}/{name}", chosen), split_in(name)
        parts.append(shard.with_column("split", [given or split for given in shard["split"]]))
    joined = join(parts, root)
    if max(Counter(joined["id"]).values(), default=0) > 1:  # each split of a set often numbers its rows afresh
        prefixes = [re.sub(r"(?i)\.parquet$", "", name) for name in names]
        ids = [f"{prefix}/{item}" for prefix, part in zip(prefixes, parts, strict=True) for item in part["id"]]
        joined = joined.with_column("id", ids)
    return joined


def join(parts: Sequence[Collection], source: str) -> Collection:
    """The rows of all the parts, without their numbers, which no longer say where a row is."""
    names = dict.fromkeys([*COLUMNS, *(name for part in parts for name in part.table.column_names if name != ROW)])
    columns: dict[str, Cells] = {name: [] for name in names}
    for part in parts:
        for name, cells in columns.items():
            cells += part[name] if name in part.table.column_names else [None] * len(part)
    joined = Collection.of(columns, source).noting(*(note for part in parts for note in part.notes))
    return replace(joined, guessed_groups=all(part.guessed_groups for part in parts))
