"""Fitting the grey scale of a collection's deep images."""

import numpy as np

from duoscope.data.collection import DIGEST, Collection
from duoscope.data.images.decode import Preprocessing, map_images, open_frame, split_frame
from duoscope.data.images.pixels import DeepPixels, Range
from duoscope.data.images.scale import FRACTIONS_BELOW, Extent, measure_extent, shared_range
from duoscope.storage import files

#: The column in which `survey` marks the frames that need a grey scale. A collection without any lacks it.
DEEP = "_deep"

_MOST_FRAMES = 256


def fit_preprocessing(collection: Collection, inherited: Preprocessing | None = None) -> Preprocessing:
    """The preprocessing of a new model, with one grey scale for the collection's deep images.

    Args:
        collection: Surveyed and split. Its test rows are not looked at.
        inherited: That of a network which the model starts from or uses. Its scale is kept if it suits the images.
    """
    integers, floats = _measure(_sample(collection))
    integer_range = shared_range(integers, floats=False) if integers else None
    float_range = shared_range(floats, floats=True) if floats else None
    if float_range and float_range[1] > FRACTIONS_BELOW:  # not fractions, so the same kind of value in another type
        float_range = shared_range(integers + floats, floats=False)
        integer_range = float_range
    inherited = inherited or Preprocessing()
    return Preprocessing(
        max_side=inherited.max_side,
        integer_range=_choose(inherited.integer_range, integer_range),
        float_range=_choose(inherited.float_range, float_range),
    )


def _sample(collection: Collection) -> list[str]:
    """The locators of some deep frames. They are chosen by digest, so added rows displace few of them."""
    if DEEP not in collection.table.column_names:
        return []
    rows = collection.where(collection.has(DEEP) & ~collection.in_split("test"))
    chosen = rows.take(np.argsort(rows[DIGEST], kind="stable")[:_MOST_FRAMES])
    return sorted(chosen["image"], key=_reading_order)


def _reading_order(locator: str) -> tuple[str, int]:
    """With a volume's frames together, so that it is opened once."""
    file, index = split_frame(locator)
    return file, index or 0


def _measure(locators: list[str]) -> tuple[list[Extent], list[Extent]]:
    """The extents of the frames of integers, and of those of floats."""

    def measure(place: int) -> tuple[bool, Extent | None]:
        with files.naming(locators[place]):
            frame = open_frame(locators[place])
            picture = frame.file.read(frame.index)
        if not isinstance(picture, DeepPixels):
            return False, None
        return picture.is_float, measure_extent(picture)

    measured = map_images(measure, locators)
    integers = [extent for is_float, extent in measured if extent and not is_float]
    floats = [extent for is_float, extent in measured if extent and is_float]
    return integers, floats


def _choose(inherited: Range | None, fitted: Range | None) -> Range | None:
    """The inherited range, unless it would clip the new images or leave them nearly black."""
    if inherited is None or fitted is None:
        return inherited or fitted
    holds_them = inherited[0] <= fitted[0] and fitted[1] <= inherited[1]
    shows_them = inherited[1] - inherited[0] < 10 * (fitted[1] - fitted[0])
    return inherited if holds_them and shows_them else fitted
