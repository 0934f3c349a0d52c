"""DICOM images, through pydicom."""

import numpy as np
from PIL import Image
from pydicom import Dataset, pixels

from duoscope.data.images import legacy as legacy_scale
from duoscope.data.images.formats import dicom_codecs, dicom_file
from duoscope.data.images.formats.base import Reader
from duoscope.data.images.formats.dicom_grey import GreyFrame
from duoscope.data.images.limits import BadImage, Limits
from duoscope.data.images.pixels import DeepPixels, is_constant, stretch

_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
_PALETTE = "PALETTE COLOR"


class DicomReader(Reader):
    format = "DICOM"

    def __init__(self, content: bytes, limits: Limits) -> None:
        with dicom_file.explained():
            data = dicom_file.parse(content, limits)
            dicom_file.require_image(data)
            frames = max(int(data.get("NumberOfFrames") or 1), 1)
            limits.check(data.Rows * data.Columns, frames, frames * data.Rows * data.Columns)
            if data.SamplesPerPixel != (3 if data.PhotometricInterpretation in _COLOUR else 1):
                raise BadImage(f"its DICOM colour model, {data.PhotometricInterpretation}, is not supported")
            self._data = data
            self._is_grey = data.PhotometricInterpretation not in (*_COLOUR, _PALETTE)
            self._grey_frames: dict[int, GreyFrame] = {}
            self.sizes = [(data.Columns, data.Rows)] * frames
            self.header = dicom_file.read_header(data, frames)

    def is_deep(self, index: int) -> bool:
        with dicom_file.explained():
            return self._is_grey and self._grey_frame(index).is_deep

    def read(self, index: int, *, legacy: bool = False) -> Image.Image | DeepPixels:
        with dicom_file.explained():
            return self._render(self._stored_values(index), index, legacy)

    def check(self, index: int) -> bool:
        with dicom_file.explained():
            stored = self._stored_values(index)
            self._render(stored[:1, :1], index, legacy=False)  # one pixel shows whether its tables can be applied
        return is_constant(DeepPixels(stored))

    def _stored_values(self, index: int) -> np.ndarray:
        plugin = dicom_codecs.NAME if self._data.file_meta.TransferSyntaxUID in dicom_codecs.SYNTAXES else ""
        return pixels.pixel_array(self._data, index=index, decoding_plugin=plugin)

    def _render(self, stored: np.ndarray, index: int, legacy: bool) -> Image.Image | DeepPixels:
        if self._is_grey:
            frame = self._grey_frame(index)
            return frame.render_legacy(stored) if legacy else frame.render(stored)
        if self._data.PhotometricInterpretation == _PALETTE:
            return Image.fromarray(_palette_colours(stored, self._data, legacy))
        return Image.fromarray(stretch(stored, 0, 2**self._data.BitsStored - 1))

    def _grey_frame(self, index: int) -> GreyFrame:
        if index not in self._grey_frames:
            self._grey_frames[index] = GreyFrame(self._data, index)
        return self._grey_frames[index]


def _palette_colours(stored: np.ndarray, data: Dataset, legacy: bool) -> np.ndarray:
    """(height, width, 3 or 4) in 8 bits."""
    colours = pixels.apply_color_lut(stored, data)
    bits = data.RedPaletteColorLookupTableDescriptor[2]
    if legacy:
        return legacy_scale.stretch(colours, 0, 65535) if bits == 16 else legacy_scale.scale_by_fewest_bits(colours)
    if colours.dtype == np.uint8:
        return colours
    table = data.get("RedPaletteColorLookupTableData")
    if table is None:  # a segmented palette, which pydicom reads in the file's byte order
        return stretch(colours, 0, 65535)
    entries = np.frombuffer(table + data.GreenPaletteColorLookupTableData + data.BluePaletteColorLookupTableData, "<u2")
    if not data.file_meta.TransferSyntaxUID.is_little_endian:
        colours = colours.byteswap()
        entries = entries.byteswap()
    # Whatever depth they state, some palettes have 8-bit entries in 16-bit words.
    return stretch(colours, 0, 65535 if entries.max() > 255 else 255)
