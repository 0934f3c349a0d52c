"""What a model is asked to classify or to search for, from whatever the user gave."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from duoscope.config.jobs.base import DataSettings
from duoscope.data.images.decode import ImageSource, frame_name, open_frames, split_frame
from duoscope.data.images.image_file import Frame
from duoscope.data.images.pixels import LIMITS, Limits
from duoscope.data.load import read_collection
from duoscope.data.tables.read import SUFFIXES
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.storage import files

#: An id, an image or None, and a text that may be empty.
Item = tuple[str, ImageSource | None, str]


def listed(images: ImageSource | Iterable[ImageSource] | None) -> list[ImageSource]:
    if images is None:
        return []
    return [images] if isinstance(images, ImageSource) else list(images)


def frames_of(image: ImageSource, name: str, limits: Limits = LIMITS) -> list[ImageSource]:
    """The frames of a volume, or else the image itself. `name` is for the message if it is bad or over the limits."""
    with files.naming(image if isinstance(image, str | Path) else name):
        if isinstance(image, Image.Image):
            limits.check(image.width * image.height)
        if isinstance(image, Image.Image | Frame) or len(frames := open_frames(image, limits)) == 1:
            return [image]
    # Locators hold no content, so a folder of volumes is never all in memory.
    return [frame if isinstance(image, bytes) else frame_name(str(image), frame.index) for frame in frames]


def gather_items(
    inputs: Iterable[ImageSource | Sequence[ImageSource]],
    text: str | None,
    names: Sequence[str | None] = (),
    limits: Limits = LIMITS,
) -> list[Item]:
    """An item for each image, and for each frame of a volume.

    Args:
        names: Ids for the first of the inputs, where they are content, such as the names of uploaded files.
        limits: For each file.
    """
    return [frame for item in list_inputs(inputs, text, names) for frame in expanded(item, limits)]


def list_inputs(
    inputs: Iterable[ImageSource | Sequence[ImageSource]], text: str | None, names: Sequence[str | None] = ()
) -> list[Item]:
    """An item for each file or row. No image is opened."""
    items: list[Item] = []
    for position, source in enumerate(itertools.chain.from_iterable(map(listed, inputs))):
        if not isinstance(source, str | Path):
            name = names[position] if position < len(names) else None
            items.append((name or f"image-{len(items) + 1}", source, ""))
        elif _is_collection(location := files.absolute(source)):
            collection = read_collection(DataSettings.parse({"path": location}))
            for note in collection.notes:
                notice(note)
            items += zip(collection["id"], collection["image"], collection.texts, strict=True)
        else:
            items.append((str(source), source, ""))
    if text and text.strip():
        if len(items) > 1:
            raise DuoscopeError("A text is the caption of one image. For several, use a manifest with captions.")
        items = [(*items[0][:2], text) if items else ("text", None, text)]
    if not items:
        raise DuoscopeError("There is nothing to classify. Give an image, a text, or both.")
    return items


def _is_collection(location: str) -> bool:
    with files.naming(location):
        return files.suffix(location) in SUFFIXES or files.kind(location) == "folder"


def expanded(item: Item, limits: Limits = LIMITS) -> list[Item]:
    """An item for each of its frames."""
    name, image, text = item
    # A JPEG is never a volume, and reading it twice would double the traffic of the commonest case.
    if image is None or (limits is LIMITS and isinstance(image, str) and files.suffix(image) in (".jpg", ".jpeg")):
        return [item]
    frames = frames_of(image, name, limits)
    return [item] if len(frames) == 1 else [(frame_name(name, n), frame, text) for n, frame in enumerate(frames)]


def volumes(ids: Sequence[str]) -> list[tuple[str, slice]]:
    """The id of each volume among the ids of `gather_items`, and where its frames are."""
    found: list[tuple[str, slice]] = []
    for position, (name, index) in enumerate(map(split_frame, ids)):
        if index == 0:
            found.append((name, slice(position, position + 1)))
        elif index and found and found[-1] == (name, slice(position - index, position)):
            found[-1] = name, slice(position - index, position + 1)
    return [(name, rows) for name, rows in found if rows.stop - rows.start > 1]
