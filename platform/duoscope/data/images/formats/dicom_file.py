"""Parsing a DICOM file, and the fields that tie it to others."""

import io
import math
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_dataset

from duoscope.data.images.formats.base import DicomHeader, SlicePlace
from duoscope.data.images.formats.signatures import DICOM_START, has_dicom_preamble
from duoscope.data.images.limits import BadImage, Limits, NotAnImage

# pydicom's warnings quote the values of fields, which may be a patient's.
warnings.filterwarnings("ignore", module="pydicom")

#: Tomographic modalities, whose numbered files are slices even where they state no position.
_SLICED = frozenset({"CT", "MR", "PT", "OPT", "OCT", "IVOCT"})
#: Projections and photographs. Those of one series are separate views, whatever positions they state.
_SEPARATE_VIEWS = frozenset({"CR", "DX", "MG", "RG", "IO", "PX", "XA", "RF", "XC", "OP", "ES", "GM", "SM", "DMS"})


@contextmanager
def explained() -> Iterator[None]:
    """Turn whatever pydicom makes of a bad file into a reason."""
    try:
        yield
    except BadImage:
        raise
    except Exception as error:  # a damaged header makes pydicom raise nearly anything
        last_line = str(error).strip().rpartition("\n")[2]
        reason = last_line.strip().removeprefix("duoscope: ")  # the name of our decoding plug-in
        raise BadImage(f"it is a corrupt or unsupported DICOM file ({reason[:200]})") from None


def parse(content: bytes, limits: Limits) -> Dataset:
    """The data set of a file, with or without the preamble and the file meta group."""
    _check_inflation(content, limits)
    data = dcmread(io.BytesIO(content), force=True)
    if "TransferSyntaxUID" not in data.file_meta:
        data.file_meta.TransferSyntaxUID = _uncompressed_syntax(data)
    return data


def _uncompressed_syntax(data: Dataset) -> uid.UID:
    implicit, little_endian = data.original_encoding
    if implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian


def _check_inflation(content: bytes, limits: Limits) -> None:
    """pydicom inflates a deflated file whole, however large it grows."""
    file = io.BytesIO(content)
    file.seek(DICOM_START if has_dicom_preamble(content) else 0)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    size = 0
    for block in iter(lambda: file.read(2**14), b""):
        size += len(inflater.decompress(block))
        limits.check_inflated(size)


def require_image(data: Dataset) -> None:
    """Raise `NotAnImage` for a report, a PDF, a plan and the like, and `BadImage` for an image without its pixels."""
    if "Rows" in data and any(name in data for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        return
    sop_class = uid.UID(data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID") or "")
    if sop_class.keyword and "Storage" in sop_class.name and "Image" not in sop_class.name:
        is_other_object = "Rows" not in data or "Spectroscopy" in sop_class.name
    else:
        is_other_object = sop_class.is_private and "Rows" not in data and "SeriesInstanceUID" in data
    if is_other_object:
        raise NotAnImage("it is a DICOM file without an image, such as a report, a PDF or a plan")
    raise BadImage("it is a DICOM file without an image; it may be cut short")


def text_of(data: Dataset, name: str) -> str:
    return str(data.get(name) or "").strip()


def read_header(data: Dataset, frames: int) -> DicomHeader:
    series = text_of(data, "SeriesInstanceUID")
    name = " ".join(text_of(data, "PatientName").casefold().replace("^", " ").split())
    return DicomHeader(
        patient=text_of(data, "PatientID"),
        person=f"{name}\t{text_of(data, 'PatientBirthDate')}" if name else "",
        study=text_of(data, "StudyInstanceUID"),
        series=series,
        place=_slice_place(data, series) if series and frames == 1 else None,
    )


def _slice_place(data: Dataset, series: str) -> SlicePlace | None:
    modality = text_of(data, "Modality")
    if modality in _SEPARATE_VIEWS or "LOCALIZER" in text_of(data, "ImageType"):
        return None
    instance = _numbers(data, "InstanceNumber", 1)
    origin = _numbers(data, "ImagePositionPatient", 3)
    axes = _numbers(data, "ImageOrientationPatient", 6) if origin else []
    stack: tuple[object, ...] = (series, data.Rows, data.Columns)
    if axes:
        plane, position = _along_normal(origin, axes)
        stack = (*stack, plane)
    elif origin:
        position = origin[2]
    elif modality in _SLICED:
        location = _numbers(data, "SliceLocation", 1)
        if not location and not instance:
            return None
        position = location[0] if location else 0.0
    else:
        return None
    return SlicePlace(stack, round(position, 3), int(instance[0]) if instance else 0)


def _along_normal(origin: list[float], axes: list[float]) -> tuple[int, float]:
    """The patient's axis that a slice most nearly faces, and how far along its normal it lies.

    The slices of one stack may be tilted a little against each other, as a spine's are, and still face one axis.
    """
    row_x, row_y, row_z, column_x, column_y, column_z = axes
    normal = [
        row_y * column_z - row_z * column_y,
        row_z * column_x - row_x * column_z,
        row_x * column_y - row_y * column_x,
    ]
    largest = max(normal, key=abs)
    distance = sum(part * coordinate for part, coordinate in zip(normal, origin, strict=True))
    return normal.index(largest), distance if largest > 0 else -distance


def _numbers(data: Dataset, name: str, count: int) -> list[float]:
    """The field's `count` numbers, or none if it is absent or malformed: that is no reason to refuse the image."""
    try:
        value = data.get(name)
        numbers = [float(part) for part in (value if count > 1 else [value])]
    except (TypeError, ValueError):
        return []
    return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else []
