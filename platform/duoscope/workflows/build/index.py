"""`index`: a pipeline's classifiers over another collection, or over its own with items added or removed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from duoscope.cluster.executors.extract import fill_cache
from duoscope.config.jobs.index import IndexJob
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.decode import split_frame
from duoscope.data.load import load_collection
from duoscope.data.vectors import Vectors
from duoscope.errors import DuoscopeError
from duoscope.features.extraction import Extraction
from duoscope.features.thumbnail import THUMBNAILS
from duoscope.host.progress import step
from duoscope.models.pipeline import Pipeline
from duoscope.search.index.index import Index, UnknownItem
from duoscope.search.index.storage import index_column
from duoscope.tracking import registry
from duoscope.workflows.recording import start_run
from duoscope.workflows.registry.register import register_model
from duoscope.workflows.registry.resolve import is_folder, load_pipeline


def index(job: IndexJob) -> dict[str, Any]:
    pipeline = load_pipeline(job.model)
    name = job.name or _own_name(pipeline, job.model)
    old, given = pipeline.index, load_collection(job.data) if job.data else None
    keep = np.zeros(len(old), bool) if job.data and not job.append else ~_rows_named(old.items, job.remove)
    if given is not None and job.append:
        given = _not_yet_indexed(old, keep, given, replace=job.replace)
    if not keep.any() and not given:
        raise DuoscopeError("That would leave the index empty.")
    if keep.all() and not given:
        raise DuoscopeError(f"{pipeline.name} has every one of those items already.")

    # The removed ids are only counted: a run's settings can never be erased.
    described = job.model_dump(mode="json") | {"name": name, "classifier": pipeline.name, "remove": len(job.remove)}
    with start_run(name, "index", described, given or old.items.where(keep)).active() as run:
        added, extracted = _index_of(pipeline, given) if given else (None, 0)
        with step("Indexing"):
            pipeline.index = old.changed(keep, added) if keep.any() or added is None else added
            tags = {"kind": "pipeline", "parent": pipeline.name}
            version = register_model(run, name, lambda folder: pipeline.save(folder, pipeline.files), tags)
    changes = {"added": len(given or ()), "removed": int((~keep).sum()), "extracted": extracted}
    return {**version, "items": len(pipeline.index), **changes}


def _own_name(pipeline: Pipeline, reference: str) -> str:
    """The name that a changed index keeps. A change must not silently undo one that awaits promotion."""
    if is_folder(reference):
        raise DuoscopeError("Give --name, for the new version of an exported model.")
    name = pipeline.name.rpartition(":")[0]
    if reference == name and (latest := registry.latest(name)) and latest.tags.get("parent"):
        champion = registry.resolve(name)
        if latest.number > champion.number:
            raise DuoscopeError(
                f"{name} means {champion}, and {latest} has changed its index since. Name the version to change: "
                f"{latest} keeps that change, and {champion} does not."
            )
    return name


def _rows_named(items: Collection, ids: Sequence[str]) -> np.ndarray:
    """(n,) a volume's id stands for all its frames."""
    wanted, names = set(ids), [(item, split_frame(item)[0]) for item in items["id"]] if ids else []
    if unknown := wanted.difference(*names):
        raise UnknownItem(f"The index has no item '{min(unknown)}'.")
    return np.array([not wanted.isdisjoint(pair) for pair in names] or np.zeros(len(items)), bool)


def _not_yet_indexed(old: Index, keep: np.ndarray, given: Collection, *, replace: bool) -> Collection:
    """`given` without what is indexed just so. An item that replaces another clears that one's place in `keep`."""
    rows = {item: row for row, item in enumerate(old.items["id"]) if keep[row]}
    new = np.array([item not in rows for item in given["id"]])
    again = given.where(~new)
    before = old.items.take(np.array([rows[item] for item in again["id"]], int))

    def content(record: dict[str, Any]) -> dict[str, Any]:
        own = {key for key in record if key[0] != "_"} - {"image", "split"}
        return {key: record[key] for key in own | {DIGEST} if record[key] is not None}

    for place, now, then in zip(np.flatnonzero(~new), again.table.to_pylist(), before.table.to_pylist(), strict=True):
        if content(now) != content(then):
            if not replace:
                raise DuoscopeError(
                    f"The index has another item with the id '{now['id']}'. Give the new one an id of its own, "
                    "or let it take the old one's place with --replace."
                )
            new[place], keep[rows[now["id"]]] = True, False
    return given.where(new)


def _index_of(pipeline: Pipeline, collection: Collection) -> tuple[Index, int]:
    """Also returns how many items had to be extracted."""
    extraction = Extraction(collection, [*pipeline.features(), THUMBNAILS], pipeline.preprocessing)
    extracted = fill_cache(extraction)
    vectors = extraction.vectors(pipeline.features(), pipeline.ood_detector)
    return make_index(pipeline, extraction, vectors, _already_predicted(pipeline.index, collection)), extracted


def _already_predicted(old: Index, collection: Collection) -> dict[int, np.ndarray]:
    """Items that `old` holds keep their probabilities, which for training rows are out of fold."""

    def contents(items: Collection) -> list[tuple[str | None, str]]:
        return list(zip(items[DIGEST], items.texts, strict=True))

    rows, probabilities = {content: row for row, content in enumerate(contents(old.items))}, old.probabilities
    return {row: probabilities[rows[key]] for row, key in enumerate(contents(collection)) if key in rows}


def make_index(pipeline: Pipeline, extraction: Extraction, vectors: Vectors, known: Mapping[int, np.ndarray]) -> Index:
    """The index of `extraction`'s collection. The rows in `known` take their probabilities from there."""
    collection = extraction.collection
    if not vectors.matrices:
        raise DuoscopeError(f"{collection.source} has nothing that the features {', '.join(pipeline.parts)} read.")
    probabilities = np.zeros((len(collection), len(pipeline.classes)))
    others = np.array([row for row in range(len(collection)) if row not in known], dtype=int)
    probabilities[others] = pipeline.predict_vectors(vectors.take(others)).probabilities
    for row, values in known.items():
        probabilities[row] = values

    def thumbnails(span: slice) -> list[bytes | None]:
        present, jpegs = extraction.present(THUMBNAILS)[span], np.full(span.stop - span.start, None, object)
        if present.any():
            jpegs[present] = extraction.extracted(THUMBNAILS, span.start + np.flatnonzero(present))
        return jpegs.tolist()

    columns = {
        name: index_column(pipeline.feature(name), matrix, lambda: collection.texts, vectors.has(name))
        for name, matrix in vectors.matrices.items()
    }
    return Index.of(collection, columns, probabilities, vectors.novelty, thumbnails)
