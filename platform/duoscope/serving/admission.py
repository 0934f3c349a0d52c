"""Which requests a replica takes on. Each kind waits in a queue of its own, so that none can starve another."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from fastapi import HTTPException

from duoscope.serving.errors import BUSY

UPLOAD_SECONDS = 60
_MOST_BYTES_ARRIVING = 256 * 2**20
#: A request takes one place for each so many bytes, frames or pixels, whichever gives the most.
_BYTES_A_PLACE = 4 * 2**20
_FRAMES_A_PLACE = 8
_PIXELS_A_PLACE = 8_000_000


@dataclass(frozen=True)
class Size:
    """Of a request's images. The frames and pixels are known once the files' headers have been read."""

    bytes: int
    frames: int = 0
    pixels: int = 0

    @property
    def places(self) -> int:
        shares = (self.bytes / _BYTES_A_PLACE, self.frames / _FRAMES_A_PLACE, self.pixels / _PIXELS_A_PLACE)
        return max(math.ceil(max(shares)), 1)

    @property
    def is_large(self) -> bool:
        """Whether it would hold other requests up. A photograph or a radiograph would not."""
        return self.frames > _FRAMES_A_PLACE or self.pixels > 2 * _PIXELS_A_PLACE


class Queue:
    """A number of places. Only the event loop uses it, so it needs no lock."""

    def __init__(self, places: int) -> None:
        self.places = places
        self.taken = 0

    @contextmanager
    def holding(self, count: int) -> Iterator[None]:
        """Hold `count` places, or answer 503. An empty queue takes a request of any size."""
        if self.taken and self.taken + count > self.places:
            raise HTTPException(503, BUSY)
        self.taken += count
        try:
            yield
        finally:
            self.taken -= count


@dataclass(eq=False)
class Upload:
    """A request whose body is still arriving."""

    deadline: asyncio.Timeout
    size: int = 0
    dropped: bool = False


class Uploads:
    """The bodies that are arriving. When there are too many, the one that has been silent longest is dropped.

    Refusing the newest instead would let stalled clients keep everyone else out.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._bytes = 0
        # An ordered set, with the longest silent first.
        self._arriving: dict[Upload, None] = {}

    @asynccontextmanager
    async def receiving(self) -> AsyncIterator[Upload]:
        upload = Upload(asyncio.timeout(UPLOAD_SECONDS))
        try:
            async with upload.deadline:
                self.heard_from(upload, 0)
                yield upload
        except TimeoutError:
            if upload.dropped:
                raise HTTPException(503, BUSY) from None
            raise HTTPException(408, f"The request took more than {UPLOAD_SECONDS} seconds to arrive.") from None
        finally:
            self._forget(upload)

    def heard_from(self, upload: Upload, size: int) -> None:
        """Note that `size` bytes of the upload have arrived so far."""
        if upload.dropped:
            return
        self._forget(upload)
        upload.size = size
        self._bytes += size
        self._arriving[upload] = None
        while len(self._arriving) > self._most or self._bytes > _MOST_BYTES_ARRIVING:
            self._drop(next(iter(self._arriving)))

    def _drop(self, upload: Upload) -> None:
        self._forget(upload)
        upload.dropped = True
        if not upload.deadline.expired():
            upload.deadline.reschedule(0)

    def _forget(self, upload: Upload) -> None:
        if upload in self._arriving:
            del self._arriving[upload]
            self._bytes -= upload.size


class Admission:
    """A replica's queues, and the threads that decode for them."""

    def __init__(self, places: int) -> None:
        self.uploads = Uploads(places)
        #: Requests without an image, which have nothing to decode.
        self.text = Queue(places)
        self.images = Queue(places)
        self.image_decoders = ThreadPoolExecutor(2, "decoder")
        #: Volumes and huge pictures. They take turns on one thread, so only one is being decoded at any time.
        self.large = Queue(places)
        self.large_worker = ThreadPoolExecutor(1, "large")

    @staticmethod
    def most_requests(places: int) -> int:
        """How many requests a replica can have under way, with some room for the routes that wait in no queue."""
        return 4 * places + 16
