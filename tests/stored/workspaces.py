"""The earlier releases' workspaces, which also spare other tests the time of making a store and models."""

import json
import tarfile
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from lzma import decompress
from pathlib import Path

from tests.support import read_rows, write_rows

RELEASES = ["0.1.0", "0.2.0", "0.3.0"]
#: The settings of a build that takes a fraction of a second.
TINY_BUILD = {"features": "cld,text", "svm": {"C": [10], "gamma": [0.5], "folds": 2}}


@dataclass
class Workspace:
    """Holds the pipelines `figures:1` and `:2` and the networks `scans:1` and `:2`, of 32 synthetic phantoms.

    From 0.2.0 on, `figures:2` is `figures:1` with one item removed.
    """

    root: Path

    @property
    def home(self):
        return self.root / "home"

    @property
    def manifest(self):
        return self.root / "data/phantoms.csv"

    @property
    def rows(self):
        return read_rows(self.manifest)

    @property
    def answers(self):
        return json.loads((self.root / "answers.json").read_text())

    def new_items(self, prefix, count=2):
        """A manifest of items that no index has."""
        rows = [row | {"id": f"{prefix}-{n}", "caption": f"{prefix} {n}"} for n, row in enumerate(self.rows[:count])]
        return write_rows(self.root / f"{prefix}.csv", rows)


@cache
def _archive(release):
    return decompress(Path(__file__).with_name(f"workspace-{release}.tar.xz").read_bytes())


def unpack(root, monkeypatch, release=RELEASES[-1]):
    """Restore a release's workspace under `root`, which is not where it was made, and use it."""
    with tarfile.open(fileobj=BytesIO(_archive(release))) as archive:
        archive.extractall(root, filter="data")
    monkeypatch.setenv("DUOSCOPE_HOME", str(root / "home"))
    return Workspace(root)


def contents(folder):
    """Every file's bytes. Reading a store may touch SQLite's own files beside it, which hold no change."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.endswith(("-shm", "-wal"))]
    return {path: path.read_bytes() for path in files}
