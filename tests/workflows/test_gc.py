"""`gc` frees what no model uses, and never a model that it cannot prove was given up."""

import shutil

import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.tracking import artifacts, registry
from duoscope.tracking.store import client
from duoscope.workflows.registry.gc import gc
from duoscope.workflows.registry.promotion import delete
from duoscope.workflows.registry.purge import purge
from tests.stored.workspaces import TINY_BUILD, contents, unpack
from tests.support import check_image, read_rows, write_rows


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    return unpack(tmp_path, monkeypatch)


def models_in(workspace):
    return set(workspace.home.glob("artifacts/*/*/artifacts/model"))


def is_cached(workspace, row):
    return any(check_image(row["image"]).encode() in file for file in contents(workspace.home / "cache").values())


def interrupt(*arguments, **options):
    raise KeyboardInterrupt


def test_gc_frees_what_no_version_uses_and_nothing_else(workspace, phantoms, tmp_path, monkeypatch):
    rows = read_rows(phantoms)[:8]
    duoscope.index("figures:1", write_rows(tmp_path / "kept.csv", rows[:4]), "kept")
    duoscope.index("figures:1", write_rows(tmp_path / "gone.csv", rows), "gone")
    delete("gone:1")
    (tmp_path / "link").symlink_to(workspace.home)
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path / "link"))

    planned = gc(dry_run=True)
    assert is_cached(workspace, rows[7])
    assert gc()["bytes"] == planned["bytes"] > 0
    assert (is_cached(workspace, rows[7]), gc()["bytes"], planned["kept"]) == (False, 0, [])
    assert duoscope.load("kept").search("synthetic")["hits"]
    assert duoscope.index("figures:1", tmp_path / "gone.csv", "again")["extracted"] == 4


def test_with_an_old_copy_of_the_store_newer_models_and_their_caches_are_kept(workspace, phantoms, tmp_path):
    backup = shutil.copy(workspace.home / "mlflow.db", tmp_path / "backup.db")
    row, *others = read_rows(phantoms)[:4]
    duoscope.index("figures:1", write_rows(tmp_path / "new.csv", [row, *others]), "newer")
    folder = registry.resolve("newer").folder()
    shutil.copy(backup, workspace.home / "mlflow.db")

    assert gc()["kept"] == [str(folder)]
    assert len(duoscope.load(folder).index) == 4
    assert is_cached(workspace, row)
    with pytest.raises(DuoscopeError, match=f"restore it, or give the model as its folder: {folder}"):
        duoscope.load("newer")

    assert purge([row["id"]], [], ["newer"])["erased"]
    assert duoscope.load(folder).index.items["id"] == [other["id"] for other in others]


def test_with_no_store_every_model_is_kept(workspace):
    models = contents(workspace.home / "artifacts")
    (workspace.home / "mlflow.db").unlink()
    assert len(gc()["kept"]) == 4
    assert contents(workspace.home / "artifacts") == models


def test_a_model_is_freed_once_it_is_shown_to_be_deleted_or_abandoned(workspace, monkeypatch):
    kept = {registry.resolve(name).folder() for name in ("figures", "scans")}
    with monkeypatch.context() as patch:
        patch.setattr(registry, "_create_version", interrupt)
        with pytest.raises(KeyboardInterrupt):
            duoscope.index("figures:1", remove=workspace.rows[0]["id"])
        patch.setattr(artifacts, "delete", interrupt)
        with pytest.raises(KeyboardInterrupt):
            delete("figures:2")
    client().delete_model_version("scans", "2")  # as MLflow's UI does
    assert len(models_in(workspace)) == 5
    assert gc()["kept"] == []
    assert models_in(workspace) == kept


def test_a_store_copied_while_a_job_was_stopped_does_not_prove_it_abandoned(workspace, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(registry, "_create_version", interrupt)
        with pytest.raises(KeyboardInterrupt):
            duoscope.build(workspace.manifest, "resumed", **TINY_BUILD)
    backup = shutil.copy(workspace.home / "mlflow.db", tmp_path / "backup.db")
    duoscope.build(workspace.manifest, "resumed", **TINY_BUILD)
    folder = registry.resolve("resumed").folder()
    shutil.copy(backup, workspace.home / "mlflow.db")
    assert gc()["kept"] == [str(folder)]


@pytest.mark.parametrize("file", ["duoscope.json", "index/items.arrow"])
def test_a_damaged_version_is_named_and_holds_nothing_else_up(workspace, file):
    damaged = registry.resolve("figures:2").folder() / file
    damaged.write_bytes(damaged.read_bytes()[:40])
    (workspace.home / "scratch/left-by-a-kill").write_bytes(b"12345")
    result = gc()
    assert (list(result["damaged"]), result["freed"]["scratch"], damaged.exists()) == (["figures:2"], 5, True)
    delete("figures:2")
    assert gc()["damaged"] == {}


def test_a_version_that_a_killed_purge_left_says_to_run_the_purge_again(workspace, monkeypatch):
    item = workspace.rows[0]["id"]
    with monkeypatch.context() as patch:
        patch.setattr(artifacts, "link_or_copy", interrupt)
        patch.setattr(artifacts, "write_text", lambda *arguments: None)
        with pytest.raises(KeyboardInterrupt):
            purge([item], [])
    with pytest.raises(DuoscopeError, match="run the same `duoscope purge` again"):
        duoscope.load("figures:1")
    assert purge([item], [])["erased"]
    assert len(duoscope.load("figures:1").index) == 31
