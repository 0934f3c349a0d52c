"""A pydicom decoding plug-in for the JPEG family, on imagecodecs.

Of pydicom's own plug-ins for lossless and 12-bit JPEG, one is GPL and the other aborts the process on a corrupt file.
"""

from typing import cast

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

NAME = "duoscope"
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
SYNTAXES = frozenset([*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *_JPEG_2000])


def is_available(syntax: str) -> bool:
    """pydicom asks this of every plug-in."""
    return syntax in SYNTAXES


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    """One compressed frame's pixels, in the type and the size that the DICOM header states."""
    # A buffer of the size that the DICOM header states refuses a stream that claims more.
    size = runner.rows * runner.columns * runner.samples_per_pixel * runner.pixel_dtype.itemsize
    out = cast(np.ndarray, bytearray(size))  # imagecodecs takes any buffer, though its types say an array
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(frame, out=out)
    elif runner.transfer_syntax in uid.JPEGTransferSyntaxes:
        if b"\xff\xd9" not in frame[-256:]:  # libjpeg would fill in the rest with grey
            raise ValueError("its JPEG data is cut short")
        # With the same space on both sides nothing is converted: pydicom does that, as the DICOM header says.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space, out=out)
    else:
        values = imagecodecs.jpeg2k_decode(frame, out=out)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    if values.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("its compressed picture has another size than its header says")
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
    return values.astype(runner.pixel_dtype).tobytes()


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(NAME, (__name__, "decode_frame"))
