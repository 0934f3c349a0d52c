"""What the reader of a format must do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from PIL import Image

from duoscope.data.images.pixels import DeepPixels, Size, is_constant


@dataclass(frozen=True)
class SlicePlace:
    """Where a DICOM file of one slice lies in its series."""

    #: The same for the slices that stack: their series, size and orientation.
    stack: tuple[object, ...]
    #: In millimetres along the stack, or 0 if the file does not say.
    position: float
    #: The order in which the slices were made.
    instance: int


@dataclass(frozen=True, repr=False)
class DicomHeader:
    """The fields that tie DICOM files together; empty where a file has none. They are never stored or shown."""

    patient: str = ""
    #: The patient's name, a tab and their date of birth, which tell apart the people who share an id.
    person: str = ""
    study: str = ""
    series: str = ""
    #: None for what is no slice of a volume, such as a radiograph.
    place: SlicePlace | None = None


class Reader(ABC):
    """An opened file. Opening reads its headers and checks the limits; frames are decoded one at a time."""

    #: Such as `PNG`.
    format: str
    #: One for each frame.
    sizes: list[Size]
    header: DicomHeader | None = None

    @abstractmethod
    def read(self, index: int, *, legacy: bool = False) -> Image.Image | DeepPixels:
        """A frame that the caller may change. With `legacy`, as preprocessing versions 1 and 2 read it."""

    @abstractmethod
    def is_deep(self, index: int) -> bool:
        """Whether `read` gives `DeepPixels`, from the headers alone."""

    def check(self, index: int) -> bool:
        """Raise unless the frame is whole, at the least cost. Returns whether it is blank."""
        return is_constant(self.read(index))

    def release(self) -> None:  # noqa: B027 (most formats keep nothing)
        """Let go of whatever was decoded to make the next frame quick to read."""
