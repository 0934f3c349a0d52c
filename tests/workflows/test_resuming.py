"""A job's progress is its own, and a job registers once."""

import shutil

import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.data.load import load_collection
from duoscope.storage import lease
from duoscope.tracking import registry
from duoscope.tracking.store import client
from duoscope.workflows.registry.promotion import delete
from duoscope.workflows.resuming import resumable_run
from tests.stored.workspaces import TINY_BUILD, unpack


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    return unpack(tmp_path, monkeypatch)


@pytest.fixture
def job(workspace):
    collection = load_collection(DataSettings(path=workspace.manifest))
    return lambda **options: resumable_run("key", {"name": "model", "kind": "train"}, collection, **options)


def stop_after_an_epoch(job):
    with pytest.raises(KeyboardInterrupt), job() as (run, folder):
        folder.write("epoch", b"1")
        raise KeyboardInterrupt
    return run, folder


def test_progress_is_kept_when_its_marker_cannot_be_read(workspace, job):
    _, folder = stop_after_an_epoch(job)
    marker = workspace.home / "checkpoints" / folder.name / "run-id"
    marker.unlink()
    marker.mkdir()
    with pytest.raises(DuoscopeError, match="run-id"), job():
        pass
    assert folder.read("epoch") == b"1"


def test_two_machines_on_one_storage_keep_out_of_each_others_progress(workspace, job, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.02)
    monkeypatch.setenv("DUOSCOPE_STORAGE", str(tmp_path / "shared"))
    other = shutil.copytree(workspace.home, tmp_path / "other")

    def run_on_the_other(**options):
        with monkeypatch.context() as patch:
            patch.setenv("DUOSCOPE_HOME", str(other))
            with job(**options) as (_, own_folder):
                assert own_folder.read("epoch") is None

    stopped, _ = stop_after_an_epoch(job)
    run_on_the_other()
    with job() as (run, folder):
        with pytest.raises(DuoscopeError, match="is running in another workspace"):
            run_on_the_other()
        run_on_the_other(twins=True)
        assert (run.id, folder.read("epoch")) == (stopped.id, b"1")


def test_a_job_killed_just_after_registering_keeps_its_one_version(workspace, monkeypatch):
    register = registry.register

    def register_and_be_killed(*arguments):
        register(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(registry, "register", register_and_be_killed)
        with pytest.raises(KeyboardInterrupt):
            duoscope.build(workspace.manifest, "model", **TINY_BUILD)
    run_id = registry.resolve("model:1").run_id
    again = duoscope.build(workspace.manifest, "model", **TINY_BUILD)
    assert (again["model"], again["run_id"]) == ("model:1", run_id)
    assert registry.latest("model").number == 1


def test_deleting_one_of_two_versions_on_the_same_files_leaves_the_other(workspace):
    version = registry.resolve("figures:2")
    client().create_model_version("figures", version.source, version.run_id, tags=version.tags)
    delete("figures:2")
    assert len(duoscope.load("figures:3").index) == 31
