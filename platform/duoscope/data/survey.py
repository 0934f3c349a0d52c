"""Opening every image of a collection once: its digest, its frames and its patient, and for `inspect` its looks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duoscope.data.audit.appearance import Appearance, is_blank, measure_appearance
from duoscope.data.bags import VOLUME
from duoscope.data.collection import DIGEST, ROW, Collection, Problem
from duoscope.data.dicom.patients import settle_groups
from duoscope.data.dicom.series import Series, find_series, reading_order
from duoscope.data.images.decode import check_frame, frame_name, open_frames
from duoscope.data.images.fitting import DEEP
from duoscope.data.images.formats.base import DicomHeader
from duoscope.data.images.image_file import Frame, content_digest
from duoscope.data.images.limits import BadImage, NotAnImage
from duoscope.data.placeholders import PLACEHOLDER, find_placeholders
from duoscope.errors import DuoscopeError
from duoscope.host.progress import step
from duoscope.storage.parallel_reads import map_files


@dataclass
class Survey:
    #: With each image's digest, a row for each frame of a volume, and DICOM patients as groups.
    collection: Collection
    #: The rows that have nothing usable.
    problems: list[Problem]
    #: For each row, if they were asked for.
    appearances: list[Appearance | None]
    #: How many files of several frames, and DICOM series of one file a slice, it has.
    volumes: int
    #: What the user should know of the files. They are also the last of the collection's notes.
    notes: list[str]


# Tuples are the cheapest things to send back from other processes.
class _CheckedFrame(NamedTuple):
    locator: str | None
    digest: str | None = None
    blank: bool = False
    deep: bool = False
    appearance: Appearance | None = None


class _CheckedRow(NamedTuple):
    """A row has one frame unless it is a volume, even if it has no usable image."""

    frames: list[_CheckedFrame]
    header: DicomHeader | None = None
    #: The digest of the whole, if it is a volume or a frame of one.
    volume: str | None = None
    #: Why its image cannot be used.
    failure: str | None = None
    #: Whether that is because its file holds something else, such as a report.
    is_other_object: bool = False
    #: Names the volume that it is, or is a slice of, if that is labelled as a whole.
    bag: str | None = None


def survey(collection: Collection, site: str | None = None, *, closely: bool = False) -> Survey:
    """Check every image. With `closely`, also measure how each looks."""
    rows = _check_rows(collection["image"], closely)
    collection, rows, notes = _pass_over_other_objects(collection, rows)
    series = find_series(collection["image"], [row.header for row in rows])
    rows = _with_labelled_volumes(collection, rows, series)
    collection, rows = _put_slices_in_order(collection, rows, series)
    problems = _problems(collection, rows)
    collection, group_notes = _with_groups(collection, rows, site)
    frames = [frame for row in rows for frame in row.frames]
    collection = _with_a_row_for_each_frame(collection, rows, frames)
    collection = _with_cells(collection, VOLUME, [row.bag for row in rows for _ in row.frames])
    collection = _with_marks(collection, DEEP, [frame.deep for frame in frames])
    collection = _with_marks(collection, PLACEHOLDER, find_placeholders(collection, [frame.blank for frame in frames]))
    return Survey(
        collection.noting(*notes, *group_notes),
        problems,
        appearances=[frame.appearance for frame in frames],
        volumes=len(series) + sum(len(row.frames) > 1 for row in rows),
        notes=[*notes, *group_notes],
    )


def _check_rows(locators: Sequence[str | None], closely: bool) -> list[_CheckedRow]:
    present = [locator for locator in locators if locator]
    checked = []
    with step(f"Checking {len(locators):,} items", len(present)) as advance:
        for row in map_files(partial(_check_row, closely=closely), present, heavy=True):
            checked.append(row)
            if len(checked) % 16 == 0:
                advance(16)
    remaining = iter(checked)
    without_image = _CheckedRow([_CheckedFrame(None)])
    return [next(remaining) if locator else without_image for locator in locators]


def _check_row(locator: str, closely: bool) -> _CheckedRow:
    try:
        return _check_file(locator, closely)
    except BadImage as error:
        unusable = [_CheckedFrame(locator)]
        return _CheckedRow(unusable, failure=f"{locator}: {error}", is_other_object=isinstance(error, NotAnImage))


def _check_file(locator: str, closely: bool) -> _CheckedRow:
    frames = open_frames(locator)
    file = frames[0].file
    locators = [locator] if len(frames) == 1 else [frame_name(locator, frame.index) for frame in frames]
    checked = [_check_frame(frame, name, closely) for frame, name in zip(frames, locators, strict=True)]
    return _CheckedRow(checked, file.dicom_header, file.digest if file.frames > 1 else None)


def _check_frame(frame: Frame, locator: str, closely: bool) -> _CheckedFrame:
    appearance = measure_appearance(frame) if closely else None
    # Measuring it has shown that the picture is whole, and mostly that it is not blank.
    blank = check_frame(frame) if appearance is None or is_blank(appearance) else False
    return _CheckedFrame(locator, frame.digest, blank, frame.file.is_deep(frame.index), appearance)


def _pass_over_other_objects(
    collection: Collection, rows: list[_CheckedRow]
) -> tuple[Collection, list[_CheckedRow], list[str]]:
    """An archive's export has reports among its images. One that a manifest names as an image stays a problem."""
    passed_over = np.array([row.is_other_object for row in rows]) & ~collection.has(ROW)
    if not passed_over.any():
        return collection, rows, []
    if passed_over.all():
        raise DuoscopeError(f"{collection.source} holds no images: its DICOM files are reports, PDFs or the like.")
    kept = [row for row, passed in zip(rows, passed_over, strict=True) if not passed]
    return collection.where(~passed_over), kept, [other_objects_note(int(passed_over.sum()))]


