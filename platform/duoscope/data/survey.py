"""Opening every image of a collection once: its digest, its frames and its patient, and for `inspect` its looks."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from duoscope.data.audit.appearance import Appearance, measure_appearance
from duoscope.data.collection import DIGEST, Collection, Problem
from duoscope.data.images.decode import BadImage, check_frame, frame_name, open_frames
from duoscope.data.privacy.pseudonyms import patient_key, pseudonym
from duoscope.host.progress import step
from duoscope.storage.parallel_reads import map_files


class _Found(NamedTuple):
    """Of one file. A tuple is the cheapest thing to send back from another process."""

    digests: list[str]
    appearances: list[Appearance]
    patient: str | None
    #: The file's own digest, if it is a volume.
    volume: str | None


@dataclass
class Survey:
    #: With each image's digest, a row for each frame of a volume, and DICOM patients as groups.
    collection: Collection
    #: The rows that have nothing usable.
    problems: list[Problem]
    #: For each row, if they were asked for.
    appearances: list[Appearance | None]


def _examine(locator: str, closely: bool) -> _Found | str:
    try:
        frames = open_frames(locator)
        appearances = [measure_appearance(frame) for frame in frames] if closely else []
        if not closely:
            for frame in frames:
                check_frame(frame)
    except BadImage as error:
        return f"{locator}: {error}"
    file = frames[0].file
    return _Found(
        [frame.digest for frame in frames], appearances, file.patient, file.digest if file.frames > 1 else None
    )


def survey(collection: Collection, site: str | None = None, *, closely: bool = False) -> Survey:
    locators, outcomes = collection["image"], []
    present = list(filter(None, locators))
    with step(f"Checking {len(locators):,} items", len(present)) as advance:
        for outcome in map_files(partial(_examine, closely=closely), present, heavy=True):
            outcomes.append(outcome)
            if len(outcomes) % 16 == 0:
                advance(16)
    patients = {found.patient for found in outcomes if isinstance(found, _Found) and found.patient}
    key = patient_key() if patients else b""
    pseudonyms = {patient: pseudonym(patient, key) for patient in patients}

    rows: list[tuple[Any, ...]] = []
    problems, remaining, prefix = [], iter(outcomes), f"{site}/" if site else ""
    given = zip(collection["id"], locators, collection["group"], collection.texts, strict=True)
    for position, (item, locator, group, text) in enumerate(given):
        found = next(remaining) if locator else None
        if not isinstance(found, _Found):
            if found or not text:
                problems.append(collection.problem("image", position, found or "it has neither an image nor text"))
            rows.append((position, item, locator, group, None, None))
            continue
        if found.patient and (collection.guessed_groups or not group):
            group = prefix + pseudonyms[found.patient]
        elif found.volume and not group:  # neighbouring frames are nearly copies, so they share a split
            group = f"{prefix}volume-{found.volume[:20]}"
        for index, digest in enumerate(found.digests):
            names = (
                (item, locator) if len(found.digests) == 1 else (frame_name(item, index), frame_name(locator, index))
            )
            rows.append((position, *names, group, digest, found.appearances[index] if closely else None))
    positions, *columns, appearances = map(list, zip(*rows, strict=True))
    collection = collection.take(np.array(positions))
    for name, cells in zip(("id", "image", "group", DIGEST), columns, strict=True):
        collection = collection.with_column(name, cells)
    return Survey(collection, problems, appearances)
