"""Promoting, erasing and freeing, each in a workspace of its own."""

import base64
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.data.images.phantoms import write_phantoms
from duoscope.host.workspace import job_lock
from duoscope.tracking import registry
from duoscope.workflows.registry.export import export
from duoscope.workflows.registry.gc import gc
from duoscope.workflows.registry.promotion import delete, promote, rollback
from duoscope.workflows.registry.purge import purge
from tests.support import QUICK, check_image, command, command_json, read_rows, write_rows

TINY = {"model": "pixel", "network": {"height": 16, "width": 16, "hidden": 16}, "train": {"epochs": 2}}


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


def test_a_purged_patient_leaves_no_trace_and_nobody_else_loses_anything(tmp_path, own_home, monkeypatch):
    rows = read_rows(write_phantoms(tmp_path / "data", 48))
    for number, row in enumerate(rows):
        row["split"] = "test" if number < 8 else "val" if number < 16 else "train"
    for row in rows[:2]:
        row |= {"group": "Patient-Zed", "caption": "A quagga of the liver"}
    manifest = write_rows(tmp_path / "model.csv", rows)
    duoscope.inspect(manifest)
    first = build(tmp_path, rows)
    duoscope.index("model", remove=rows[1]["id"])
    duoscope.evaluate("model:1", by="id,group")
    build(tmp_path, [row | {"label": "", "split": ""} for row in rows], "unlabelled")
    duoscope.index(
        "model:1", write_rows(tmp_path / "renamed.csv", [r | {"id": f"x{n}"} for n, r in enumerate(rows)]), "other"
    )
    report = Path(duoscope.train(manifest, "network", **TINY)["report"])
    index, digests = duoscope.load("model").index, [check_image(row["image"]) for row in rows[:2]]
    traces = [b"Patient-Zed", b"quagga", b"phantom-0000", index.thumbnail(0), *map(str.encode, digests)]
    pictures = re.findall(rf'data-shows="{digests[0]}"><img src="[^,]*,([^"]*)"', report.read_text())
    assert pictures and base64.b64decode(pictures[0])
    others = [hit["id"] for hit in duoscope.load("model").search(item=rows[9]["id"], k=99, fusion="equal")["hits"]]
    shutil.rmtree(tmp_path / "data")
    gc()
    export("model:1", own_home / "scratch/left-by-a-kill")

    assert "--yes" in command("purge", "--group", "Patient-Zed", input="").stderr
    plan = command_json("purge", "--group", "Patient-Zed", "--dry-run")
    assert (plan["versions"], plan["fitted"]) == (
        {"model:1": 2, "model:2": 1, "other:1": 2, "unlabelled:1": 2},
        ["unlabelled:1"],
    )
    with job_lock(), pytest.raises(DuoscopeError, match="A job is running"):
        purge([], ["Patient-Zed"])

    replace = registry.replace_files
    monkeypatch.setattr(registry, "replace_files", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        purge([], ["Patient-Zed"])
    monkeypatch.setattr(registry, "replace_files", replace)
    assert purge([], ["Patient-Zed"])["erased"]

    left = files_with(own_home, [*traces, pictures[0].encode()])
    assert {Path(name).name for name in left} == {"splits.arrow"}, "only the hashes that keep evaluation honest"
    assert not list((own_home / "reports").rglob("*.html"))
    assert "data-shows" in report.read_text()
    kept = [hit["id"] for hit in duoscope.load("model:1").search(item=rows[9]["id"], k=99, fusion="equal")["hits"]]
    assert set(kept) == set(others) - {"phantom-0000", "phantom-0001"}
    assert duoscope.evaluate(first["model"])["classification"]["rows"] == 6
    assert purge([rows[30]["id"]], [])["fitted"] == ["model:1", "model:2", "network:1", "other:1", "unlabelled:1"]


def test_an_id_that_means_two_things_must_be_told_apart(tmp_path, phantoms):
    build(tmp_path, read_rows(phantoms)[:24], "one")
    build(tmp_path, read_rows(write_phantoms(tmp_path / "others", 24, seed=3)), "two")
    with pytest.raises(DuoscopeError, match="--model"):
        purge(["phantom-0001"], [])
    with pytest.raises(DuoscopeError, match="No model knows the group 'nobody'"):
        purge([], ["nobody"])
    assert purge(["phantom-0001"], [], ["two"])["versions"] == {"two:1": 1}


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
