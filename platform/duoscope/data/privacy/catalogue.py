"""The workspace's private record of each job's items: their real groups, their files, and their content's digests.

Models hold neither real groups nor paths. From a catalogue, `purge` knows what an id meant once the files are gone,
and `evaluate` and `promote` find a model's own data.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
from pyarrow import compute

from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.image_file import content_digest
from duoscope.data.privacy.pseudonyms import group_pseudonyms, is_pseudonym
from duoscope.data.privacy.screening import WITHHELD, identifying_columns, shareable
from duoscope.errors import DuoscopeError
from duoscope.storage.job_storage import storage
from duoscope.storage.model_format import DamagedFile, fingerprint, read_table, table_bytes

#: In place of a model's name, marks a catalogue that was taken from an older model's index when that was saved anew.
CONVERTED = "@converted"
#: The columns in which an older model's index carries its paths and real groups, in memory only.
_PATH, _REAL_GROUP = "_path", "_real_group"
_REQUIRED = ["id", "group", "image", "text"]


def text_digests(collection: Collection) -> list[str | None]:
    return [content_digest(text.encode()) if text else None for text in collection.texts]


def catalogue_of(collection: Collection) -> pa.Table:
    """Return each item's `id`, `group`, the digests of its `image` and its `text`, and its image's `path`."""
    collection = _with_own_sources(collection)
    paths = [None if path == WITHHELD else path for path in collection["image"]]
    columns = {
        "id": collection.table["id"],
        "group": collection.table["group"],
        "image": collection.table[DIGEST],
        "text": pa.array(text_digests(collection), pa.string()),
        "path": pa.array(paths, pa.string()),
    }
    return pa.table(columns)


def record_catalogue(model: str, collection: Collection) -> None:
    # With the paths, so that items that were read from a model never replace the catalogue that has them.
    name = fingerprint(collection.fingerprint(), collection["image"])
    save_catalogue(f"{model}.{name}.arrow", catalogue_of(collection))


def save_catalogue(file: str, catalogue: pa.Table) -> None:
    if len(catalogue):
        storage("catalogues").write(file, table_bytes(catalogue))
    else:
        storage("catalogues").delete(file)


def catalogue_files() -> list[tuple[str, str]]:
    """Return each catalogue's model name and file name."""
    return [(file.rsplit(".", 2)[0], file) for file in storage("catalogues").names(end=".arrow")]


def read_catalogue(file: str) -> pa.Table:
    folder = storage("catalogues")
    try:
        table = read_table(folder.read(file) or b"")
        table.select(_REQUIRED)
    except (DamagedFile, KeyError):
        raise DuoscopeError(
            f"{folder.location}/{file} is damaged. Restore it from a backup, or delete it: "
            "`purge` then needs --data to find the items that only it listed."
        ) from None
    if "path" in table.column_names:
        return table
    return table.append_column("path", pa.nulls(len(table), pa.string()))


def catalogues() -> Iterator[tuple[str, str, pa.Table]]:
    """Yield the model name, file name and rows of each catalogue that can be read."""
    for model, file in catalogue_files():
        try:
            table = read_catalogue(file)
        except DuoscopeError:
            continue
        yield model, file, table


def with_sources(items: Collection) -> Collection:
    """Return an index's items with their real groups and their images' paths, where this workspace knows them."""
    items = _with_own_sources(items)
    digests = items.table[DIGEST].drop_null()
    groups: set[str] = set()
    paths: dict[str, list[str]] = {}
    for _, _, table in catalogues():
        groups.update(table["group"].unique().drop_null().to_pylist())
        own = table.filter(compute.is_in(table["image"], digests.combine_chunks()))
        for digest, path in zip(own["image"].to_pylist(), own["path"].to_pylist(), strict=True):
            if path:
                paths.setdefault(digest, []).append(path)

    real = [group for group in groups if not is_pseudonym(group)]
    real_group = dict(zip(group_pseudonyms(real), real, strict=True))
    items = items.with_column("group", [real_group.get(group, group) for group in items["group"]])
    images = [
        _likeliest(paths[digest]) if image == WITHHELD and digest in paths else image
        for image, digest in zip(items["image"], items[DIGEST], strict=True)
    ]
    # An index holds an identifying column only if `data.keep` named it.
    items = items.with_column("image", images)
    held = identifying_columns(items)
    return replace(items, identifying=held, kept=held)


def _likeliest(paths: list[str]) -> str:
    """Of the places where one image has been read, prefer one where it still is."""
    if len(set(paths)) == 1:
        return paths[0]
    return max(paths, key=lambda path: os.path.exists(path.partition("#")[0]))  # noqa: PTH110 (Path's may raise)


def convert_items(items: Collection) -> Collection:
    """Return an older index's items as a model now holds them. Their sources stay in hidden columns until saved."""
    screened = shareable(replace(items, identifying=identifying_columns(items)))
    table = screened.table.append_column(_PATH, items.table["image"])
    return replace(screened, table=table.append_column(_REAL_GROUP, items.table["group"]))


def storable_table(items: Collection) -> pa.Table:
    """Return an index's items for saving. Those of an older index leave their sources in a catalogue."""
    if _PATH not in items.table.column_names:
        return items.table
    with suppress(DuoscopeError, OSError):  # a model can be exported from a read-only workspace
        record_catalogue(CONVERTED, items)
    return items.table.drop_columns([_PATH, _REAL_GROUP])


def _with_own_sources(items: Collection) -> Collection:
    if _PATH not in items.table.column_names:
        return items
    for column, hidden in (("image", _PATH), ("group", _REAL_GROUP)):
        cells = [source or cell for source, cell in zip(items[hidden], items[column], strict=True)]
        items = items.with_column(column, cells)
    return replace(items, table=items.table.drop_columns([_PATH, _REAL_GROUP]))
