"""What a model is asked to classify, from whatever the user gave."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from duoscope.data.images import ImageSource
from duoscope.data.reading import read_collection
from duoscope.data.tables import SUFFIXES
from duoscope.errors import DuoscopeError
from duoscope.schema.job import DataSettings

#: An id, an image or None, and a text that may be empty.
Item = tuple[str, ImageSource | None, str]


def listed(images: ImageSource | Iterable[ImageSource] | None) -> list[ImageSource]:
    if images is None:
        return []
    return [images] if isinstance(images, ImageSource) else list(images)


def gather_items(inputs: Iterable[ImageSource | Sequence[ImageSource]], text: str | None) -> list[Item]:
    items: list[Item] = []
    for source in itertools.chain.from_iterable(map(listed, inputs)):
        if not isinstance(source, str | Path):
            items.append((f"image-{len(items) + 1}", source, ""))
        elif Path(source).is_dir() or Path(source).suffix.lower() in SUFFIXES:
            collection = read_collection(DataSettings(path=Path(source)))
            items += zip(collection["id"], collection["image"], collection.texts, strict=True)
        else:
            items.append((str(source), source, ""))
    if text and text.strip():
        if len(items) > 1:
            raise DuoscopeError("A text is the caption of one image. For several, use a manifest with captions.")
        return [(*items[0][:2], text) if items else ("text", None, text)]
    if not items:
        raise DuoscopeError("There is nothing to classify. Give an image, a text, or both.")
    return items
