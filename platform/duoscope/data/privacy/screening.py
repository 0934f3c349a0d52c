"""Finding a collection's identifying columns, and making the copy of its items that a model may hold."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import compute

from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import COLUMNS, DIGEST, ROW, Collection
from duoscope.data.privacy.erasures import count_namesakes
from duoscope.data.privacy.headers import header_kind
from duoscope.data.privacy.identifiers import holds_group, identifies, may_stand_for_groups, mentions
from duoscope.data.privacy.pseudonyms import group_pseudonyms, is_pseudonym, keys_among
from duoscope.data.tables.headers import plain
from duoscope.errors import DuoscopeError, suggest
from duoscope.host.progress import notice
from duoscope.results.privacy import PrivacySummary

#: Takes the place of an image's path in a model.
WITHHELD = "(path withheld)"
_ABSOLUTE = r"^(/|[A-Za-z]:/|s3://)"
_MOST_ROWS_READ = 2000
#: A shorter one, such as `120`, could be a measurement.
_SHORTEST_NAME_IN_TEXT = 5
_GROUP_HEADERS = ("group_id", "patient", "patient_id", "subject", "subject_id")


def extra_columns(collection: Collection) -> list[str]:
    """Return the user's own columns: those that Duoscope neither reads nor adds."""
    return [name for name in collection.table.column_names if name not in COLUMNS and not name.startswith("_")]


def identifying_columns(collection: Collection) -> tuple[str, ...]:
    table = collection.table
    names = [name for name in table.column_names if name not in (*COLUMNS, ROW, DIGEST)]
    found = {name for name in names if identifies(name, table[name], table["group"])}
    personal = [table[name] for name in found if header_kind(name) == "personal"]
    found |= {name for name in names if name not in found and any(mentions(table[name], cells) for cells in personal)}
    return tuple(name for name in names if name in found)


def screen(collection: Collection, data: DataSettings) -> Collection:
    """Mark the columns that identify a person, and those that `data.keep` lets a model hold all the same."""
    kept = tuple(_column_named(name, collection, data) for name in data.keep)
    return replace(collection, identifying=identifying_columns(collection), kept=kept)


def screen_addition(given: Collection, indexed: Collection) -> Collection:
    """Screen rows that join an index as its own were. One patient's rows cannot show whose a code is."""
    held = set(extra_columns(indexed))
    kept = {*given.kept, *identifying_columns(indexed)}
    if any(group and not is_pseudonym(group) for group in indexed.table["group"].unique().to_pylist()):
        kept.add("group")
    identifying = []
    for name in extra_columns(given):
        cells = given.table[name]
        if name not in held:
            is_identifying = name in given.identifying or may_stand_for_groups(cells, given.table["group"])
        else:
            has_new_values = not set(given[name]) <= {None, *indexed.table[name].unique().to_pylist()}
            is_identifying = name in given.identifying and has_new_values
        if is_identifying:
            identifying.append(name)
    internal = [name for name in given.identifying if name.startswith("_")]
    return replace(given, identifying=(*identifying, *internal), kept=tuple(sorted(kept)))


def _column_named(name: str, collection: Collection, data: DataSettings) -> str:
    columns = [column for column in collection.table.column_names if not column.startswith("_")]
    for column in [name, *columns]:
        if column in columns and plain(column) == plain(name):
            return column
    # The header that became the `group` column is no longer among them.
    chosen = data.columns.get("group") or []
    group_headers = [*_GROUP_HEADERS, *([chosen] if isinstance(chosen, str) else chosen)]
    if plain(name) in map(plain, group_headers):
        return "group"
    raise DuoscopeError(f"data.keep: {collection.source} has no column '{name}'. {suggest(name, columns)}")


def left_out_columns(collection: Collection) -> list[str]:
    return [name for name in collection.identifying if name not in collection.kept]


