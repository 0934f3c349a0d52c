"""`purge` and `readmit`: erasing items or patients from every version, cache and report, and letting one back in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from duoscope.config.jobs.base import DataSettings
from duoscope.data.load import load_collection
from duoscope.data.privacy.catalogue import CONVERTED, catalogue_files, catalogue_of, read_catalogue, save_catalogue
from duoscope.data.privacy.erasures import EveryRowErased, Kind, erasures_named, forget_erasures
from duoscope.data.privacy.pseudonyms import group_aliases, key_mark, keys_among, patient_key
from duoscope.data.privacy.redaction import Redaction
from duoscope.data.privacy.selection import KnownItems, Selection, items_of
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import job_lock, remove
from duoscope.results.privacy import PurgeResult, ReadmitResult
from duoscope.storage.job_storage import storage
from duoscope.storage.model_format import fingerprint
from duoscope.storage.vector_cache import VectorCache
from duoscope.tracking.store import StoreError
from duoscope.workflows.registry.export import clear_killed_exports
from duoscope.workflows.registry.maintenance import (
    StoredModel,
    exclusive_access,
    finish_rewrites,
    scratch,
    stored_models,
    stray_models,
)
from duoscope.workflows.registry.purge_runs import clean_runs
from duoscope.workflows.registry.purge_tables import saved_tables_with

#: In a catalogue's file name, marks the rows of a purge that has not ended.
_UNFINISHED = "erasing"


def purge(
    items: Sequence[str],
    groups: Sequence[str],
    models: Sequence[str] = (),
    data: DataSettings | None = None,
    approve: Callable[[PurgeResult], bool] = lambda plan: True,
    *,
    copies: bool = False,
    force: bool = False,
) -> PurgeResult:
    """Erase items and groups everywhere. If it is killed or partly fails, running it again finishes it.

    What cannot be cleaned stops nothing else. It is listed under `failed`, and `erased` is then False.

    Args:
        models: Look the ids up in these models' collections only. What is found is still erased everywhere.
        data: One more collection to look them up in.
        approve: Is shown the plan. Nothing changes unless it accepts.
        copies: Also erase the identical copies that others hold.
    """
    if not items and not groups:
        raise DuoscopeError("Name what to erase, with --item ID or --group PATIENT.")
    with exclusive_access(force=force):
        finish_rewrites()
        holdings = _Holdings.read(data)
        selection = holdings.look_up(items, groups, models, copies=copies)
        plan, families = _plan(holdings, selection)
        if not approve(plan):
            return plan

        selection.remember()
        _note_unfinished(holdings, selection)
        cache_entries = _erase_cached(holdings, selection)
        runs = clean_runs(Redaction(selection.own_digests(), selection.ids(), selection.groups()), families)
        holdings.failed.update(runs.failed)
        _remove_leftovers(holdings, selection, families, changed=plan["versions"])
        _rewrite_models(holdings, selection, changed=plan["versions"])
        _erase_from_catalogues(holdings, selection)
    return {
        **plan,
        "failed": holdings.failed,
        "erased": not holdings.failed,
        "cache_entries": cache_entries,
        "reports": runs.reports,
        "metrics": runs.metrics,
    }


@job_lock()
def readmit(items: Sequence[str], groups: Sequence[str]) -> ReadmitResult:
    """Let later jobs read purged items or groups again. Nothing that was erased comes back by itself."""
    if not items and not groups:
        raise DuoscopeError("Name what to readmit, with --item ID or --group PATIENT.")
    files = []
    for item in items:
        files += _erasures_of("item", item, {item})
    for group in groups:
        files += _erasures_of("group", group, group_aliases(group))
    forget_erasures(files)
    return {"readmitted": [*items, *groups]}


def _erasures_of(kind: Kind, name: str, aliases: set[str]) -> list[str]:
    files = erasures_named(kind, aliases)
    if not files:
        raise DuoscopeError(f"No purge of the {kind} '{name}' is remembered. Name it as it was named to `purge`.")
    return files


@dataclass
class _Holdings:
    """Everything in the workspace that lists items, and what of it could not be read or changed."""

    models: list[StoredModel]
    known: KnownItems = field(default_factory=KnownItems)
    #: The catalogue of each index, by the name of its version.
    indexes: dict[str, pa.Table] = field(default_factory=dict)
    #: By the name of a job's data, the names of the models that were fitted on it.
    made_from: dict[str, set[str]] = field(default_factory=dict)
    #: What the collection given as `--data` goes by.
    given: str | None = None
    failed: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, data: DataSettings | None) -> "_Holdings":
        holdings = cls(stored_models())
        for model, file in catalogue_files():
            with holdings.attempting(file):
                holdings.add(model, read_catalogue(file))
        for stored in holdings.models:
            with holdings.attempting(stored.name):
                holdings.add_model(stored)
        if data:
            holdings.given = Path(data.path).name
            with suppress(EveryRowErased):  # by this very purge, before it was killed
                holdings.add(holdings.given, catalogue_of(load_collection(data, needs_labels=False)))
        return holdings

    def add(self, model: str, catalogue: pa.Table) -> None:
        self.known.note_groups(catalogue)
        if model != CONVERTED:  # it repeats an index, under no model's name
            self.known.add(model, catalogue)

    def add_model(self, stored: StoredModel) -> None:
        model = stored.open()
        if model.job["name"] == stored.family:  # an index under another name has its classifier's job
            self.made_from.setdefault(Path(model.job["data"]["path"]).name, set()).add(stored.family)
        held = self.known.held[stored.family]
        if model.indexed_items is not None:
            catalogue = catalogue_of(model.indexed_items)
            self.indexes[stored.name] = catalogue
            self.add(stored.family, catalogue)
            held.update(item.content for item in items_of(catalogue) if item.content)
        else:
            held.update(model.splits.splits)

    @contextmanager
    def attempting(self, what: str) -> Iterator[None]:
        """Note a failure of the block, and go on."""
        try:
            yield
        except StoreError:
            raise
        except (DuoscopeError, OSError) as error:
            self.failed.setdefault(what, str(error))

    def look_up(self, items: Sequence[str], groups: Sequence[str], models: Sequence[str], *, copies: bool) -> Selection:
        if models and self.given:
            models = [*models, self.given]
        try:
            return Selection.look_up(items, groups, self.known, models, copies=copies)
        except DuoscopeError as error:
            unread = [f"{what} could not be read: {reason}" for what, reason in self.failed.items()]
            hidden = [f"{name} has groups under another patient key." for name in _under_another_key(self) if groups]
            raise DuoscopeError("\n".join([str(error), *unread, *hidden])) from None


def _plan(holdings: _Holdings, selection: Selection) -> tuple[PurgeResult, set[str]]:
    """Return what a purge would do, and the names of the models that have met the items."""
    losses = {name: int(selection.rows(catalogue).sum()) for name, catalogue in holdings.indexes.items()}
    contents = selection.contents()
    holders = selection.models()
    families = set(holders)
    by_group = any(request.kind == "group" for request in selection.requests)
    fitted = []
    for stored in holdings.models:
        with holdings.attempting(stored.name):
            model = stored.open()
            # A model that never read the items may still have somebody else's "No acute findings."
            telling = contents if stored.family in holders else contents - holdings.known.common
            splits = set(model.splits.exposures([content] for content in telling)) - {None}
            if splits:
                families.add(stored.family)
            if not splits.isdisjoint(model.fitted_splits):
                fitted.append(stored.name)
    plan: PurgeResult = {
        "items": sorted(selection.ids()),
        "copies": selection.copies(),
        "versions": {name: count for name, count in losses.items() if count},
        "fitted": fitted,
        "other_key": _under_another_key(holdings) if by_group else [],
        "failed": dict(holdings.failed),
        "erased": False,
    }
    return plan, families


def _under_another_key(holdings: _Holdings) -> list[str]:
    """Return the versions that hold groups which this workspace's key did not hash."""
    own = {key_mark(patient_key())}
    return [name for name, index in holdings.indexes.items() if keys_among(index["group"].unique().to_pylist()) - own]


