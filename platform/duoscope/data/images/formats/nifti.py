"""NIfTI-1 and NIfTI-2 volumes, plain or gzipped, through nibabel."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import nibabel
import numpy as np
from nibabel import orientations
from nibabel.spatialimages import HeaderDataError
from numpy.lib.recfunctions import structured_to_unstructured
from PIL import Image

from duoscope.data.images.formats.base import Reader
from duoscope.data.images.limits import BadImage, Limits
from duoscope.data.images.pixels import DeepPixels, from_array

#: The directions in which the slices, the rows and the columns run. They are those in which DICOM files are stored:
#: the patient's right, or in a sagittal slice their front, is on the picture's left.
_AXIAL, _CORONAL, _SAGITTAL = ("S", "P", "L"), ("P", "I", "L"), ("R", "I", "P")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HeaderDataError, OSError, EOFError, zlib.error, ValueError, LookupError, ArithmeticError) as error:
        raise BadImage(f"it is a corrupt or unsupported NIfTI file ({error})") from None


class NiftiReader(Reader):
    """The frames are the slices of the first volume, and then those of each later one in a 4-D file."""

    format = "NIfTI"

    def __init__(self, content: bytes, limits: Limits, *, version: int, gzipped: bool) -> None:
        self._content = content
        self._gzipped = gzipped
        header_class = nibabel.Nifti1Header if version == 1 else nibabel.Nifti2Header
        with _explained():
            header = header_class(self._first_bytes(header_class.template_dtype.itemsize), check=False)
            shape = tuple(map(int, header.get_data_shape()))
            if len(shape) < 2 or min(shape) < 1:
                raise BadImage(f"it is a NIfTI file of shape {shape}, which is no image")
            self._shape = (*(*shape, 1)[:3], math.prod(shape[3:]))
            self._dtype = header.get_data_dtype()
            self._start = max(header.get_data_offset(), header.single_vox_offset)
            slope, intercept = header.get_slope_inter()
            self._rescale = None if slope is None or (slope, intercept) == (1, 0) else (slope, intercept)
            self._turn = _turn_to_slices(header, self._shape[:3])
        if self._dtype.kind not in "uif" and not self._dtype.names:
            raise BadImage(f"its voxels are {self._dtype.name}; save their magnitude as real numbers")

        self._slices, height, width = (self._shape[axis] for axis in np.argsort(self._turn[:, 0]))
        frames = self._slices * self._shape[3]
        limits.check(height * width, frames, frames * height * width)
        self._end = self._start + math.prod(self._shape) * self._dtype.itemsize
        limits.check_inflated(self._end)
        self.sizes = [(width, height)] * frames

    def is_deep(self, index: int) -> bool:
        return not self._dtype.names and (self._dtype != np.uint8 or self._rescale is not None)

    def read(self, index: int, *, legacy: bool = False) -> Image.Image | DeepPixels:
        volume, position = divmod(index, self._slices)
        values = np.ascontiguousarray(self._voxels[position, :, :, volume])
        if self._dtype.names:
            return from_array(structured_to_unstructured(values)[..., :3])
        if self._rescale:
            slope, intercept = self._rescale
            values = values.astype(np.float64) * slope + intercept
        return from_array(values)

    def release(self) -> None:
        vars(self).pop("_voxels", None)

    @cached_property
    def _voxels(self) -> np.ndarray:
        """(slices, height, width, volumes) as stored. The file is inflated once, when a frame is first read."""
        with _explained():
            # Asking for one byte more makes gzip reach the end, where it checks its checksum.
            content = self._first_bytes(self._end + 1) if self._gzipped else self._content
            if len(content) < self._end:
                raise BadImage("it is a NIfTI file that is cut short")
            voxels = np.ndarray(self._shape, self._dtype, content, self._start, order="F")
            return orientations.apply_orientation(voxels, self._turn)

    def _first_bytes(self, count: int) -> bytes:
        if self._gzipped:
            return gzip.GzipFile(fileobj=io.BytesIO(self._content)).read(count)
        return self._content[:count]


def _turn_to_slices(header: nibabel.Nifti1Header, shape: tuple[int, ...]) -> np.ndarray:
    """(3, 2) nibabel's transform from the stored axes to slices, rows and columns.

    The slices are axial, unless the scan was plainly made in another plane: it is one slice, or its slices are thick.
    """
    affine = header.get_best_affine()
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        affine = np.diag([-1.0, 1, 1, 1])  # what nibabel takes for a file that states none
    stored = orientations.io_orientation(affine)
    spacing = np.where(np.array(shape) == 1, np.inf, np.linalg.norm(affine[:3, :3], axis=0))
    plane = _AXIAL
    if spacing.max() >= 2 * np.median(spacing):
        plane = (_SAGITTAL, _CORONAL, _AXIAL)[int(stored[spacing.argmax(), 0])]
    return orientations.ornt_transform(stored, orientations.axcodes2ornt(plane))