def shareable(collection: Collection) -> Collection:
    """Return the items as a model holds them: with hashed groups, and no identifying column or image path."""
    table = collection.table.drop_columns(left_out_columns(collection))
    placeholders = compute.if_else(table["image"].is_valid(), WITHHELD, pa.scalar(None, pa.string()))
    table = table.set_column(table.column_names.index("image"), "image", placeholders)
    kept = tuple(name for name in collection.identifying if name in collection.kept)
    items = replace(collection, table=table, identifying=kept)
    if "group" in collection.kept:
        return items
    return items.with_column("group", group_pseudonyms(collection["group"]))


def differs_from_indexed(given: Collection, indexed: Collection) -> np.ndarray:
    """Return (n,) True where a row of `given` is not the item in the same row of `indexed`.

    What an index leaves out cannot be compared, and neither can groups that were hashed with different keys.
    """
    names = {*COLUMNS, DIGEST, *extra_columns(given), *extra_columns(indexed)}
    unheld = set(given.identifying) - set(indexed.table.column_names)
    names -= {"image", "split", "group", *unheld, *left_out_columns(given)}
    differs = np.zeros(len(given), bool)
    for name in names:
        differs |= _cells(given, name) != _cells(indexed, name)
    groups = zip(group_pseudonyms(given["group"]), group_pseudonyms(indexed["group"]), strict=True)
    return differs | np.array([_are_other_groups(*pair) for pair in groups], bool)


def _cells(collection: Collection, name: str) -> np.ndarray:
    present = name in collection.table.column_names
    return np.array(collection[name] if present else [None] * len(collection), object)


def _are_other_groups(first: str | None, second: str | None) -> bool:
    return first != second and len(keys_among([first, second])) < 2


def privacy_summary(collection: Collection | None) -> PrivacySummary:
    if collection is None:
        return {"left_out_columns": [], "erased_rows": 0}
    return {"left_out_columns": left_out_columns(collection), "erased_rows": collection.erased}


def announce(collection: Collection) -> None:
    for note in privacy_notes(collection):
        notice(note)


def privacy_notes(collection: Collection) -> list[str]:
    """Say what was left out, and what may identify a person and stays. No note repeats a value."""
    notes = []
    left_out = left_out_columns(collection)
    if left_out:
        notes.append(
            f"Columns that may identify a person are left out of models: {', '.join(left_out)}. "
            "To keep one, give --set data.keep=NAME."
        )
    if collection.erased:
        notes.append(
            f"Rows left out because they were purged: {collection.erased:,}. `duoscope readmit` lets them back in."
        )
    namesakes = count_namesakes(collection)
    if namesakes:
        notes.append(
            f"Rows whose group has the id of a purged one: {namesakes:,}. Nothing else ties this collection to that "
            "patient, so they are read. If it is the same person, purge them again."
        )
    sample = collection.take(np.arange(0, len(collection), max(len(collection) // _MOST_ROWS_READ, 1)))
    ids = sample["id"]
    texts = sample.texts
    patients = _patients_names(sample)
    other_ids = "Ids are stored and served as they are: to hide that, give the items other ids in an `id` column."
    if any(holds_group(ids[row], name) or _is_part_of(ids[row], name) for row, name in patients):
        notes.append(f"The items' ids contain the patient's id or name. {other_ids}")
    if compute.any(compute.match_substring_regex(collection.table["id"], _ABSOLUTE)).as_py():
        notes.append(f"The items' ids are absolute paths. {other_ids}")
    if any(len(name) >= _SHORTEST_NAME_IN_TEXT and holds_group(texts[row], name) for row, name in patients):
        notes.append("Some captions contain the patient's id or name. Captions are stored and served as they are.")
    return notes


def _patients_names(collection: Collection) -> list[tuple[int, str]]:
    """Return each row's group, names and record numbers, with the row."""
    personal = [name for name in collection.identifying if header_kind(name) == "personal"]
    return [(row, cell) for column in ["group", *personal] for row, cell in enumerate(collection[column]) if cell]


def _is_part_of(item: str, patient: str) -> bool:
    """Find a short id such as `p7` in `CNV/p7/1.png` or `p7_left`. A bare `7` could be the image's own number."""
    patient = patient.rpartition("/")[2]
    if patient.isdigit():
        return patient in item.split("/")[:-1]
    return patient in item.replace("_", "/").replace("-", "/").replace(".", "/").split("/")
