"""From a path to a checked collection."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from duoscope.config.jobs.base import DataSettings, as_option
from duoscope.data.cells import texts_with_cells
from duoscope.data.collection import Collection, Problem, normalise_label, refuse
from duoscope.data.inference.in_tables.labels import is_continuous
from duoscope.data.inference.plan import Plan
from duoscope.data.inference.rules import plan_and_read
from duoscope.data.inference.task import settle_task
from duoscope.data.privacy.erasures import without_erased
from duoscope.data.privacy.screening import announce, screen
from duoscope.data.row_checks import merge_repeated_rows, row_problems, spelling_notes
from duoscope.data.splits import SPLIT_NAMES
from duoscope.data.survey import survey
from duoscope.data.tables import in_memory, parquet
from duoscope.data.tables.grid import mapped, value_counts
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.storage import files


def load_collection(data: DataSettings, *, needs_labels: bool = True, for_models: Sequence[str] = ()) -> Collection:
    """The collection with each image's digest. Stops at a problem, unless it may be skipped.

    Args:
        needs_labels: False where the labels are not used, so that a doubt about them stops nothing.
        for_models: The names of the models that it goes into. A patient who was purged from one stays out of it.
    """
    plan, listed = read_planned(data, needs_labels=needs_labels)
    listed = without_erased(listed, for_models)
    _announce_reading(plan, listed)
    _refuse_bad_rows(listed)

    found = survey(listed, data.site)
    for note in found.collection.notes[len(listed.notes) :]:
        notice(note)
    collection = _without_bad_rows(found.collection, found.problems, data)

    collection = screen(without_erased(collection, for_models), plan.data)
    announce(collection)
    return collection


def read_collection(data: DataSettings) -> Collection:
    """The items as listed, with one spelling for each label and split. A volume is one row."""
    return read_planned(data)[1]


def read_rows(data: DataSettings) -> Collection:
    """Every row or image, for a model to answer: no label is needed, and repeated rows stay."""
    return _read(data, needs_labels=False)[1]


def read_table_in_memory(table: object) -> list[tuple[str, str | bytes | None, str]]:
    """The id, the image and the text of each row of a DataFrame or an Arrow table. Nothing is left on disk."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, in_memory.FOLDER)
        folder.mkdir()
        collection = read_rows(DataSettings.parse(in_memory.table_settings(table, folder)))
        images = [
            image and (parquet.read_cell(image, parquet.MAX_ROW_GROUP_BYTES) or image) for image in collection["image"]
        ]
    return list(zip(collection["id"], images, texts_with_cells(collection), strict=True))


def read_planned(data: DataSettings, *, needs_labels: bool = True) -> tuple[Plan, Collection]:
    """As `read_collection`, with the plan that says how it was read."""
    plan, collection = _read(data, needs_labels=needs_labels)
    collection = merge_repeated_rows(settle_task(plan, collection))
    return plan, collection.noting(*spelling_notes(collection), *_continuous_label_notes(collection))


def _read(data: DataSettings, *, needs_labels: bool) -> tuple[Plan, Collection]:
    plan, collection = plan_and_read(data, needs_labels=needs_labels)
    if not len(collection):
        reason = "data.include and data.exclude leave none" if plan.data.include or plan.data.exclude else "it is empty"
        raise DuoscopeError(f"{data.path} has no items: {reason}.")
    if data.site:
        groups = pc.binary_join_element_wise(data.site, collection.table["group"], "/")
        collection = collection.with_column("group", groups)
    return plan, _with_usual_spellings(collection)


def _with_usual_spellings(collection: Collection) -> Collection:
    """Labels that differ only by case, spaces or encoding take their commonest spelling, and splits their own."""
    labels = collection.table["label"]
    labels = mapped(labels, {label: " ".join(label.split()) for label in value_counts(labels)})
    spellings: dict[str, str] = {}
    commonest = {label: spellings.setdefault(normalise_label(label), label) for label in value_counts(labels)}
    splits = collection.table["split"]
    usual = {split: SPLIT_NAMES.get(split.casefold(), split) for split in value_counts(splits)}
    return collection.with_column("label", mapped(labels, commonest)).with_column("split", mapped(splits, usual))


def _continuous_label_notes(collection: Collection) -> list[str]:
    labels = list(collection.label_counts)
    if not is_continuous(labels):
        return []
    return [
        f"The labels are continuous numbers, with {len(labels):,} different values, and each would be a class. "
        "Put them into a few ranges, or name another label column."
    ]


def _announce_reading(plan: Plan, collection: Collection) -> None:
    """Say what was guessed, before any long work that depends on it."""
    for evidence in plan.evidence:
        if evidence.is_guess:
            notice(f"{evidence.topic.replace('_', ' ').capitalize()}: {evidence.finding}")
    for note in collection.notes:
        notice(note)


def _refuse_bad_rows(collection: Collection) -> None:
    problems = row_problems(collection)
    mend = "Mend those rows."
    if any("several labels" in problem.message for problem in problems):
        mend = (
            f"Mend those rows. If items may have several findings, give {as_option('data.task', 'multilabel')}. "
            f"Or name a column with one label in data.columns.label, or for search alone give "
            f"{as_option('data.columns.label', None)}"
        )
    refuse(collection.source, problems, mend)


def _without_bad_rows(collection: Collection, problems: list[Problem], data: DataSettings) -> Collection:
    if not problems:
        return collection
    bad = {problem.id for problem in problems}
    if len(bad) == len(collection) and all(problem.message.endswith(files.MISSING) for problem in problems):
        refuse(collection.source, problems, "No image was found. Name their folder with --set data.images=FOLDER.")
    if not data.skip_bad:
        refuse(collection.source, problems, "Mend those rows, or leave them out with --skip-bad.")
    for problem in problems:
        notice(f"Skipped {problem.message}")
    if len(bad) == len(collection):
        raise DuoscopeError(f"{collection.source} has no usable item.")
    return collection.where(np.array([item not in bad for item in collection["id"]]))
