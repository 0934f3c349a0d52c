"""Grey DICOM frames as a viewer shows them (PS3.3 C.11: modality transform, then VOI transform, then inversion)."""

import numpy as np
from PIL import Image
from pydicom import Dataset, pixels

from duoscope.data.images import legacy as legacy_scale
from duoscope.data.images.pixels import DeepPixels, Range, grey_image, stretch
from duoscope.data.images.scale import HOUNSFIELD

#: The standard's LINEAR window is defined for whole numbers, and takes 1 off its width. Below this width, that shows.
_NARROW_WINDOW = 64


class GreyFrame:
    """How the header says that one frame's stored values become greys."""

    def __init__(self, data: Dataset, index: int) -> None:
        self._data = data
        self._modality = _functional_group(data, "PixelValueTransformationSequence", index)
        self._voi = _functional_group(data, "FrameVOILUTSequence", index)

        self._has_modality_table = bool(self._modality.get("ModalityLUTSequence"))
        self._slope = float(self._modality.get("RescaleSlope") or 1)
        self._intercept = float(self._modality.get("RescaleIntercept") or 0)
        self._is_rescaled = self._has_modality_table or (self._slope, self._intercept) != (1, 0)

        self._has_voi_table = bool(self._voi.get("VOILUTSequence")) and "LUTData" in self._voi.VOILUTSequence[0]
        self._centre = _first_value(self._voi, "WindowCenter")
        self._width = _first_value(self._voi, "WindowWidth") or 0
        self._has_window = self._centre is not None and self._width > 0
        # A MONOCHROME1 radiograph says INVERSE as well, of the same one inversion.
        self._inverted = (
            data.PhotometricInterpretation == "MONOCHROME1" or data.get("PresentationLUTShape") == "INVERSE"
        )

    @property
    def is_deep(self) -> bool:
        """Whether the file leaves the grey scale open. Signed and rescaled values seldom fill their stated bits."""
        if self._has_voi_table or self._has_window:
            return False
        stated = self._stated_range()
        return stated is None or stated[0] < 0 or self._is_rescaled

    def render(self, stored: np.ndarray) -> Image.Image | DeepPixels:
        values = self._modality_values(stored)
        padding = self._padding(stored)
        if self.is_deep:
            return DeepPixels(values, usual_range=self._usual_range(), padding=padding, inverted=self._inverted)
        if self._has_voi_table:
            greys = stretch(self._look_up(values), 0, self._voi_table_top())
        elif self._has_window:
            fractional = stored.dtype.kind == "f" or not self._slope.is_integer()
            greys = self._window(values, exact=self._width < (_NARROW_WINDOW if fractional else 1))
        else:
            greys = stretch(stored, 0, 2**self._data.BitsStored - 1)
        return grey_image(greys, self._inverted, padding)

    def render_legacy(self, stored: np.ndarray) -> Image.Image:
        """As preprocessing versions 1 and 2 did. Their stored models need these greys."""
        values = self._modality_values(stored)
        bits = self._data.get("BitsStored") or 8
        if self._has_voi_table:
            looked_up = self._look_up(values)
            top = 2 ** self._voi.VOILUTSequence[0].LUTDescriptor[2] - 1
            greys = legacy_scale.stretch(looked_up, 0, max(top, int(looked_up.max())))
        elif self._has_window:
            greys = self._window(values, exact=self._width < 1)
        elif self._is_rescaled:
            greys = legacy_scale.stretch(values, float(values.min()), float(values.max()))
        elif bits < 8 and stored.dtype.kind == "u":
            greys = legacy_scale.stretch(stored, 0, 2**bits - 1)
        else:
            greys = legacy_scale.scale_by_fewest_bits(stored)
        return grey_image(greys, self._inverted, None)

    def _modality_values(self, stored: np.ndarray) -> np.ndarray:
        """In the modality's own units, such as Hounsfield's."""
        if self._has_modality_table:
            table = self._only_table(self._modality, "ModalityLUTSequence")
            return pixels.apply_modality_lut(stored.astype(np.int64), table)
        return stored * self._slope + self._intercept if self._is_rescaled else stored

    def _look_up(self, values: np.ndarray) -> np.ndarray:
        return pixels.apply_voi(np.rint(values).astype(np.int64), self._only_table(self._voi, "VOILUTSequence"))

    def _voi_table_top(self) -> int:
        """Some tables have larger entries than their stated bits allow."""
        count, first, bits = self._voi.VOILUTSequence[0].LUTDescriptor
        entries = self._look_up(first + np.arange(count or 2**16))
        return max(2**bits - 1, int(entries.max()))

    def _window(self, values: np.ndarray, *, exact: bool) -> np.ndarray:
        function = self._voi.get("VOILUTFunction") or "LINEAR"
        window = Dataset()
        window.WindowCenter = self._centre
        window.WindowWidth = self._width
        window.VOILUTFunction = "LINEAR_EXACT" if function == "LINEAR" and exact else function
        # Described as 8 bits, so that pydicom's window gives 0-255.
        window.PhotometricInterpretation = "MONOCHROME2"
        window.BitsStored = 8
        window.PixelRepresentation = 0
        return stretch(pixels.apply_windowing(np.nan_to_num(values), window), 0, 255)

    def _stated_range(self) -> Range | None:
        """What the stated bits can hold. To state all 16 says nothing: 12-bit scanners do so too."""
        bits = self._data.get("BitsStored")
        if "PixelData" not in self._data or not bits or 8 < bits >= self._data.BitsAllocated:
            return None
        low = -(2 ** (bits - 1)) if self._data.get("PixelRepresentation") else 0
        return low, low + 2**bits - 1

    def _usual_range(self) -> Range | None:
        if self._data.get("Modality") == "CT" or self._modality.get("RescaleType") == "HU":
            return HOUNSFIELD
        if self._intercept in (-1000, -1024):
            return HOUNSFIELD
        stated = self._stated_range()
        if stated is None or self._has_modality_table:
            return None
        low, high = sorted(end * self._slope + self._intercept for end in stated)
        return low, high

    def _padding(self, stored: np.ndarray) -> np.ndarray | None:
        """(height, width) True where the stored value is the padding value, or in the padding range."""
        prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
        value = self._data.get(f"{prefix}PixelPaddingValue")
        limit = self._data.get(f"{prefix}PixelPaddingRangeLimit")
        if not isinstance(value, int | float):
            return None
        # The cast mends a negative value that the file wrote as unsigned.
        ends = np.array([value, limit if isinstance(limit, int | float) else value]).astype(stored.dtype)
        return (stored >= ends.min()) & (stored <= ends.max())

    def _only_table(self, source: Dataset, name: str) -> Dataset:
        """A data set of just the look-up table `name`, with the file's byte order."""
        table = Dataset()
        table.update(source[name][0])
        # pydicom indexes a table in the type of its entries, which would wrap around in a long 8-bit one.
        table.add_new("LUTDescriptor", "US or SS", [*table.LUTDescriptor[:2], 16])
        holder = Dataset()
        holder.file_meta = self._data.file_meta
        holder.add_new(name, "SQ", [table])
        return holder


def _functional_group(data: Dataset, name: str, index: int) -> Dataset:
    """An enhanced file keeps its rescale and window with each frame, or with all; an older one at the top."""
    for sequence, position in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
        groups = data.get(sequence) or []
        if position < len(groups) and groups[position].get(name):
            return groups[position][name][0]
    return data


def _first_value(data: Dataset, name: str) -> float | None:
    if name not in data or not data[name].VM:
        return None
    return data[name].value[0] if data[name].VM > 1 else data[name].value
