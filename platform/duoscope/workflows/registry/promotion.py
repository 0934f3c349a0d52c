"""`models promote`, `rollback` and `delete`: which version a plain name stands for."""

from typing import Any

import numpy as np

from duoscope.cluster.executors.extract import fill_cache
from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import DIGEST, Collection
from duoscope.data.load import load_collection
from duoscope.data.splits import leakage_groups
from duoscope.errors import DuoscopeError
from duoscope.evaluation.significance import paired_p
from duoscope.features.extraction import Extraction
from duoscope.host.workspace import job_lock
from duoscope.models.base import Model, Predictions
from duoscope.models.loading import open_model
from duoscope.models.pipeline import Pipeline
from duoscope.tracking import registry

_SIGNIFICANT, _MOST_ROWS = 0.05, 5000


class PromotionRefused(DuoscopeError):
    pass


@job_lock()
def promote(reference: str, data: DataSettings | None = None, *, force: bool = False) -> dict[str, Any]:
    """Make a version the champion, unless it classifies significantly worse than the champion does.

    Args:
        data: Labelled rows to compare them on, instead of the candidate's own val rows.
    """
    version = registry.resolve(reference)
    candidate = open_model(version.folder(), str(version))
    candidate.files.verify()
    try:
        reigning = registry.resolve(version.name)
    except DuoscopeError:  # someone has removed the alias
        reigning = version
    if reigning.number == version.number:
        registry.set_champion(version, registry.earlier_champions(version.name))
        return {"model": str(version), "previous": str(version), "comparison": None, "note": "It was the champion."}
    try:
        champion = open_model(reigning.folder(), str(reigning))
        if (lost := champion.abilities() - candidate.abilities()) and not force:
            raise PromotionRefused(
                f"{reigning} can {' and '.join(sorted(lost))}, and {version} cannot. To go on, add --force."
            )
        if _classifier(candidate) == _classifier(champion):
            comparison, note = None, f"It classifies as {reigning} does."
        else:
            comparison, note = compare(candidate, champion, data), None
    except DuoscopeError as error:
        if isinstance(error, PromotionRefused) or (data and not force):
            raise
        comparison, note = None, f"They were not compared. {error}"
    if comparison and comparison["worse"] and not force:
        raise PromotionRefused(f"{_described(comparison, version, reigning)} To promote it all the same, add --force.")
    registry.set_champion(version, [*registry.earlier_champions(version.name), reigning.number])
    note = _described(comparison, version, reigning) if comparison else note
    return {"model": str(version), "previous": str(reigning), "comparison": comparison, "note": note}


def _classifier(model: Model) -> tuple[Any, ...]:
    """All that shapes its classifications, which a change of index leaves alone."""
    manifest = model.files.manifest
    files = {name: digest for name, digest in manifest.files.items() if not name.startswith(("index/", "splits."))}
    return files, {key: value for key, value in manifest.model.items() if key != "job"}


def _described(comparison: dict[str, Any], candidate: object, champion: object) -> str:
    return (
        f"On {comparison['rows']:,} rows that neither was fitted on, {candidate} has an accuracy of "
        f"{comparison['candidate']:.3f} and {champion} of {comparison['champion']:.3f}: "
        f"{'significantly worse' if comparison['worse'] else 'not significantly worse'} (p = {comparison['p']:.3f})."
    )


def compare(candidate: Model, champion: Model, data: DataSettings | None) -> dict[str, Any]:
    """Test rows are never used: a promotion is a choice."""
    for model in (candidate, champion):
        model.require_classifier()
    rows = load_collection(data) if data else _own_rows(candidate)
    usable = rows.has("label") & ~rows.in_split("test")
    for model in (candidate, champion):
        splits = np.array(model.splits.lookup(rows), object)
        usable &= ~np.isin(splits, ["train", "test"])
    if not data:
        usable &= np.array(candidate.splits.lookup(rows), object) == "val"
    if not usable.any():
        raise DuoscopeError("There are no labelled validation rows that neither was fitted on. Give some with --data.")
    rows = rows.where(usable)
    rows = rows.take(np.argsort([digest or "" for digest in rows[DIGEST]], kind="stable")[:_MOST_ROWS])
    new, old = (_is_right(model, rows) for model in (candidate, champion))
    p = paired_p(new.astype(float) - old, leakage_groups(rows))
    worse = bool(new.mean() < old.mean() and p < _SIGNIFICANT)
    return {"rows": len(rows), "candidate": new.mean(), "champion": old.mean(), "p": p, "worse": worse}


def _own_rows(model: Model) -> Collection:
    """A pipeline's index needs no file that the cache has already read."""
    if isinstance(model, Pipeline) and "val" in model.splits.lookup(model.index.items):
        return model.index.items
    return load_collection(DataSettings.parse(model.job["data"]))


def _is_right(model: Any, rows: Collection) -> np.ndarray:
    """(n,) an unfamiliar row counts as a mistake."""
    fill_cache(extraction := Extraction(rows, model.features(), model.preprocessing))
    right, readable = np.zeros(len(rows), bool), np.flatnonzero(rows.has("image") | isinstance(model, Pipeline))
    if len(readable):
        found: Predictions = (
            model.predict_vectors(extraction.vectors(model.features(), model.ood_detector))
            if isinstance(model, Pipeline)
            else model.predict_extracted(extraction.extracted(model.feature, readable))
        )
        answers = np.where(found.unfamiliar, -2, found.probabilities.argmax(axis=1))
        right[readable] = answers == rows.targets(model.classes)[readable]
    return right


def rollback(name: str) -> dict[str, Any]:
    """Give the name back to the version that had it before. Doing it again goes further back."""
    reigning = registry.resolve(name)
    existing = {version.number: version for version in registry.versions() if version.name == reigning.name}
    earlier = [number for number in registry.earlier_champions(reigning.name) if number in existing]
    while earlier and earlier[-1] == reigning.number:
        earlier.pop()
    if not earlier:
        raise DuoscopeError(f"{reigning.name} has no earlier champion. Choose a version with `models promote`.")
    registry.set_champion(version := existing[earlier.pop()], earlier)
    return {"model": str(version), "previous": str(reigning)}


@job_lock()
def delete(reference: str) -> dict[str, Any]:
    if ":" not in reference:
        raise DuoscopeError(f"Name the version to delete by its number, as in {reference.partition('@')[0]}:2.")
    version = registry.resolve(reference)
    rows = [row for row in registry.listing() if row["name"] == version.name]
    if len(rows) > 1 and any(row["version"] == version.number and row["aliases"] for row in rows):
        raise DuoscopeError(f"{version} has an alias, and may be being served. Promote another version first.")
    registry.delete(version)
    return {"deleted": str(version)}
