"""`purge`: erasing items or patients from every version, cache, thumbnail and report."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from duoscope.config.jobs.base import DataSettings
from duoscope.data.images.decode import split_frame
from duoscope.data.load import load_collection
from duoscope.data.privacy.catalogue import catalogue_of, catalogues, save_catalogue
from duoscope.data.privacy.pseudonyms import patient_key, pseudonym
from duoscope.errors import DuoscopeError
from duoscope.evaluation.report.document import without
from duoscope.host.workspace import atomically, remove, workspace
from duoscope.models.loading import open_model
from duoscope.models.pipeline import Pipeline
from duoscope.storage.job_storage import storage
from duoscope.storage.vector_cache import VectorCache
from duoscope.tracking import registry
from duoscope.tracking.runs import job_runs
from duoscope.workflows.registry.maintenance import exclusive_access, scratch, stray_models


@dataclass
class Erasure:
    """What was asked for, as content: an id means something only within its own collection."""

    #: The rows that were named, as (id, group, image digest, text digest), by the name of their model.
    named: dict[str, set[tuple[Any, ...]]]

    def __post_init__(self) -> None:
        self.records = set().union(*self.named.values())
        self.contents = {image or text for _, _, image, text in self.records}
        self.digests = {digest for record in self.records for digest in record[2:] if digest}

    def rows(self, catalogue: pa.Table) -> np.ndarray:
        """(n,) True for the same content, under whatever id."""
        columns = (catalogue[name].to_pylist() for name in ("image", "text"))
        return np.array([(image or text) in self.contents for image, text in zip(*columns, strict=True)], bool)


def purge(
    items: Sequence[str],
    groups: Sequence[str],
    models: Sequence[str] = (),
    data: DataSettings | None = None,
    approve: Callable[[dict[str, Any]], bool] = lambda plan: True,
    *,
    force: bool = False,
) -> dict[str, Any]:
    """Nothing changes unless `approve` accepts the plan. If it is killed, running it again finishes it.

    Args:
        models: Look the ids up in these models' collections only. What is found is still erased everywhere.
        data: One more collection to look them up in.
    """
    if not items and not groups:
        raise DuoscopeError("Name what to erase, with --item ID or --group PATIENT.")
    with exclusive_access(force=force):
        _finish_rewrites()
        versions = registry.versions()
        known = [(name, table) for name, _, table in catalogues()]
        indexes = {}
        for version in versions:
            if isinstance(model := open_model(version.folder()), Pipeline):
                indexes[str(version)] = catalogue_of(model.index.items)
                known.append((version.name, indexes[str(version)]))
        known = [(name, table) for name, table in known if not models or name in models]
        known += [(str(data.path), catalogue_of(load_collection(data)))] if data else []
        erasure = _look_up(items, groups, known, bool(models))

        exposure = {str(version): _exposure(version, erasure.contents) for version in versions}
        changed = {name: rows for name, table in indexes.items() if (rows := erasure.rows(table)).any()}
        plan = {
            "items": sorted({item for item, *_ in erasure.records}),
            "versions": {name: int(rows.sum()) for name, rows in changed.items()},
            "fitted": [name for name, fitted in exposure.items() if fitted],
        }
        if not approve(plan):
            return plan | {"erased": False}

        # The catalogues go last: a second run needs them to know what the ids meant.
        for name, table in known:
            if (rows := erasure.rows(table)).any():
                save_catalogue(f"{Path(name).name}.erasing.arrow", table.filter(pa.array(rows)))
        entries = _erase_cached(erasure)
        names = {*erasure.named, *(v.name for v in versions if str(v) in changed or exposure[str(v)] is not None)}
        reports = _erase_from_reports(erasure, names)
        for path in [*stray_models([version for version in versions if str(version) not in changed]), *scratch()]:
            remove(path)
        for version in versions:
            if str(version) in changed:
                _rewrite(version, ~changed[str(version)])
        for _, file, table in catalogues():
            if (rows := erasure.rows(table)).any():
                save_catalogue(file, table.filter(pa.array(~rows)))
    return plan | {"erased": True, "cache_entries": entries, "reports": reports}


def _look_up(
    items: Sequence[str], groups: Sequence[str], known: Sequence[tuple[str, pa.Table]], chosen: bool
) -> Erasure:
    # A DICOM patient may be given by the id in the files.
    key = patient_key() if any("dicom-" in str(group) for _, t in known for group in t["group"].unique()) else None
    aliases = {pseudonym(group, key): group for group in groups if key} | {group: group for group in groups}
    wanted = set(items)
    found: dict[tuple[str, str], dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for name, table in known:
        for record in zip(*(column.to_pylist() for column in table.columns), strict=True):
            item, group = record[:2]
            for asked in wanted.intersection((item, split_frame(item)[0])):
                found["item", asked][name].add(record)
            if group and (asked := aliases.get(group) or aliases.get(group[group.rfind("dicom-") :], "")):
                found["group", asked][name].add(record)

    named: dict[str, set[Any]] = defaultdict(set)
    for kind, asked in [*(("item", item) for item in items), *(("group", group) for group in groups)]:
        if not (by_model := found[kind, asked]):
            raise DuoscopeError(f"No model knows the {kind} '{asked}'. To look it up in a collection, give --data.")
        contents = {name: {image or text for _, _, image, text in rows} for name, rows in by_model.items()}
        largest = max(contents, key=lambda name: len(contents[name]))
        if not chosen and (apart := [name for name in contents if contents[name].isdisjoint(contents[largest])]):
            raise DuoscopeError(
                f"The {kind} '{asked}' has some images in {largest} and wholly others in {apart[0]}, so they may "
                "be two. Say where to look it up, with --model NAME for each."
            )
        for name, rows in by_model.items():
            named[name] |= rows
    return Erasure(named)


def _exposure(version: registry.Version, hashes: set[str]) -> bool | None:
    """Whether the version was fitted on any of them, or None if it never saw them."""
    model = open_model(version.folder())
    splits = set(map(model.splits.splits.get, hashes)) - {None}
    return not splits.isdisjoint(model.fitted_splits) if splits else None


def _erase_cached(erasure: Erasure) -> int:
    caches = storage("cache", "features")
    return sum(VectorCache(caches / key).erase(erasure.digests.__contains__)[0] for key in caches.names())


def _erase_from_reports(erasure: Erasure, models: set[str]) -> int:
    """Inspections are quick to make again, so they go whole. `models` are the names that have met the items."""
    count = len(list(workspace("reports", "inspect").iterdir()))
    shutil.rmtree(workspace("reports"))
    names = {name for record in erasure.records for name in record[:2] if name}
    for model, run, _ in job_runs():
        html = run.attached("report.html") or ""
        if (cleaned := without(html, erasure.contents, names if model in models else None)) != html:
            run.attach("report.html", cleaned)
            count += 1
    return count


def _rewrite(version: registry.Version, keep: np.ndarray) -> None:
    pipeline: Any = open_model(version.folder())
    pipeline.keep_only(pipeline.index.changed(keep))
    with atomically(workspace("rewrites") / f"{version.name}.{version.number}") as staged:
        pipeline.save(staged, pipeline.files)
    _finish_rewrites()


def _finish_rewrites() -> None:
    """A version's files are replaced one by one, so the new ones are kept whole here until that is done."""
    for folder in workspace("rewrites").iterdir():
        if not folder.name.startswith("."):
            registry.replace_files(registry.resolve(":".join(folder.name.rsplit(".", 1))), folder)
            folder = folder.rename(folder.with_name(f".{folder.name}"))
        shutil.rmtree(folder)
