"""Which version a name stands for, and what may change that."""

import shutil

import numpy as np
import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.tracking import registry
from duoscope.tracking.store import client
from duoscope.workflows.build import index as indexing
from duoscope.workflows.registry import promotion
from duoscope.workflows.registry.export import export
from duoscope.workflows.registry.promotion import delete, promote, rollback
from duoscope.workflows.registry.purge import purge
from tests.stored.workspaces import TINY_BUILD, unpack
from tests.support import read_rows, write_rows


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    return unpack(tmp_path, monkeypatch)


def build(workspace, rows, name="model", **settings):
    return duoscope.build(write_rows(workspace.root / f"{name}.csv", rows), name, **TINY_BUILD | settings)


def before_calling(monkeypatch, module, function, rival):
    """Let `rival` run once, as another process might, just before the function's next call."""
    original = getattr(module, function)

    def overtaken(*arguments, **options):
        monkeypatch.setattr(module, function, original)
        rival()
        return original(*arguments, **options)

    monkeypatch.setattr(module, function, overtaken)


def test_promotion_compares_on_validation_rows_and_rollback_retraces_it(workspace, phantoms):
    splits = ["train"] * 48 + ["val"] * 32 + ["test"] * 16
    rows = [row | {"split": split, "caption": ""} for row, split in zip(read_rows(phantoms), splits, strict=True)]
    wrong = np.roll([row["label"] for row in rows[:48]], 2)
    build(workspace, rows)
    build(workspace, [row | {"label": label} for row, label in zip(rows, wrong, strict=False)] + rows[48:])
    build(workspace, rows, svm={"C": [3], "gamma": [0.5], "folds": 2})
    build(workspace, [row | {"split": "train"} for row in rows])

    with pytest.raises(DuoscopeError, match=r"On 32 rows .* model:2 has an accuracy of 0\.0.* worse .*--force"):
        promote("model:2")
    assert registry.resolve("model").number == 1
    assert promote("model:3")["comparison"]["worse"] is False
    assert "no labelled validation rows" in promote("model:4")["note"]
    assert "no labelled validation rows" in promote("model:1")["note"], "model:4 was fitted on them"
    assert promote("model:2", force=True)["comparison"]["worse"]
    with pytest.raises(DuoscopeError, match="has an alias"):
        delete("model:2")
    build(workspace, [row | {"label": ""} for row in rows])
    with pytest.raises(DuoscopeError, match="can classify, and model:5 cannot"):
        promote("model:5")
    delete("model:4")
    assert [rollback("model")["model"] for _ in range(3)] == ["model:1", "model:3", "model:1"]
    with pytest.raises(DuoscopeError, match="no earlier champion"):
        rollback("model")


def test_losing_items_or_classes_is_refused(workspace):
    rows = workspace.rows
    duoscope.index("figures", write_rows(workspace.root / "few.csv", rows[:12]), "figures")
    with pytest.raises(
        DuoscopeError, match=r"figures:3 lacks 20 of the 32 items of figures:1: 'phantom-0012'.*--force"
    ):
        promote("figures:3")
    build(workspace, [row | {"label": row["label"] if row["label"] in ("CT", "XR") else ""} for row in rows], "figures")
    with pytest.raises(DuoscopeError, match="figures:4 lacks 2 of the 4 classes of figures:1: 'MC', 'US'"):
        promote("figures:4")
    assert registry.resolve("figures").number == 1

    renamed = [row | {"id": f"renamed-{row['id']}"} for row in rows]
    duoscope.index("figures", write_rows(workspace.root / "renamed.csv", renamed), "figures")
    assert promote("figures:5")["previous"] == "figures:1"
    assert "lacks 20 of the 32 items" in promote("figures:3", force=True)["note"]


def test_items_that_were_removed_or_purged_are_no_loss(workspace):
    ids = [row["id"] for row in workspace.rows]
    assert promote("figures:2")["previous"] == "figures:1", "an earlier release's --remove"
    duoscope.index("figures", remove=ids[0])
    duoscope.index("figures:3", remove=ids[1])
    delete("figures:3")
    assert promote("figures:4")["previous"] == "figures:2"

    duoscope.index("figures", workspace.manifest, "figures")
    duoscope.index("figures:5", remove=ids[2])
    purge([ids[3]], [])
    assert promote("figures:6")["previous"] == "figures:4"


