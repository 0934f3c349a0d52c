"""Which content each id and group stood for in each job, so that it can be erased once the files are gone."""

from collections.abc import Iterator

import pyarrow as pa

from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.decode import content_digest
from duoscope.storage.job_storage import storage
from duoscope.storage.model_format import table_bytes


def text_digests(collection: Collection) -> list[str | None]:
    return [content_digest(text.encode()) if text else None for text in collection.texts]


def catalogue_of(collection: Collection) -> pa.Table:
    """`id`, `group`, and the digests of the `image` and the `text`."""
    columns = {name: collection.table[name] for name in ("id", "group")} | {"image": collection.table[DIGEST]}
    return pa.table(columns | {"text": pa.array(text_digests(collection), pa.string())})


def record_catalogue(model: str, collection: Collection) -> None:
    save_catalogue(f"{model}.{collection.fingerprint()}.arrow", catalogue_of(collection))


def save_catalogue(file: str, catalogue: pa.Table) -> None:
    if len(catalogue):
        storage("catalogues").write(file, table_bytes(catalogue))
    else:
        storage("catalogues").delete(file)


def catalogues() -> Iterator[tuple[str, str, pa.Table]]:
    """Each one's model name, file name and rows."""
    for file in (folder := storage("catalogues")).names(end=".arrow"):
        yield file.rsplit(".", 2)[0], file, pa.ipc.open_file(folder.read(file)).read_all()
