"""Putting the files of a DICOM series, one a slice, in order as one volume."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from duoscope.data.images.decode import ImageSource, has_image_suffix, open_frames
from duoscope.data.images.formats.base import DicomHeader, SlicePlace
from duoscope.data.images.formats.signatures import is_dicom
from duoscope.data.images.limits import LIMITS, BadImage, Limits, NotAnImage
from duoscope.storage import files
from duoscope.storage.parallel_reads import map_files

#: The positions of a volume's files among some files, in the volume's order.
Series = list[int]

_DICOM_SUFFIXES = (".dcm", ".dicom")


class Peeked(NamedTuple):
    """What a file's header says of it. All are empty for a file that is not DICOM."""

    header: DicomHeader | None = None
    #: Whether it holds a report or the like.
    is_other_object: bool = False
    failure: str | None = None


def find_series(locations: Sequence[str | None], headers: Sequence[DicomHeader | None]) -> list[Series]:
    """The volumes among some files: the slices of one series that lie in one folder and stack."""
    stacks: dict[tuple[object, ...], dict[int, SlicePlace]] = defaultdict(dict)
    for position, (location, header) in enumerate(zip(locations, headers, strict=True)):
        if header and header.place:
            folder = (location or "").rpartition("/")[0]
            stacks[folder, header.patient, header.study, header.place.stack][position] = header.place
    return [_in_order(places) for places in stacks.values() if len(set(places.values())) > 1]


def _in_order(places: dict[int, SlicePlace]) -> Series:
    """Along the stack. Where each place was scanned several times, all the first scans come before the second."""
    scans: Counter[float] = Counter()
    keys = {}
    for file in sorted(places, key=lambda file: places[file].instance):
        position = places[file].position
        keys[file] = scans[position], position
        scans[position] += 1
    return sorted(places, key=keys.__getitem__)


def reading_order(count: int, series: Sequence[Series]) -> list[int]:
    """The positions of `count` files, with each volume's together and in order, where its first file was."""
    by_first = {min(members): members for members in series}
    stacked = {position for members in series for position in members}
    order = []
    for position in range(count):
        if position in by_first:
            order += by_first[position]
        elif position not in stacked:
            order.append(position)
    return order


def is_folder(locator: str) -> bool:
    """Of what could not be read as a file. The name is tried first, as asking is slow in a zip or object storage."""
    return not has_image_suffix(locator) and "#row=" not in locator and files.kind(locator) == "folder"


def slices_in_folder(folder: str) -> list[str]:
    """The locations of the slices of the one series that a folder holds, in order."""
    names = files.walk(folder)
    LIMITS.check(0, frames=len(names))
    locations = [f"{folder}/{name}" for name in names]
    peeked = [_peek(location, LIMITS) if _may_be_dicom(location) else Peeked() for location in locations]
    for name, file in zip(names, peeked, strict=True):
        if file.failure and files.suffix(name) in _DICOM_SUFFIXES:
            raise BadImage(f"in its file {name}, {file.failure}")
    series = find_series(locations, [file.header for file in peeked])
    if len(series) != 1:
        raise BadImage(f"it is a folder of {len(series)} DICOM series; name an image, or the folder of one series")
    return [locations[position] for position in series[0]]


def peek(sources: Sequence[ImageSource | None], limits: Limits = LIMITS) -> list[Peeked]:
    """Read the header of each source that may be a DICOM file. Whatever is wrong with one is left for decoding."""
    paths = [str(source) for source in sources if isinstance(source, str | Path) and _may_be_dicom(str(source))]
    of_path = dict(zip(paths, map_files(partial(_peek, limits=limits), paths), strict=True))

    def look_up(source: ImageSource | None) -> Peeked:
        if isinstance(source, bytes) and is_dicom(source):
            return _peek(source, limits)
        return of_path.get(str(source), Peeked()) if isinstance(source, str | Path) else Peeked()

    return [look_up(source) for source in sources]


def _may_be_dicom(locator: str) -> bool:
    """Whether it is a whole file, and is not named as another kind of image."""
    if "#row=" in locator or "#frame=" in locator:
        return False
    return files.suffix(locator) in _DICOM_SUFFIXES or not has_image_suffix(locator)


def _peek(source: str | bytes, limits: Limits) -> Peeked:
    try:
        return Peeked(open_frames(source, limits)[0].file.dicom_header)
    except NotAnImage:
        return Peeked(is_other_object=True)
    except BadImage as error:
        return Peeked(failure=str(error))
