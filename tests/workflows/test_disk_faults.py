"""A read-only workspace, a full disk and a damaged store. Root ignores permissions, so two are real mounts."""

import os
import subprocess
import sys

import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.workflows.registry.gc import gc
from tests.stored.workspaces import unpack

#: Runs with the workspace on a small disk of its own, which no other process sees.
ON_A_FAULTY_DISK = """
import os, shutil, subprocess, sys
from pathlib import Path

import pytest

import duoscope
from duoscope.workflows.registry.gc import gc
from duoscope.workflows.registry.promotion import promote, rollback
from tests.stored.workspaces import TINY_BUILD, Workspace

workspace, disk = Workspace(Path(sys.argv[1])), Path(sys.argv[2])
home = shutil.copytree(workspace.home, disk / "home")
os.environ["DUOSCOPE_HOME"] = str(home)

def reading_works():
    query = workspace.rows[2]["image"]
    assert duoscope.load("figures").search(image=query)["hits"][0]["id"] == "phantom-0002"
    assert duoscope.load("figures:2").files.folder.is_relative_to(home)

def refused(message, action, *arguments, **settings):
    with pytest.raises(duoscope.DuoscopeError, match=message):
        action(*arguments, **settings)

def fill(path, leaving):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"")
    path.write_bytes(bytes(max(shutil.disk_usage(disk).free - leaving, 0)))

subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
reading_works()
refused("Read-only", duoscope.build, workspace.manifest, "new", **TINY_BUILD)
refused("Read-only", promote, "figures:2")
refused("Read-only", rollback, "figures")
refused("Read-only", gc)

subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
for kilobytes in (0, 40, 100, 200):
    fill(home / "scratch/left-by-a-kill", kilobytes * 1024)
    refused("Free some space", duoscope.build, workspace.manifest, "new", **TINY_BUILD)
fill(home / "scratch/left-by-a-kill", 0)
reading_works()
assert gc()["freed"]["scratch"] > 2**20
assert duoscope.build(workspace.manifest, "new", **TINY_BUILD)["model"] == "new:1"
"""


@pytest.mark.services
def test_models_can_be_read_on_a_read_only_or_full_disk_and_writing_gets_a_message(tmp_path, monkeypatch):
    unpack(tmp_path, monkeypatch)
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=8m disk "$0" && "$@"', disk]
    if sys.platform != "linux" or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("mounting a disk in a private namespace is not allowed here")
    done = subprocess.run([*mounted, sys.executable, "-c", ON_A_FAULTY_DISK, tmp_path, disk], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]


@pytest.mark.parametrize("size", [0, 50, 4096, 600_000])
def test_a_store_that_is_cut_short_is_named_and_nothing_is_deleted(size, tmp_path, monkeypatch):
    workspace = unpack(tmp_path, monkeypatch)
    os.truncate(workspace.home / "mlflow.db", size)
    for action in (lambda: duoscope.load("figures"), gc):
        with pytest.raises(DuoscopeError, match=r"mlflow\.db is damaged or cut short.*Restore it"):
            action()
    assert (workspace.home / "mlflow.db").stat().st_size == size
    assert len(list(workspace.home.glob("artifacts/*/*/artifacts/model"))) == 4
