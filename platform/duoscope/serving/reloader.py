"""The model that a replica answers with, kept in step with the registry."""

import gc
import json
import logging
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from duoscope.data.privacy.paths import public_name
from duoscope.errors import redacted
from duoscope.host.workspace import atomically, workspace
from duoscope.models.base import Model
from duoscope.models.loading import open_model
from duoscope.storage.model_format import MANIFEST, fingerprint
from duoscope.workflows.registry.resolve import is_folder

POLL_SECONDS, RETRY_SECONDS = 1.0, 30.0
_log = logging.getLogger("ray.serve")


class ModelReloader:
    """A request reads `model` once, so its classifier and its index are one version's, whatever happens meanwhile."""

    model: Model

    def __init__(self, reference: str, threshold: float | None, here: Path) -> None:
        """A relative folder is looked for from `here`."""
        self.reference, self.threshold = reference, threshold
        #: Why `model` may not be what the reference stands for now.
        self.problem: str | None = None
        self._serving: tuple[str, ...] = ()
        self._failed: tuple[tuple[str, ...], float] = (), 0.0
        if is_folder(reference) or (here / reference / MANIFEST).is_file():
            self.model = self._open(here / Path(reference).expanduser(), public_name(reference))
            return
        from duoscope.tracking.store import tracking_uri

        self._note = workspace("serving") / f"{fingerprint(tracking_uri(), reference)}.json"
        self.refresh()
        if not self._serving:  # a replica that starts during an outage serves what this node served last
            if (last := self._last()) is None:
                raise RuntimeError(self.problem)
            self.model = self._open(*last)
        threading.Thread(target=self._follow, daemon=True, name="keeper").start()

    def _open(self, folder: Path, name: str) -> Model:
        model = open_model(folder, name)
        model.files.verify()
        model.threshold = self.threshold or model.threshold
        model.warm_up()
        return model

    def _last(self) -> tuple[Path, str] | None:
        with suppress(OSError):
            folder, name = json.loads(self._note.read_bytes())
            return Path(folder), name
        return None

    def _follow(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            self.refresh()

    def refresh(self) -> None:
        """Take up the version that the reference stands for now, once it has loaded whole and answered a query."""
        from duoscope.tracking import registry

        wanted: tuple[str, ...] = ()
        try:
            version = registry.resolve(self.reference)
            wanted = str(version), version.run_id, version.revision
            if wanted == self._failed[0] and time.monotonic() < self._failed[1]:
                return
            if wanted != self._serving:
                self.model, self._serving = (
                    self._open(folder := version.folder(self._note.parent), str(version)),
                    wanted,
                )
                self._forget_all_but(folder)
            self.problem = None
        except Exception as error:  # whatever it is, the old version goes on serving
            self._failed = wanted, time.monotonic() + RETRY_SECONDS
            problem = f"{wanted[0]} did not load" if wanted else f"{self.reference} could not be looked up"
            if problem != self.problem:
                _log.warning("%s: %s", problem, redacted(str(error)))
            self.problem = problem

    def _forget_all_but(self, folder: Path) -> None:
        """An old version's download may hold what has since been purged. Its users have its files mapped."""
        last = self._last()
        with atomically(self._note) as scratch:
            scratch.write_text(json.dumps([str(folder), self.model.name]))
        if last and last[0] != folder and last[0].is_relative_to(downloads := self._note.parent):
            shutil.rmtree(downloads / last[0].relative_to(downloads).parts[0], ignore_errors=True)
        gc.unfreeze()  # Ray Serve exempts what exists at start-up, the first model included
        gc.collect()