def test_a_comparison_that_fails_promotes_nothing(workspace):
    with pytest.raises(DuoscopeError, match=r"scans:2 could not be compared with scans:1.*phantoms.csv.*--force"):
        promote("scans:2")  # its data is no longer where it was
    (registry.resolve("scans:1").folder() / "duoscope.json").write_text("{")
    with pytest.raises(DuoscopeError, match=r"could not be compared with scans:1.*duoscope.json"):
        promote("scans:2", DataSettings(path=workspace.manifest))
    assert registry.resolve("scans").number == 1
    assert promote("scans:2", force=True)["comparison"] is None


def test_labels_under_other_names_have_to_be_matched(workspace):
    as_named = promote("scans:2", DataSettings(path=workspace.manifest))["comparison"]
    rollback("scans")
    rows = [row | {"label": row["label"].replace("CT", "tomogram")} for row in workspace.rows]
    data = DataSettings(path=write_rows(workspace.root / "renamed.csv", rows))
    with pytest.raises(DuoscopeError, match="--label tomogram=CLASS or --unknown tomogram"):
        promote("scans:2", data)
    assert promote("scans:2", data, labels={"tomogram": "CT"})["comparison"] == as_named
    rollback("scans")
    assert promote("scans:2", data, unknown=["tomogram"])["comparison"]["rows"] == as_named["rows"]


def test_of_two_appends_at_once_the_second_is_refused(workspace, monkeypatch):
    promote("figures:2")
    first, second = workspace.new_items("first"), workspace.new_items("second")
    before_calling(monkeypatch, indexing, "register_model", lambda: duoscope.index("figures", first, append=True))
    with pytest.raises(DuoscopeError, match=r"meanwhile, as figures:3.*again on figures:3"):
        duoscope.index("figures", second, append=True)
    with pytest.raises(DuoscopeError, match="figures:3 keeps that change"):
        duoscope.index("figures@champion", second, "figures", append=True)
    assert duoscope.index("figures:3", second, append=True)["items"] == 35
    assert len(list(workspace.home.glob("artifacts/figures/*/artifacts/model"))) == 4


def test_two_workspaces_on_one_store_cannot_both_append(workspace, monkeypatch):
    """The other's version comes at the very last moment, where no lock of this workspace's could keep it out."""
    promote("figures:2")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client().tracking_uri)
    first, second = workspace.new_items("first"), workspace.new_items("second")

    def append_elsewhere():
        with monkeypatch.context() as patch:
            patch.setenv("DUOSCOPE_HOME", str(workspace.root / "other"))
            duoscope.index("figures", first, append=True)

    before_calling(monkeypatch, type(client()), "create_model_version", append_elsewhere)
    with pytest.raises(DuoscopeError, match="meanwhile, as figures:3"):
        duoscope.index("figures", second, append=True)
    assert registry.latest("figures").number == 3


def test_promoting_two_branches_in_turn_loses_nothing(workspace, monkeypatch):
    for prefix in ("first", "second"):
        duoscope.index("figures:1", workspace.new_items(prefix, 3), append=True)
    before_calling(monkeypatch, promotion, "ancestors", lambda: promote("figures:3"))
    with pytest.raises(DuoscopeError, match="figures:3 became the champion while"):
        promote("figures:4")
    with pytest.raises(DuoscopeError, match="lacks 3 of the 35 items of figures:3: 'first-0'"):
        promote("figures:4")


def test_a_name_means_the_registered_model_even_beside_its_export(workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export("figures", "./figures")
    promote("figures:2")
    assert (duoscope.load("figures").name, len(duoscope.load("./figures").index)) == ("figures:2", 32)

    shutil.move("figures", "shipped")
    assert duoscope.load("shipped").name == "shipped"
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path / "no-workspace"))
    assert duoscope.load("shipped").name == "shipped"
    assert not (tmp_path / "no-workspace/mlflow.db").exists()
