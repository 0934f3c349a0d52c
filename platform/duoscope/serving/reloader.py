"""The model that a replica answers with, kept in step with the registry."""

import gc
import json
import logging
import os
import shutil
import threading
import time
from pathlib import Path
from typing import NamedTuple

from duoscope.data.privacy.paths import public_name
from duoscope.errors import redacted
from duoscope.host.workspace import atomically, workspace_or_temporary
from duoscope.models.base import Model
from duoscope.models.loading import open_model
from duoscope.storage.model_format import fingerprint
from duoscope.workflows.registry.resolve import is_folder

POLL_SECONDS = 1.0
RETRY_SECONDS = 30.0
_log = logging.getLogger("ray.serve")


class _Revision(NamedTuple):
    """Changes whenever a name comes to stand for other files: by a promotion, a purge, or a new model of that name."""

    version: str
    run_id: str
    revision: str


class _LastServed:
    """A note of the version that this node served last for a reference, for replicas that start during an outage."""

    def __init__(self, reference: str) -> None:
        from duoscope.tracking.store import tracking_uri

        self.downloads = workspace_or_temporary("serving")
        self._file = self.downloads / f"{fingerprint(tracking_uri(), reference)}.json"

    def read(self) -> tuple[Path, str] | None:
        """The version's folder and name."""
        try:
            folder, name = json.loads(self._file.read_bytes())
        except (OSError, ValueError):
            return None
        if os.path.isabs(folder):  # noqa: PTH117 (it may lead to the workspace that this one was copied from)
            return None
        return Path(os.path.normpath(self.downloads / folder)), name

    def replace(self, folder: Path, name: str) -> None:
        """Also deletes the last one's download, which may hold what has since been purged."""
        last = self.read()
        with atomically(self._file) as scratch:
            scratch.write_text(json.dumps([os.path.relpath(folder, self.downloads), name]))
        if last and last[0] != folder and last[0].is_relative_to(self.downloads):
            # Requests that still use that version have its files mapped.
            download = last[0].relative_to(self.downloads).parts[0]
            shutil.rmtree(self.downloads / download, ignore_errors=True)


class ModelReloader:
    """A request reads `model` once, so its classifier and its index are one version's, whatever happens meanwhile."""

    model: Model

    def __init__(self, reference: str, threshold: float | None, working_folder: Path) -> None:
        """An exported folder is looked for from `working_folder`, and is not followed."""
        self.reference = reference
        self.threshold = threshold
        #: Why `model` may not be what the reference stands for now.
        self.problem: str | None = None
        self._serving: _Revision | None = None
        self._failed: _Revision | None = None
        self._retry_at = 0.0
        if is_folder(reference, working_folder):
            self.model = self._open(working_folder / Path(reference).expanduser(), public_name(reference))
        else:
            self._start_following()

    def _start_following(self) -> None:
        self._last_served = _LastServed(self.reference)
        self.refresh()
        if self._serving is None:
            last = self._last_served.read()
            if last is None:
                raise RuntimeError(self.problem)
            self.model = self._open(*last)
        threading.Thread(target=self._follow, daemon=True, name="reloader").start()

    def _follow(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            self.refresh()

    def _open(self, folder: Path, name: str) -> Model:
        model = open_model(folder, name)
        model.files.verify()
        if self.threshold:
            model.threshold = self.threshold
        model.warm_up()
        return model

    def refresh(self) -> None:
        """Take up the version that the reference stands for now, once it has loaded whole and answered a query.

        Whatever goes wrong, the old version goes on serving.
        """
        from duoscope.tracking import registry

        try:
            version = registry.resolve(self.reference)
        except Exception as error:
            self._report(f"{self.reference} could not be looked up", error)
            return
        wanted = _Revision(str(version), version.run_id, version.revision)
        if wanted == self._failed and time.monotonic() < self._retry_at:
            return
        try:
            if wanted != self._serving:
                self._switch_to(wanted, version.folder(self._last_served.downloads))
        except Exception as error:
            self._failed = wanted
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._report(f"{version} did not load", error)
        else:
            self.problem = None

    def _switch_to(self, revision: _Revision, folder: Path) -> None:
        self.model = self._open(folder, revision.version)
        self._serving = revision
        self._last_served.replace(folder, revision.version)
        gc.unfreeze()  # Ray Serve exempts what exists at start-up, the first model included
        gc.collect()

    def _report(self, problem: str, cause: Exception) -> None:
        if problem != self.problem:
            _log.warning("%s: %s", problem, redacted(str(cause)))
        self.problem = problem