def _note_unfinished(holdings: _Holdings, selection: Selection) -> None:
    """Catalogue the erased rows by themselves, so that a second run still knows what the ids meant."""
    for model, catalogue in holdings.known.listings:
        rows = catalogue.filter(pa.array(selection.rows(catalogue)))
        if len(rows):
            save_catalogue(f"{model}.{_UNFINISHED}-{fingerprint(rows.to_pydict())}.arrow", rows)


def _erase_cached(holdings: _Holdings, selection: Selection) -> int:
    """Erase the cached vectors and thumbnails that no remaining item needs. Returns how many."""
    digests = selection.own_digests()
    caches = storage("cache", "features")
    count = 0
    for name in caches.names():
        with holdings.attempting(f"the cache {name}"):
            entries, _ = VectorCache(caches / name).erase(digests.__contains__)
            count += entries
    return count


def _remove_leftovers(holdings: _Holdings, selection: Selection, families: set[str], changed: dict[str, int]) -> None:
    """Remove what else may hold the items: downloads, deleted versions, half-written files and saved DataFrames."""
    unchanged = [stored for stored in holdings.models if stored.name not in changed]
    # An id such as 1 is in many tables. One that only other models were made from has other people.
    of_others = {name for name, made in holdings.made_from.items() if made.isdisjoint(families)}
    tables = [table for table in saved_tables_with(selection.ids(), selection.groups()) if table.name not in of_others]
    for path in [*stray_models(unchanged), *scratch(), *tables]:
        with holdings.attempting(str(path)):
            remove(path)
    with holdings.attempting("a killed export"):
        clear_killed_exports()


def _rewrite_models(holdings: _Holdings, selection: Selection, changed: dict[str, int]) -> None:
    for stored in holdings.models:
        if stored.name in changed:
            with holdings.attempting(stored.name):
                _rewrite(stored, selection)


def _rewrite(stored: StoredModel, selection: Selection) -> None:
    # It is opened afresh, since it may share its files with a version that has just been rewritten.
    model = stored.open()
    erased = selection.rows(catalogue_of(model.require_index().items))
    smaller = model.keeping_items(~erased)
    stored.rewrite(lambda folder: smaller.save(folder, model.files))


def _erase_from_catalogues(holdings: _Holdings, selection: Selection) -> None:
    """The notes of this purge go last, and only if nothing is left for a second run to do."""
    files = [file for _, file in catalogue_files()]
    notes = [file for file in files if file.rsplit(".", 2)[1].startswith(_UNFINISHED)]
    for file in files:
        if file not in notes:
            _erase_from_catalogue(holdings, selection, file)
    if not holdings.failed:
        for file in notes:
            _erase_from_catalogue(holdings, selection, file)


def _erase_from_catalogue(holdings: _Holdings, selection: Selection, file: str) -> None:
    with holdings.attempting(file):
        catalogue = read_catalogue(file)
        erased = selection.rows(catalogue)
        if erased.any():
            save_catalogue(file, catalogue.filter(pa.array(~erased)))
