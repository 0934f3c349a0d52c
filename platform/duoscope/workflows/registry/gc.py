"""`gc`: freeing what no registered version uses."""

from collections import Counter
from pathlib import Path
from typing import Any

from duoscope.data.privacy.catalogue import catalogue_of
from duoscope.features.extraction import cache_folder
from duoscope.host.workspace import remove
from duoscope.models.loading import open_model
from duoscope.models.pipeline import Pipeline
from duoscope.networks.inference.onnx_runtime import graphs_folder
from duoscope.storage.job_storage import Folder, storage
from duoscope.storage.vector_cache import VectorCache
from duoscope.tracking import registry
from duoscope.workflows.registry.maintenance import exclusive_access, scratch, stray_models


def gc(*, checkpoints: bool = False, dry_run: bool = False, force: bool = False) -> dict[str, Any]:
    """Returns the bytes freed, by kind.

    Args:
        checkpoints: Also drop the progress of stopped jobs, which could otherwise go on from it.
    """
    freed: Counter[str] = Counter(cache=0, models=0, scratch=0, checkpoints=0)

    def free(kind: str, folder: Folder) -> None:
        freed[kind] += sum(size or 0 for size in folder.sizes(below=True).values())
        if not dry_run:
            folder.remove()

    with exclusive_access(force=force):
        versions = registry.versions()
        keys, digests = _in_use(versions)
        caches = storage("cache", "features")
        for key in caches.names():
            if key in keys:
                freed["cache"] += VectorCache(caches / key).erase(lambda one: one not in digests, dry_run=dry_run)[1]
            else:
                free("cache", caches / key)
        graphs = [path for path in graphs_folder().glob("*") if path.name not in keys]
        for kind, paths in (("cache", graphs), ("models", stray_models(versions)), ("scratch", scratch())):
            for path in paths:
                freed[kind] += _own_bytes(path)
                if not dry_run:
                    remove(path)
        if checkpoints:
            free("checkpoints", storage("checkpoints"))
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
            keys.add(feature.extraction_key())  # names its graph
        digests |= model.splits.splits.keys()
        if isinstance(model, Pipeline):
            catalogue = catalogue_of(model.index.items)
            digests |= {*catalogue["image"].drop_null().to_pylist(), *catalogue["text"].drop_null().to_pylist()}
    return keys, digests


def _own_bytes(path: Path) -> int:
    """A file that a version shares frees nothing."""
    statuses = (file.stat() for file in (path, *path.rglob("*")) if file.is_file())
    return sum(status.st_size for status in statuses if status.st_nlink == 1)
