"""Telling DICOM and NIfTI files by their first bytes, without loading their libraries."""

import re
import zlib

#: How many bytes `is_dicom` looks at.
DICOM_START = 132
GZIP = b"\x1f\x8b"

#: A file without a preamble begins with an early element of group 2 or 8: its tag, then its type or a short length.
_FIRST_ELEMENT = re.compile(
    rb"[\x02\x08]\x00[\x00-\x70]\x00(UL|OB|UI|CS|DA|TM|SH|LO|[\x00-\x80]\x00\x00\x00)"  # little-endian
    rb"|\x00\x08\x00[\x00-\x70](UL|UI|CS|DA|TM|SH|LO)"  # big-endian
)
_NIFTI_START = 348


def has_dicom_preamble(content: bytes) -> bool:
    return content[DICOM_START - 4 : DICOM_START] == b"DICM"


def is_dicom(content: bytes) -> bool:
    return has_dicom_preamble(content) or _FIRST_ELEMENT.match(content) is not None


def nifti_version(content: bytes) -> int | None:
    """1 or 2 for a NIfTI file, which may be gzipped."""
    if content.startswith(GZIP):
        try:
            content = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(content[: 2**16], _NIFTI_START)
        except zlib.error:
            return None
    if content[_NIFTI_START - 4 : _NIFTI_START] == b"n+1\0":
        return 1
    return 2 if content[4:8] == b"n+2\0" else None
