"""Choosing which deep values are black and white: once for a collection, or as a last resort for one file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duoscope.data.images.pixels import DeepPixels, Range

#: From air to dense bone.
HOUNSFIELD: Range = (-1000.0, 1000.0)
#: Floats that stay below this are fractions of some unit, and not counts.
FRACTIONS_BELOW = 16

#: Nothing is less dense than air, so a CT value below this is padding, whether or not the file says so.
_LEAST_HOUNSFIELD = -1024.0
#: A larger frame is measured on an even sample of about this many pixels.
_MOST_PIXELS = 2**18
#: So few extreme pixels are faults of the sensor.
_LONE_PIXELS = 3
#: How many times the span of the rest a spot, or a frame, may reach before it is taken for an outlier.
_OUTLIER_FACTOR = 4


@dataclass(frozen=True)
class Extent:
    """The values that a frame spans, without its padding and its few most extreme pixels."""

    low: float
    high: float
    #: Whether any value is not a whole number.
    fractional: bool = False


def measure_extent(frame: DeepPixels) -> Extent | None:
    """None if the frame is all padding."""
    values = _measured_values(frame)
    if not values.size:
        return None
    if _is_widened_eight_bit(values):
        return Extent(0, 65535)
    values = _without_markers(values)
    low, high = _without_hot_pixels(values)
    if frame.usual_range == HOUNSFIELD:
        low = max(low, _LEAST_HOUNSFIELD)
        high = max(high, low)
    return Extent(float(low), float(high), fractional=frame.is_float and bool((values % 1).any()))


def _measured_values(frame: DeepPixels) -> np.ndarray:
    step = math.isqrt(frame.values.size // _MOST_PIXELS) or 1
    values = frame.values[::step, ::step]
    if frame.padding is not None:
        values = values[~frame.padding[::step, ::step]]
    return values[np.isfinite(values)] if frame.is_float else values.ravel()


def _is_widened_eight_bit(values: np.ndarray) -> bool:
    """Saving 8 bits as 16 multiplies each value by 257. Such a picture spans all 16, however dark it is."""
    if values.dtype.kind == "f" or values.dtype.itemsize < 2:
        return False
    return bool(0 <= values.min() < values.max() <= 65535) and not (values % 257).any()


def _without_markers(values: np.ndarray) -> np.ndarray:
    """Burnt-in text and unmarked padding are written with the very ends of the integer type."""
    if values.dtype.kind == "f":
        return values
    ends = np.iinfo(values.dtype)
    markers = values == ends.max
    if markers.mean() > 0.05:  # too much for text: the picture is saturated
        markers[:] = False
    if ends.min < 0:
        markers |= values == ends.min
    return values if markers.all() else values[~markers]


def _without_hot_pixels(values: np.ndarray) -> Range:
    """A lone extreme pixel counts for nothing. A small spot may be a lesion, so it gets some room beyond the rest."""
    lone = min(_LONE_PIXELS, values.size // 16)
    spot = max(values.size // 1000, lone)
    places = [lone, spot, values.size - 1 - spot, values.size - 1 - lone]
    lowest, low, high, highest = np.partition(values, places)[places].tolist()
    reach = (_OUTLIER_FACTOR - 1) * (high - min(low, 0)) or math.inf
    return max(lowest, low - reach), min(highest, high + reach)


def shared_range(extents: Sequence[Extent], *, floats: bool) -> Range:
    """One range for all these frames.

    Its ends are round numbers, so that a few more images seldom change it and the cached features still serve.
    """
    low, high = _without_outliers(extents)
    if floats and max(-low, high) < FRACTIONS_BELOW:
        return _fractional_range(low, high)
    if 0.75 * high < low < high and high > 255:
        return _offset_range(low, high)
    top = max(_power_of_two(high + 1) - 1, 255.0)
    return _bottom(low, top), top


def _without_outliers(extents: Sequence[Extent]) -> Range:
    """The span of all the frames, but for a twentieth of them at either end if those lie far beyond the rest."""
    lows = np.array([extent.low for extent in extents])
    highs = np.array([extent.high for extent in extents])
    usual_low = np.quantile(lows, 0.05, method="higher" if len(extents) >= 10 else "lower")
    usual_high = np.quantile(highs, 0.95, method="lower" if len(extents) >= 10 else "higher")
    reach = (_OUTLIER_FACTOR - 1) * (usual_high - min(usual_low, 0)) or math.inf
    return float(lows[lows >= usual_low - reach].min()), float(highs[highs <= usual_high + reach].max())


def _fractional_range(low: float, high: float) -> Range:
    size = max(-low, high)
    # Resampling leaves values of 0-1 a little over 1, and a dark set of them is still of 0-1.
    top = 1.0 if size == 0 or 1 / 16 < size <= 1.05 else _power_of_two(size)
    return _bottom(low, top), top


def _offset_range(low: float, high: float) -> Range:
    """For values that lie far from zero, such as Hounsfield units saved with 32,768 added."""
    step = max(_power_of_two(high - low) / 2, 128)
    return math.floor(low / step) * step, (math.floor(high / step) + 1) * step - 1


def _bottom(low: float, top: float) -> float:
    """Zero, unless the negative values are more than noise."""
    return -_power_of_two(-low) if low < -top / 32 else 0.0


def _power_of_two(value: float) -> float:
    """The least one that is not below `value`."""
    return 2.0 ** min(math.ceil(math.log2(value)), 1023) if value > 0 else 0.0


def guessed_range(extents: Sequence[Extent]) -> Range:
    """The range of one file's frames, for a model that was fitted on no such values."""
    if not extents:
        return 0.0, 1.0
    low = min(extent.low for extent in extents)
    high = max(extent.high for extent in extents)
    if -3100 < low < -900:  # air, or the padding around it
        return HOUNSFIELD
    if low < -abs(high) / 32:
        return low, high
    if high < FRACTIONS_BELOW and any(extent.fractional for extent in extents):
        return _fractional_range(0, high) if high <= 1 else (0.0, high)
    return 0.0, _likeliest_top(high)


def _likeliest_top(high: float) -> float:
    """The top of the usual depths of 8, 12 and 16 bits, so that a dark image stays dark; or of one that is filled."""
    fewest = max(_power_of_two(high + 1) - 1, 255.0)
    if high > 0.97 * fewest:
        return fewest
    return next((top for top in (255.0, 4095.0, 65535.0) if high <= top), fewest)
