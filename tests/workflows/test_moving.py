"""A workspace is a folder that can be copied, moved and restored."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import duoscope
from duoscope.config.jobs.base import DataSettings
from duoscope.tracking.store import client
from duoscope.workflows.registry.gc import gc
from duoscope.workflows.registry.promotion import delete, promote
from duoscope.workflows.registry.purge import purge
from tests.stored.workspaces import RELEASES, TINY_BUILD, contents, unpack
from tests.support import assert_alike


def stored_addresses(file):
    columns = {"experiments": ["artifact_location"], "runs": ["artifact_uri"]}
    queries = [f"SELECT {column} FROM {table}" for table in columns for column in columns[table]]
    queries += ["SELECT source FROM model_versions", "SELECT storage_location FROM model_versions"]
    with closing(sqlite3.connect(file)) as database:
        return [address for query in queries for (address,) in database.execute(query)]


@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_workspace_answers_as_it_did_and_can_be_built_on_elsewhere(release, tmp_path, monkeypatch):
    moved = unpack(tmp_path / "moved here, 100% é", monkeypatch, release)
    query = moved.manifest.parent / moved.answers["query"]
    for name, probabilities in moved.answers["probabilities"].items():
        assert_alike(duoscope.load(name).classify(query)[0]["probabilities"], probabilities, 1e-4)
    for name, hits in moved.answers["hits"].items():
        found = duoscope.load(name).search("round cyst", query, 5, "equal")["hits"]
        assert_alike([[hit["id"], hit["score"]] for hit in found], hits, 1e-4)

    assert duoscope.index("figures:1", moved.new_items("zebra"), append=True)["items"] == 34
    promote("figures:3")
    assert duoscope.load("figures").search("zebra")["hits"][0]["id"].startswith("zebra")
    built = duoscope.build(moved.manifest, "figures", **TINY_BUILD)
    assert built["model"] == "figures:4"
    assert Path(built["report"]).is_relative_to(moved.home)
    assert promote("scans:2", DataSettings(path=moved.manifest))["comparison"]["rows"] > 0
    assert gc()["damaged"] == {}
    assert not Path(f"/tmp/duoscope-{release}").exists()


@pytest.mark.parametrize("store_is_named", [False, True])
def test_nothing_done_in_a_copy_touches_the_original(store_is_named, tmp_path, monkeypatch):
    original = unpack(tmp_path, monkeypatch)
    duoscope.build(original.manifest, "figures", **TINY_BUILD)
    before = contents(original.home)
    monkeypatch.setenv("DUOSCOPE_HOME", str(shutil.copytree(original.home, tmp_path / "copy")))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/copy/mlflow.db" if store_is_named else "")

    assert Path(duoscope.evaluate("figures:3")["report"]).is_relative_to(tmp_path / "copy")
    delete("figures:2")
    assert purge([row["id"] for row in original.rows[:8]], [])["erased"]
    gc()
    assert len(duoscope.load("figures:3").index) == 24

    assert contents(original.home) == before
    monkeypatch.setenv("DUOSCOPE_HOME", str(original.home))
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert [len(duoscope.load(f"figures:{number}").index) for number in (1, 2, 3)] == [32, 31, 32]


def test_mlflows_own_tools_follow_a_store_that_was_written_at_two_paths(tmp_path, monkeypatch):
    import mlflow.pyfunc

    moved = unpack(tmp_path, monkeypatch)
    with closing(sqlite3.connect(moved.home / "mlflow.db")) as database, database:
        for table, column in [("experiments", "artifact_location"), ("runs", "artifact_uri")]:
            database.execute(
                f"UPDATE {table} SET {column} = replace({column}, '/home/artifacts/scans', '/x/artifacts/scans')"
            )
    own = client().create_experiment("mine", "file:///data/artifacts/mine")

    addresses = set(stored_addresses(moved.home / "mlflow.db")) - {client().get_experiment(own).artifact_location}
    assert all(address.startswith(f"{moved.home.as_uri()}/artifacts/") for address in addresses)
    duoscope.index("figures:2", remove=moved.rows[0]["id"])
    assert client().get_experiment(own).artifact_location == "file:///data/artifacts/mine"

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{moved.home}/mlflow.db")
    query = str(moved.manifest.parent / moved.answers["query"])
    frame = mlflow.pyfunc.load_model("models:/figures@champion").predict({"image": [query]})
    assert_alike(frame["probabilities"][0], moved.answers["probabilities"]["figures:1"], 1e-4)


def test_a_copy_of_the_stores_one_file_is_whole_after_each_change(tmp_path, monkeypatch):
    workspace = unpack(tmp_path, monkeypatch)

    def in_a_copy(query):
        with closing(sqlite3.connect(shutil.copy(workspace.home / "mlflow.db", tmp_path / "backup.db"))) as database:
            return database.execute(query).fetchall()

    duoscope.index("figures:2", workspace.new_items("new"), append=True)
    assert in_a_copy("SELECT max(version) FROM model_versions") == [(3,)]
    assert in_a_copy("SELECT DISTINCT status FROM runs") == [("FINISHED",)]
    promote("figures:3")
    assert in_a_copy("SELECT version FROM registered_model_aliases WHERE name = 'figures'") == [(3,)]
