"""`index`: a pipeline's classifiers over another collection, or over its own with items added or removed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from duoscope.cluster.executors.extract import fill_cache
from duoscope.config.jobs.index import IndexJob
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.decode import split_frame
from duoscope.data.load import load_collection
from duoscope.data.privacy.erasures import erased_rows
from duoscope.data.privacy.screening import differs_from_indexed, left_out_columns, privacy_summary, screen_addition
from duoscope.errors import DuoscopeError
from duoscope.features.extraction import Extraction
from duoscope.features.thumbnail import THUMBNAILS
from duoscope.host.progress import notice, step
from duoscope.models.pipeline import Pipeline
from duoscope.results.registry import IndexResult
from duoscope.search.index.index import Index, UnknownItem
from duoscope.tracking import registry
from duoscope.tracking.versions import Version
from duoscope.workflows.build.make_index import make_index
from duoscope.workflows.recording import start_run
from duoscope.workflows.registry.losses import ANCESTORS, PARENT, ancestors_of_child
from duoscope.workflows.registry.register import register_model
from duoscope.workflows.registry.resolve import is_folder, load_pipeline


@dataclass(frozen=True)
class IndexChange:
    #: (n,) True for each of the old index's items that stays.
    keep: np.ndarray
    added: Collection | None


def index(job: IndexJob) -> IndexResult:
    """Register the pipeline anew, with the index that the job asks for."""
    source = None if is_folder(job.model) else registry.resolve(job.model)
    name = _new_name(job, source)
    latest = registry.latest(name)
    _refuse_undoing_a_change(job, source, latest)
    pipeline = load_pipeline(str(source or job.model))
    given = _read_data(job, name, pipeline)
    purged = _purged_items(job, name, pipeline)
    change = _plan(job, pipeline, given, purged)

    # The removed ids are only counted: a run's settings can never be erased.
    settings = job.model_dump(mode="json") | {"name": name, "classifier": pipeline.name, "remove": len(job.remove)}
    run = start_run(name, "index", settings, change.added or pipeline.index.items.where(change.keep))
    with run.active():
        added, extracted = _index_of(pipeline, change.added) if change.added else (None, 0)
        with step("Indexing"):
            changed = pipeline.with_index(_joined(pipeline.index, change.keep, added))
            save = partial(changed.save, earlier=pipeline.files)
            check = partial(_refuse_a_rival, latest) if job.changes_own_index else None
            registered = register_model(run, name, save, _tags(job, name, pipeline, source), check)
    privacy = privacy_summary(given)
    privacy["erased_rows"] += int(purged.sum())
    return IndexResult(
        **registered,
        **privacy,
        items=len(changed.index),
        added=len(change.added or ()),
        removed=int((~change.keep & ~purged).sum()),
        extracted=extracted,
    )


def _read_data(job: IndexJob, name: str, pipeline: Pipeline) -> Collection | None:
    if job.data is None:
        return None
    models = [name, pipeline.family] if job.append else [name]
    loaded = load_collection(pipeline.task.reading(job.data), for_models=models)
    if not job.append:
        return loaded
    given = screen_addition(loaded, pipeline.index.items)
    if left_out_columns(given) != left_out_columns(loaded):
        notice(f"To match the index, the columns left out are: {', '.join(left_out_columns(given)) or 'none'}.")
    return given


def _purged_items(job: IndexJob, name: str, pipeline: Pipeline) -> np.ndarray:
    """(n,) True for the purged items that the new version would take over from an export, which no purge reaches."""
    if not (job.changes_own_index and is_folder(job.model)):
        return np.zeros(len(pipeline.index), bool)
    purged = erased_rows(pipeline.index.items, [name])
    if purged.any():
        notice(f"Items of {pipeline.name} left out because they were purged: {purged.sum():,}.")
    return purged


def _new_name(job: IndexJob, source: Version | None) -> str:
    if job.name:
        return job.name
    if source is None:
        raise DuoscopeError("Give --name, for the new version of an exported model.")
    return source.name


def _tags(job: IndexJob, name: str, pipeline: Pipeline, source: Version | None) -> dict[str, str]:
    tags = {"kind": "pipeline", PARENT: pipeline.name}
    if job.changes_own_index and source and source.name == name:
        tags[ANCESTORS] = " ".join(map(str, ancestors_of_child(source)))
    return tags


def _refuse_undoing_a_change(job: IndexJob, source: Version | None, latest: Version | None) -> None:
    """While a change awaits promotion, the next has to name its version by number."""
    if source is None or latest is None or not job.changes_own_index or ":" in job.model:
        return
    if latest.name == source.name and latest.number > source.number and PARENT in latest.tags:
        raise DuoscopeError(
            f"{job.model} means {source}, and {latest} has changed its index since. Name the version to change: "
            f"{latest} keeps that change, and {source} does not."
        )


def _refuse_a_rival(latest_at_start: Version | None, earlier: list[Version]) -> None:
    """Of two changes that ran at once, neither has the other's items. The one to finish second gives way."""
    seen = latest_at_start.number if latest_at_start else 0
    rivals = [version for version in earlier if version.number > seen and PARENT in version.tags]
    if rivals:
        raise DuoscopeError(
            f"Another job changed this index meanwhile, as {rivals[-1]}. Nothing was registered. To keep both changes, "
            f"run this one again on {rivals[-1]}: its features are cached."
        )


