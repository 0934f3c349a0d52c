"""The most that an image file may hold, and the error for one that cannot be used."""

from dataclasses import dataclass

from duoscope.storage.archives import Unreadable


class BadImage(Unreadable):
    """An image that cannot be used. The message is the reason alone; callers say which image it was."""


class NotAnImage(BadImage):
    """A sound file that holds something else, such as a DICOM report. In a folder, it is passed over."""


@dataclass(frozen=True)
class Limits:
    """The most that one file may hold. They are checked on its headers, before the work of decoding."""

    #: Of one frame.
    pixels: int = 80_000_000
    frames: int = 10_000
    #: Of all the frames together.
    total_pixels: int = 4_000_000_000
    #: Of the file, and of what it inflates to.
    file_bytes: int = 2**30

    def check(self, pixels: int, frames: int = 1, total_pixels: int = 0) -> None:
        if pixels > self.pixels:
            raise BadImage(f"it is too large: the limit is {self.pixels:,} pixels")
        if frames > self.frames:
            raise BadImage(f"it has too many frames: the limit is {self.frames:,}")
        if total_pixels > self.total_pixels:
            raise BadImage(f"its frames are too large together: the limit is {self.total_pixels:,} pixels")

    def check_inflated(self, size: int) -> None:
        if size > self.file_bytes:
            raise BadImage(f"it inflates to over the limit of {self.file_bytes // 2**20:,} MiB")


LIMITS = Limits()
