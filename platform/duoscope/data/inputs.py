"""What a model is asked to classify or to search for, from whatever the user gave."""

import itertools
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from duoscope.config.jobs.base import DataSettings
from duoscope.data.cells import texts_with_cells
from duoscope.data.collection import ROW
from duoscope.data.dicom.dicomdir import is_dicomdir
from duoscope.data.dicom.series import Series, find_series, is_folder, peek, reading_order, slices_in_folder
from duoscope.data.images.decode import ImageSource, frame_name, open_frames, split_frame
from duoscope.data.images.formats import arrays
from duoscope.data.images.image_file import Frame
from duoscope.data.images.limits import LIMITS, BadImage, Limits
from duoscope.data.load import read_rows, read_table_in_memory
from duoscope.data.survey import other_objects_note
from duoscope.data.tables.in_memory import is_table
from duoscope.data.tables.read import SUFFIXES as TABLE_SUFFIXES
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.storage import files

#: An image or a collection's path, several of them, or a DataFrame or Arrow table (whose types are not imported).
Given = ImageSource | Sequence[ImageSource] | Any
#: An id, one picture or None, and a text that may be empty.
Item = tuple[str, ImageSource | None, str]


@dataclass(frozen=True)
class Slices:
    """The files of a DICOM series, which are classified together as one volume."""

    items: list[Item]


#: An item as it was listed. It may still be a whole volume: see `expanded`.
Input = tuple[str, ImageSource | Slices | None, str]


class SliceId(str):
    """The id of a file that is a slice. It reads as the file's own, and also knows its place in its volume."""

    volume: str
    position: int


def listed(images: ImageSource | Iterable[ImageSource] | None) -> list[ImageSource]:
    """One image or several as a list, with each array as a file's content."""
    if images is None:
        return []
    given = [images] if isinstance(images, ImageSource) else images
    with files.naming("An array"):
        return [arrays.to_content(image) if isinstance(image, np.ndarray) else image for image in given]


def frames_of(image: ImageSource, name: str, limits: Limits = LIMITS) -> list[ImageSource]:
    """The frames of a volume, or else the image itself. `name` is for the message if it is bad or over the limits."""
    if isinstance(image, Frame):
        return [image]
    if isinstance(image, str | Path):
        with files.naming(image):
            return list(_frame_locators(image, limits))
    with files.naming(name):
        if isinstance(image, Image.Image):
            limits.check(image.width * image.height)
            return [image]
        frames = open_frames(image, limits)
    return [image] if len(frames) == 1 else list(frames)


def _frame_locators(image: str | Path, limits: Limits) -> Sequence[str | Path]:
    """Locators hold no content, so a folder of volumes is never all in memory."""
    try:
        frames = open_frames(image, limits)
    except BadImage:
        if not is_folder(files.absolute(image)):
            raise
        return slices_in_folder(files.absolute(image))
    return [image] if len(frames) == 1 else [frame_name(str(image), frame.index) for frame in frames]


def gather_items(
    inputs: Iterable[Given],
    text: str | None,
    names: Sequence[str | None] = (),
    limits: Limits = LIMITS,
) -> list[Item]:
    """An item for each image, and for each frame of a volume.

    Args:
        inputs: Images, lists of them, the paths of collections, and tables.
        text: The caption of a single image or volume, or a text by itself.
        names: Ids for the first of the inputs, where they are content, such as the names of uploaded files.
        limits: For each file.
    """
    return [frame for given in list_inputs(inputs, text, names, limits) for frame in expanded(given, limits)]


def list_inputs(
    inputs: Iterable[Given],
    text: str | None,
    names: Sequence[str | None] = (),
    limits: Limits = LIMITS,
) -> list[Input]:
    """An input for each file, row or DICOM series. No image is decoded."""
    found: list[Input] = []
    loose: list[Item] = []  # the images given one by one since the last collection
    for position, source in enumerate(_one_by_one(inputs)):
        if is_table(source):
            found += [*_loose_inputs(loose, limits), *read_table_in_memory(source)]
            loose = []
        elif not isinstance(source, str | Path):
            name = names[position] if position < len(names) else None
            loose.append((name or f"image-{len(found) + len(loose) + 1}", source, ""))
        elif _is_collection(files.absolute(source)):
            found += [*_loose_inputs(loose, limits), *_collection_inputs(source)]
            loose = []
        else:
            loose.append((str(source), source, ""))
    found += _loose_inputs(loose, limits)

    if text and text.strip():
        return [_captioned(found, text)]
    if not found:
        raise DuoscopeError("There is nothing to classify. Give an image, a text, or both.")
    return found


