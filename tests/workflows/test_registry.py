"""Promoting and freeing, each in a workspace of its own."""

import re

import numpy as np
import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.tracking import registry
from duoscope.workflows.registry.gc import gc
from duoscope.workflows.registry.promotion import delete, promote, rollback
from tests.support import QUICK, check_image, command, read_rows, write_rows


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("DUOSCOPE_HOME", str(folder := tmp_path / "home"))
    return folder


def build(tmp_path, rows, name="model", features="cld,text", **settings):
    return duoscope.build(write_rows(tmp_path / f"{name}.csv", rows), name, features=features, **QUICK | settings)


def files_with(home, traces):
    files = (path for path in home.rglob("*") if path.is_file())
    return sorted(str(path.relative_to(home)) for path in files if any(map(path.read_bytes().__contains__, traces)))


def test_promotion_compares_on_validation_rows_and_rollback_retraces_it(tmp_path, phantoms):
    splits = ["train"] * 48 + ["val"] * 32 + ["test"] * 16
    rows = [row | {"split": split, "caption": ""} for row, split in zip(read_rows(phantoms), splits, strict=True)]
    wrong = np.roll([row["label"] for row in rows[:48]], 2)
    build(tmp_path, rows)
    build(tmp_path, [row | {"label": label} for row, label in zip(rows, wrong, strict=False)] + rows[48:])
    build(tmp_path, rows, features="cld,ehd")
    build(tmp_path, [row | {"split": "train"} for row in rows])

    refused = command("models", "promote", "model:2")
    assert (refused.returncode, registry.resolve("model").number) == (2, 1)
    assert re.search(r"On 32 rows .* model:2 has an accuracy of 0\.0.* significantly worse .*--force", refused.stderr)
    assert promote("model:3")["comparison"]["worse"] is False
    assert "no labelled validation rows" in promote("model:4")["note"]
    assert "no labelled validation rows" in promote("model:1")["note"], "model:4 was fitted on them"
    assert promote("model:2", force=True)["comparison"]["worse"]
    with pytest.raises(DuoscopeError, match="has an alias"):
        delete("model:2")
    build(tmp_path, [row | {"label": ""} for row in rows])
    with pytest.raises(DuoscopeError, match="can classify, and model:5 cannot"):
        promote("model:5")
    delete("model:4")
    assert [rollback("model")["model"] for _ in range(3)] == ["model:1", "model:3", "model:1"]
    with pytest.raises(DuoscopeError, match="no earlier champion"):
        rollback("model")


def test_gc_frees_what_no_version_uses_and_nothing_else(tmp_path, own_home, phantoms, monkeypatch):
    rows = read_rows(phantoms)
    build(tmp_path, rows[:48])
    build(tmp_path, rows, features="cld,concept")
    gone = check_image(rows[90]["image"]).encode()
    delete("model:2")
    (tmp_path / "link").symlink_to(own_home)
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path / "link"))
    planned = gc(dry_run=True)
    assert files_with(own_home / "cache", [gone])
    assert gc()["bytes"] == planned["bytes"] > 96 * 256 * 20
    assert (files_with(own_home / "cache", [gone]), gc()["bytes"]) == ([], 0)
    assert duoscope.load("model").search("cyst")["hits"]
    assert duoscope.index("model", write_rows(tmp_path / "again.csv", rows[:50]), "again")["extracted"] == 2