def _plan(job: IndexJob, pipeline: Pipeline, given: Collection | None, purged: np.ndarray) -> IndexChange:
    """Which items stay and which are added. A job that would leave nothing, or change nothing, is refused."""
    items = pipeline.index.items
    keep = ~_rows_named(items, job.remove) & ~purged
    if not job.changes_own_index:
        change = IndexChange(keep=np.zeros(len(items), bool), added=given)
    elif given is None:
        change = IndexChange(keep=keep, added=None)
    else:
        change = _appending(items, keep, given, replace=job.replace)
    if not change.added and not change.keep.any():
        raise DuoscopeError("That would leave the index empty.")
    if not change.added and change.keep.all():
        raise DuoscopeError(f"{pipeline.name} has every one of those items already.")
    return change


def _rows_named(items: Collection, ids: Sequence[str]) -> np.ndarray:
    """(n,) True for the items with those ids. A volume's id stands for all its frames."""
    if not ids:
        return np.zeros(len(items), bool)
    wanted = set(ids)
    names = [(item, split_frame(item)[0]) for item in items["id"]]
    unknown = wanted.difference(*names)
    if unknown:
        raise UnknownItem(f"The index has no item '{min(unknown)}'.")
    return np.array([not wanted.isdisjoint(pair) for pair in names], bool)


def _appending(items: Collection, keep: np.ndarray, given: Collection, *, replace: bool) -> IndexChange:
    """Add `given` to the `items` to `keep`, without those that are indexed just so already."""
    row_of = {item: row for row, item in enumerate(items["id"]) if keep[row]}
    # For each given item, the row that has its id, or -1.
    rows = np.array([row_of.get(item, -1) for item in given["id"]], int)
    is_taken = rows >= 0
    replaces = np.zeros(len(given), bool)
    replaces[is_taken] = differs_from_indexed(given.where(is_taken), items.take(rows[is_taken]))
    if replaces.any() and not replace:
        raise DuoscopeError(
            f"The index has another item with the id '{given['id'][replaces.argmax()]}'. Give the new one an id of "
            "its own, or let it take the old one's place with --replace."
        )
    keep = keep.copy()
    keep[rows[replaces]] = False
    return IndexChange(keep=keep, added=given.where(~is_taken | replaces))


def _index_of(pipeline: Pipeline, collection: Collection) -> tuple[Index, int]:
    """The index of `collection` alone, and how many inputs had to be extracted for it."""
    extraction = Extraction(collection, [*pipeline.features(), THUMBNAILS], pipeline.preprocessing)
    extracted = fill_cache(extraction)
    vectors = pipeline.classifier.encode_extraction(extraction)
    known = _already_predicted(pipeline.index, collection)
    return make_index(pipeline.classifier, extraction, vectors, known), extracted


def _already_predicted(old: Index, collection: Collection) -> dict[int, np.ndarray]:
    """Items that `old` holds keep their probabilities, which for training rows are out of fold."""

    def contents(items: Collection) -> list[tuple[str | None, str]]:
        return list(zip(items[DIGEST], items.texts, strict=True))

    old_row = {content: row for row, content in enumerate(contents(old.items))}
    probabilities = old.probabilities
    return {
        row: probabilities[old_row[content]] for row, content in enumerate(contents(collection)) if content in old_row
    }


def _joined(old: Index, keep: np.ndarray, added: Index | None) -> Index:
    """Where no old item stays, neither do the names of the old items' columns."""
    if added is not None and not keep.any():
        return added
    return old.changed(keep, added)