def _one_by_one(inputs: Iterable[Given]) -> Iterator[Any]:
    """Each image, path and table. Iterating over a DataFrame would give its headers."""
    for given in inputs:
        yield from [given] if is_table(given) else listed(given)


def _captioned(inputs: Sequence[Input], text: str) -> Input:
    if len(inputs) > 1:
        raise DuoscopeError("A text is the caption of one image. For several, use a manifest with captions.")
    name, image, _ = inputs[0] if inputs else ("text", None, "")
    return name, image, text


def _is_collection(location: str) -> bool:
    if files.suffix(location) in (*TABLE_SUFFIXES, ".npz") or is_dicomdir(location):
        return True
    with files.naming(location):
        return files.kind(location) == "folder"


def _collection_inputs(path: str | Path) -> list[Input]:
    collection = read_rows(DataSettings.parse({"path": files.absolute(path)}))
    for note in collection.notes:
        notice(note)
    items: list[Item] = list(zip(collection["id"], collection["image"], texts_with_cells(collection), strict=True))
    if collection.has(ROW).any():  # a manifest gets an answer for each of its rows, in its own order
        return list(items)

    peeked = peek(collection["image"])
    items = [item for item, file in zip(items, peeked, strict=True) if not file.is_other_object]
    if len(items) < len(peeked):
        notice(other_objects_note(len(peeked) - len(items)))
    headers = [file.header for file in peeked if not file.is_other_object]
    series = find_series([str(image) for _, image, _ in items], headers)
    return _with_series_joined(items, series, str(path))


def _loose_inputs(items: list[Item], limits: Limits) -> list[Input]:
    """Files that were named one by one keep their order. Neighbours that are one series are a volume too."""
    if len(items) < 2:
        return list(items)
    images = [image for _, image, _ in items]
    locations = [files.absolute(image) if isinstance(image, str | Path) else None for image in images]
    series = find_series(locations, [file.header for file in peek(images, limits)])
    neighbours = [sorted(members) for members in series if max(members) - min(members) < len(members)]
    # A series may be read on another node, whose working folder is not this one.
    located = list(items)
    for position in itertools.chain.from_iterable(neighbours):
        name, image, text = items[position]
        located[position] = name, locations[position] or image, text
    return _with_series_joined(located, neighbours, "series")


def _with_series_joined(items: Sequence[Item], series: Sequence[Series], top: str) -> list[Input]:
    """Each series as one input, named for its folder, or `top` if its ids have none."""
    folders = [posixpath.dirname(items[members[0]][0]) or top for members in series]
    counts = Counter(folders)
    numbers: Counter[str] = Counter()
    joined: dict[int, Input] = {}
    for folder, members in zip(folders, series, strict=True):
        numbers[folder] += 1
        name = folder if counts[folder] == 1 else f"{folder}#series={numbers[folder]}"
        joined[members[0]] = name, Slices([items[position] for position in members]), ""
    later_slices = {position for members in series for position in members[1:]}
    order = reading_order(len(items), series)
    return [joined.get(position, items[position]) for position in order if position not in later_slices]


def expanded(given: Input, limits: Limits = LIMITS) -> list[Item]:
    """An item for each of its frames."""
    name, image, text = given
    if isinstance(image, Slices):
        return [
            (_slice_id(file, name, position), source, text or caption)
            for position, (file, source, caption) in enumerate(image.items)
        ]
    # A JPEG is never a volume, and reading it twice would double the traffic of the commonest case.
    if image is None or (limits is LIMITS and isinstance(image, str) and files.suffix(image) in (".jpg", ".jpeg")):
        return [(name, image, text)]
    frames = frames_of(image, name, limits)
    if len(frames) == 1:
        return [(name, image, text)]
    return [(frame_name(name, index), frame, text) for index, frame in enumerate(frames)]


def _slice_id(file: str, volume: str, position: int) -> SliceId:
    slice_id = SliceId(file)
    slice_id.volume = volume
    slice_id.position = position
    return slice_id


def volumes(ids: Sequence[str]) -> list[tuple[str, slice]]:
    """The id of each volume among the ids of `gather_items`, and where its frames are."""
    found: list[tuple[str, slice]] = []
    for row, item in enumerate(ids):
        name, index = (item.volume, item.position) if isinstance(item, SliceId) else split_frame(item)
        if index == 0:
            found.append((name, slice(row, row + 1)))
        elif index and found and found[-1] == (name, slice(row - index, row)):
            found[-1] = name, slice(row - index, row + 1)
    return [(name, rows) for name, rows in found if rows.stop - rows.start > 1]
