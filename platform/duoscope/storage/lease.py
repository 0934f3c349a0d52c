"""A lock between machines that share only a folder, which in S3 has no locks, and no clock that all agree on.

Each claimant keeps rewriting a file of its own. One whose file stops changing is gone, and its claim lapses.
"""

import itertools
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice
from duoscope.host.workspace import workspace
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import fingerprint

BEAT_SECONDS = 2.0
LAPSE_SECONDS = 30.0
_HOLDING = b"holding"
_WAITING = b"waiting"


@contextmanager
def lease(folder: Folder) -> Iterator[bool]:
    """Yield whether this workspace holds the lease in `folder`. Its own processes need a lock of their own as well."""
    claim = _Claim(folder)
    stop = threading.Event()
    renewing = threading.Thread(target=claim.renew_until, args=[stop], daemon=True, name="lease")
    try:
        is_held = claim.acquire()
        if is_held:
            renewing.start()
        yield is_held
    finally:
        stop.set()
        if renewing.is_alive():
            renewing.join()
        with suppress(DuoscopeError):  # it then lapses
            folder.delete(claim.name)


class _Claim:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        # The same for a job that is run again in the same place, which then need not wait for its own claim to lapse.
        here = workspace().resolve()
        self.name = fingerprint(socket.gethostname(), psutil.boot_time(), str(here), here.stat().st_ino)
        self._beats = itertools.count(time.time_ns())

    def acquire(self) -> bool:
        """Watch the other claims until each has gone or lapsed, or one turns out to come first."""
        # Each rival's last beat, and when it was first seen.
        seen: dict[str, tuple[bytes, float]] = {}
        for attempt in itertools.count():
            self._beat(_WAITING)  # before looking, so that of two who come at once at least one sees the other
            rivals = self._rivals()
            if not rivals:
                break
            if attempt == 0:
                notice(f"Another machine has run this job. Watching for up to {LAPSE_SECONDS:.0f} s if it still does.")
            for name, beat in rivals.items():
                last_beat, since = seen.setdefault(name, (beat, time.monotonic()))
                if beat != last_beat:
                    if beat.startswith(_HOLDING) or name < self.name:
                        return False
                    seen[name] = (beat, time.monotonic())
                elif time.monotonic() - since > LAPSE_SECONDS:
                    self.folder.delete(name)
            time.sleep(BEAT_SECONDS / 2)
        self._beat(_HOLDING)
        return True

    def renew_until(self, stop: threading.Event) -> None:
        while not stop.wait(BEAT_SECONDS):
            with suppress(DuoscopeError):  # a short outage of the storage
                self._beat(_HOLDING)

    def _beat(self, state: bytes) -> None:
        self.folder.write(self.name, b"%s %d" % (state, next(self._beats)))

    def _rivals(self) -> dict[str, bytes]:
        beats = {name: self.folder.read(name) for name in self.folder.names() if name != self.name}
        return {name: beat for name, beat in beats.items() if beat is not None}
