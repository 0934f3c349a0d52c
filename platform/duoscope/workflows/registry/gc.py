"""`gc`: freeing what no model uses."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from duoscope.data.privacy.catalogue import catalogue_of
from duoscope.errors import DuoscopeError
from duoscope.features.extraction import cache_folder
from duoscope.host.workspace import remove
from duoscope.models.base import Model
from duoscope.networks.inference.onnx_runtime import graphs_folder
from duoscope.results.registry import GcResult
from duoscope.storage.job_storage import Folder, storage
from duoscope.storage.vector_cache import VectorCache
from duoscope.tracking.database import StoreError
from duoscope.workflows.registry.export import clear_killed_exports
from duoscope.workflows.registry.maintenance import StoredModel, exclusive_access, scratch, stored_models, stray_models


def gc(*, checkpoints: bool = False, dry_run: bool = False, force: bool = False) -> GcResult:
    """Free the cached features, downloads and leftovers that no model uses.

    Args:
        checkpoints: Also drop the progress of stopped jobs, which could otherwise go on from it.
        force: Go on even if other machines may be running jobs.
    """
    with exclusive_access(force=force):
        models = stored_models()
        used = CacheUse.of(models)
        unused_graphs = [path for path in graphs_folder().glob("*") if path.name not in used.keys]
        # Thinning a cache writes files, so on a full disk it has to come last.
        freed = {
            "models": _free_paths(stray_models(models), dry_run),
            "scratch": _free_paths(scratch(), dry_run),
            "checkpoints": _free_folder(storage("checkpoints"), dry_run) if checkpoints else 0,
            "cache": _free_paths(unused_graphs, dry_run) + _free_features(used, dry_run),
        }
        if not dry_run:
            clear_killed_exports()
    kept = [model.name for model in models if model.version is None]
    return GcResult(freed=freed, bytes=sum(freed.values()), dry_run=dry_run, kept=kept, damaged=used.damaged)


@dataclass
class CacheUse:
    """What in the cache would spare some model's next build its work."""

    #: The names of feature caches and of compiled encoders.
    keys: set[str] = field(default_factory=set)
    #: The digests of images and texts.
    digests: set[str] = field(default_factory=set)
    #: What is wrong with each model that could not be read.
    damaged: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, models: Sequence[StoredModel]) -> "CacheUse":
        """A damaged model holds nobody else up, and keeps as much as it can still name."""
        used = cls()
        for stored in models:
            with used._noting_damage(stored):
                model = stored.open()
                for add in (used._add_features, used._add_splits, used._add_items):
                    with used._noting_damage(stored):
                        add(model)
        return used

    @contextmanager
    def _noting_damage(self, stored: StoredModel) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except DuoscopeError as error:
            self.damaged[stored.name] = str(error)

    def _add_features(self, model: Model) -> None:
        for feature in model.cached_features():
            self.keys.add(feature.extraction_key())  # names its compiled encoder
            for key in filter(None, [feature.extraction_key(), feature.encoding_key()]):
                self.keys.add(cache_folder(key, model.preprocessing).name)

    def _add_splits(self, model: Model) -> None:
        self.digests.update(model.splits.splits)

    def _add_items(self, model: Model) -> None:
        if model.indexed_items is not None:
            catalogue = catalogue_of(model.indexed_items)
            for part in ("image", "text"):
                self.digests.update(catalogue[part].drop_null().to_pylist())


def _free_features(used: CacheUse, dry_run: bool) -> int:
    """Remove the caches that no model uses, and from the others the inputs that no model has."""
    caches = storage("cache", "features")
    keys = caches.names()
    freed = sum(_free_folder(caches / key, dry_run) for key in keys if key not in used.keys)
    for key in used.keys.intersection(keys):
        _, size = VectorCache(caches / key).erase(lambda digest: digest not in used.digests, dry_run=dry_run)
        freed += size
    return freed


def _free_folder(folder: Folder, dry_run: bool) -> int:
    freed = sum(size or 0 for size in folder.sizes(below=True).values())
    if not dry_run:
        folder.remove()
    return freed


def _free_paths(paths: Iterable[Path], dry_run: bool) -> int:
    freed = 0
    for path in paths:
        statuses = [file.stat() for file in (path, *path.rglob("*")) if file.is_file()]
        freed += sum(status.st_size for status in statuses if status.st_nlink == 1)  # a shared file frees nothing
        if not dry_run:
            remove(path)
    return freed
