"""DICOM frames as a viewer shows them. Import it only on meeting such a file: pydicom is slow to load."""

import io
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image
from pydicom import Dataset, dcmread, pixels, uid
from pydicom.filereader import read_dataset

from duoscope.data.images import dicom_codecs
from duoscope.data.images.pixels import BadImage, Limits, stretch, to_eight_bits

# pydicom's warnings quote the values of fields, which may be a patient's.
warnings.filterwarnings("ignore", module="pydicom")

_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_COLOUR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BadImage:
        raise
    except Exception as error:  # a damaged header makes pydicom raise nearly anything
        reason = str(error).strip().rpartition("\n")[2].strip().removeprefix(f"{dicom_codecs.NAME}: ")
        raise BadImage(f"it is a corrupt or unsupported DICOM file ({reason[:200]})") from None


class Dicom:
    def __init__(self, content: bytes, limits: Limits) -> None:
        with _explained():
            _check_inflation(content, limits)
            self._data = data = dcmread(io.BytesIO(content))
            if "Rows" not in data or not any(name in data for name in _PIXELS):
                raise BadImage("it is a DICOM file without an image: a report or a plan, or one that is cut short")
            self.frames = max(int(data.get("NumberOfFrames") or 1), 1)
            self.size = data.Columns, data.Rows
            limits.check(data.Rows * data.Columns, self.frames, self.frames * data.Rows * data.Columns)
            if data.SamplesPerPixel != (3 if data.PhotometricInterpretation in _COLOUR else 1):
                raise BadImage(f"its DICOM colour model, {data.PhotometricInterpretation}, is not supported")
            patient, study = (str(data.get(name) or "").strip() for name in ("PatientID", "StudyInstanceUID"))
            patient = "" if re.fullmatch(r"(?i)anon(ymous|ymi[sz]ed)?|unknown|none|n/?a|0+", patient) else patient
            #: For `patients.pseudonym` alone. Where the id was blanked, a study's images still belong together.
            self.patient = patient or study or None

    def frame(self, index: int) -> Image.Image:
        data = self._data
        with _explained():
            plugin = dicom_codecs.NAME if data.file_meta.get("TransferSyntaxUID") in dicom_codecs.SYNTAXES else ""
            values = pixels.pixel_array(data, index=index, decoding_plugin=plugin)
            if data.PhotometricInterpretation in _COLOUR:
                return Image.fromarray(stretch(values, 0, 2**data.BitsStored - 1))
            if data.PhotometricInterpretation == "PALETTE COLOR":
                values = pixels.apply_color_lut(values, data)
                deep = data.RedPaletteColorLookupTableDescriptor[2] == 16
                return Image.fromarray(stretch(values, 0, 65535) if deep else to_eight_bits(values))
            grey = self._grey(values, index)
            # A MONOCHROME1 radiograph says INVERSE as well, of the same one inversion.
            inverse = data.PhotometricInterpretation == "MONOCHROME1" or data.get("PresentationLUTShape") == "INVERSE"
            return Image.fromarray(255 - grey if inverse else grey)

    def _grey(self, stored: np.ndarray, index: int) -> np.ndarray:
        rescale, view = (
            self._macro("PixelValueTransformationSequence", index),
            self._macro("FrameVOILUTSequence", index),
        )
        if rescale.get("ModalityLUTSequence"):
            values = pixels.apply_modality_lut(stored.astype(np.int64), self._with(rescale, "ModalityLUTSequence"))
        else:
            slope, intercept = float(rescale.get("RescaleSlope") or 1), float(rescale.get("RescaleIntercept") or 0)
            values = stored if (slope, intercept) == (1, 0) else stored * slope + intercept

        if view.get("VOILUTSequence") and "LUTData" in (table := view.VOILUTSequence[0]):
            looked_up = pixels.apply_voi(np.rint(values).astype(np.int64), self._with(view, "VOILUTSequence"))
            top = 2 ** table.LUTDescriptor[2] - 1
            return stretch(looked_up, 0, max(top, int(looked_up.max())))
        centre, width = _first(view, "WindowCenter"), _first(view, "WindowWidth")
        if centre is not None and width is not None and width > 0:
            window = Dataset()  # described as 8 bits, so that pydicom's window gives 0-255
            window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 8, 0
            window.WindowCenter, window.WindowWidth = centre, width
            function = view.get("VOILUTFunction") or "LINEAR"
            window.VOILUTFunction = "LINEAR_EXACT" if function == "LINEAR" and width < 1 else function
            return stretch(pixels.apply_windowing(np.nan_to_num(values), window), 0, 255)
        if values is not stored:  # in physical units, which have no usual range
            return stretch(values, float(values.min()), float(values.max()))
        bits = self._data.get("BitsStored") or 8
        return stretch(stored, 0, 2**bits - 1) if bits < 8 and stored.dtype.kind == "u" else to_eight_bits(stored)

    def _macro(self, name: str, index: int) -> Dataset:
        """An enhanced file keeps its rescale and window with each frame, or with all; an older one at the top."""
        for sequence, position in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
            groups = self._data.get(sequence) or []
            if position < len(groups) and groups[position].get(name):
                return groups[position][name][0]
        return self._data

    def _with(self, source: Dataset, name: str) -> Dataset:
        """A data set of just the look-up table `name`, with the file's byte order."""
        table = Dataset()
        table.update(source[name][0])
        # pydicom indexes a table in the type of its entries, which would wrap around in a long 8-bit one.
        table.add_new("LUTDescriptor", "US or SS", [*table.LUTDescriptor[:2], 16])
        holder = Dataset()
        holder.file_meta = self._data.file_meta
        holder.add_new(name, "SQ", [table])
        return holder


def _first(data: Dataset, name: str) -> Any:
    if name not in data or not data[name].VM:
        return None
    return data[name].value[0] if data[name].VM > 1 else data[name].value


def _check_inflation(content: bytes, limits: Limits) -> None:
    """pydicom inflates a deflated file whole, however large it grows."""
    file = io.BytesIO(content)
    file.seek(132)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while block := file.read(2**14):
            if (size := size + len(inflater.decompress(block))) > limits.file_bytes:
                raise BadImage(f"it inflates to over the limit of {limits.file_bytes // 2**20:,} MiB")