def other_objects_note(count: int) -> str:
    return f"DICOM files that are not images, such as reports and PDFs, were passed over: {count:,}."


def _with_labelled_volumes(
    collection: Collection, rows: list[_CheckedRow], series: Sequence[Series]
) -> list[_CheckedRow]:
    """Name the bag of each labelled file of frames, and of each slice of a series that has one label throughout."""
    volumes = [[position] for position, row in enumerate(rows) if len(row.frames) > 1]
    if not volumes and not series:
        return rows
    labels = collection["label"]
    labelled_slices = {
        (row.header.patient, row.header.study, row.header.series, label)
        for row, label in zip(rows, labels, strict=True)
        if row.header and row.header.place
    }
    # If any series has slices of two labels, then slices are what was labelled, in the others too.
    if len(labelled_slices) == len({key[:3] for key in labelled_slices}):
        volumes += series

    ids = collection["id"]
    named = list(rows)
    for members in volumes:
        first = members[0]
        if labels[first]:
            bag = content_digest(f"{rows[first].frames[0].digest} {ids[first]}".encode())
            for position in members:
                named[position] = rows[position]._replace(bag=bag)
    return named


def _put_slices_in_order(
    collection: Collection, rows: list[_CheckedRow], series: Sequence[Series]
) -> tuple[Collection, list[_CheckedRow]]:
    """A manifest's rows stay in its own order."""
    if not series or collection.has(ROW).any():
        return collection, rows
    order = reading_order(len(rows), series)
    return collection.take(np.array(order)), [rows[position] for position in order]


def _problems(collection: Collection, rows: Sequence[_CheckedRow]) -> list[Problem]:
    problems = []
    has_text = collection.has("title") | collection.has("caption")
    for position, row in enumerate(rows):
        if row.failure:
            problems.append(collection.problem("image", position, row.failure))
        elif not row.frames[0].digest and not has_text[position]:
            problems.append(collection.problem("image", position, "it has neither an image nor text"))
    return problems


def _with_groups(collection: Collection, rows: Sequence[_CheckedRow], site: str | None) -> tuple[Collection, list[str]]:
    """Neighbouring frames are nearly copies, so a volume without a group is one itself."""
    groups = settle_groups(collection, [row.header for row in rows], site)
    prefix = f"{site}/" if site else ""
    names = [
        f"{prefix}volume-{row.volume[:20]}" if row.volume and not name else name
        for name, row in zip(groups.names, rows, strict=True)
    ]
    note = (
        f"DICOM files whose patient id is blank, or is not one for each person: {groups.without_id:,}. "
        "They are grouped by their folders and studies."
    )
    return collection.with_column("group", names), [note] if groups.without_id else []


def _with_a_row_for_each_frame(
    collection: Collection, rows: Sequence[_CheckedRow], frames: Sequence[_CheckedFrame]
) -> Collection:
    if len(frames) > len(rows):
        counts = [len(row.frames) for row in rows]
        ids = [
            item if count == 1 else frame_name(item, index)
            for item, count in zip(collection["id"], counts, strict=True)
            for index in range(count)
        ]
        collection = collection.take(np.repeat(np.arange(len(rows)), counts))
        collection = collection.with_column("id", ids).with_column("image", [frame.locator for frame in frames])
    return collection.with_column(DIGEST, [frame.digest for frame in frames])


def _with_marks(collection: Collection, column: str, marked: Sequence[bool]) -> Collection:
    return _with_cells(collection, column, ["yes" if mark else None for mark in marked])


def _with_cells(collection: Collection, column: str, cells: Sequence[str | None]) -> Collection:
    """Add a column, unless it would be empty."""
    if column in collection.table.column_names:
        return collection.with_column(column, cells)
    if not any(cells):
        return collection
    return replace(collection, table=collection.table.append_column(column, pa.array(cells, pa.string())))
