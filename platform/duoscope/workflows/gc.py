"""`gc`: freeing what no registered version uses."""

from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa

from duoscope.data.cache import VectorCache
from duoscope.data.catalogue import catalogue_of, catalogues, save_catalogue
from duoscope.data.storage import MIRROR, Folder, storage
from duoscope.features.extraction import cache_folder
from duoscope.models.loading import open_model
from duoscope.models.pipeline import Pipeline
from duoscope.tracking import registry
from duoscope.tracking.store import is_embedded
from duoscope.workspace import alone, workspace


def gc(*, checkpoints: bool = False, dry_run: bool = False) -> dict[str, Any]:
    """Returns the bytes freed, by kind.

    Args:
        checkpoints: Also drop the progress of stopped jobs, which could otherwise go on from it.
    """
    freed: Counter[str] = Counter(cache=0, models=0, scratch=0, checkpoints=0)

    def remove(kind: str, folder: Folder) -> None:
        freed[kind] += _own_bytes(folder)
        if not dry_run:
            folder.remove()

    with alone():
        versions = registry.versions()
        keys, digests = _in_use(versions)
        caches = storage("cache", "features")
        for key in caches.names():
            if key in keys:
                freed["cache"] += VectorCache(caches / key).erase(lambda one: one not in digests, dry_run=dry_run)[1]
            else:
                remove("cache", caches / key)
        for _, file, table in () if dry_run else catalogues():
            rows = zip(table["image"].to_pylist(), table["text"].to_pylist(), strict=True)
            save_catalogue(file, table.filter(pa.array([not digests.isdisjoint(row) for row in rows], pa.bool_())))

        used = {version.folder() for version in versions}
        # Only the embedded store is known to have its models here, and no others.
        stored = workspace("artifacts").glob("*/*/artifacts/model") if is_embedded() else ()
        for path in [*stored, *workspace("cache", "models").iterdir()]:
            if not any(folder.is_relative_to(path) for folder in used):
                remove("models", Folder(str(path)))
        for path in (workspace("scratch"), workspace(MIRROR)):
            remove("scratch", Folder(str(path)))
        if checkpoints:
            remove("checkpoints", storage("checkpoints"))
    return {"freed": dict(freed), "bytes": freed.total(), "dry_run": dry_run}


def _in_use(versions: list[registry.Version]) -> tuple[set[str], set[str]]:
    """The names of the caches, and the digests in them, that would spare some version's next build its work."""
    keys: set[str] = set()
    digests: set[str] = set()
    for version in versions:
        model = open_model(version.folder())
        for feature in model.cached_features():
            own = filter(None, [feature.extraction_key(), feature.encoding_key()])
            keys |= {cache_folder(key, model.preprocessing).name for key in own}
        digests |= model.splits.splits.keys()
        if isinstance(model, Pipeline):
            catalogue = catalogue_of(model.index.items)
            digests |= {*catalogue["image"].drop_null().to_pylist(), *catalogue["text"].drop_null().to_pylist()}
    return keys, digests


def _own_bytes(folder: Folder) -> int:
    """A file that another version shares frees nothing."""
    sizes = {name: size for name, size in folder.sizes(below=True).items() if size}
    return sum(size for name, size in sizes.items() if folder.is_remote or _links(folder, name) == 1)


def _links(folder: Folder, name: str) -> int:
    return Path(folder.location, name).stat().st_nlink
