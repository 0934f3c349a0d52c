import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.data.images.phantoms import write_phantoms
from duoscope.storage.model_format import MANIFEST, ModelReader
from duoscope.tracking.store import client
from duoscope.workflows.registry.export import export
from duoscope.workflows.registry.promotion import promote
from duoscope.workflows.registry.resolve import list_models, locate
from tests.support import DUOSCOPE, QUICK, QUICK_FLAGS, assert_alike, read_rows, write_rows


def build(tmp_path, rows, features="cld,text", **settings):
    return duoscope.build(
        write_rows(tmp_path / "items.csv", rows), tmp_path.name, features=features, **QUICK | settings
    )


def test_a_build_is_one_run_with_its_trials_and_one_version(built):
    run = client().get_run(built["run_id"])
    assert (built["model"], run.info.status) == ("phantoms:1", "FINISHED")
    assert run.data.params["svm.folds"] == "3"
    assert len(run.data.params["data_fingerprint"]) == 32
    assert run.data.metrics["classification.accuracy"] == built["classification"]["accuracy"] > 0.9
    trials = client().search_runs([run.info.experiment_id], f"tags.mlflow.parentRunId = '{built['run_id']}'")
    assert sorted(trial.data.params["feature"] for trial in trials) == sorted(built["cross_validation"]["svms"])
    assert len(trials) == 9
    assert client().get_model_version_by_alias("phantoms", "champion").run_id == built["run_id"]
    report = Path(built["report"]).read_text()
    for part in (
        "Table 1.",
        "Table 2.",
        "Table 3.",
        "Table 4.",
        "Confusion matrix",
        "C and gamma",
        "Combined visual",
    ):
        assert part in report


def test_the_test_rows_reach_no_fitted_parameter(tmp_path, phantoms, weights):
    def fitted(rows):
        features = "concept,text,timm/test_efficientnet.r160_in1k"
        result = build(tmp_path, rows, features, encoder={"weights": weights})
        folder, _ = locate(result["model"])
        manifest = ModelReader(folder).manifest
        places = tuple(f"{feature['place']}." for feature in manifest.model["features"])
        files = {name: digest for name, digest in manifest.files.items() if name.startswith(("classifier/", *places))}
        assert len(files) > 20
        return files, result["classification"]["accuracy"]

    rows = [row | {"split": "train" if n < 64 else "test"} for n, row in enumerate(read_rows(phantoms))]
    honest, accuracy = fitted(rows)
    relabelled, wrong = fitted(
        rows[:64] + [row | {"label": "MC" if row["label"] == "CT" else "new"} for row in rows[64:]]
    )
    assert relabelled == honest
    assert wrong < 0.1 < 0.9 < accuracy
    others = read_rows(write_phantoms(tmp_path / "others", 8, seed=1))
    replaced, _ = fitted(
        rows[63::-1] + [row | {"id": f"o{row['id']}", "split": "test", "caption": "zebra"} for row in others]
    )
    assert replaced == honest


def test_items_may_lack_an_image_a_caption_or_a_label(tmp_path, phantoms):
    rows = read_rows(phantoms)
    for number, row in enumerate(rows):
        row[["image", "caption", "label", "finding", "finding"][number % 5]] = ""
        row["caption"] += f" {number}" * bool(row["caption"])
    result = build(tmp_path, rows, "cld,ehd,text")
    model = duoscope.load(result["model"])
    assert {case for _, case in model.ensemble.combiners} == {"both", "image", "text"}
    assert model.classify(text="stained specimen")[0]["label"] == "MC"
    assert model.classify(rows[1]["image"])[0]["label"] == rows[1]["label"]
    assert rows[0]["id"] in {hit["id"] for hit in model.search(rows[0]["caption"])["hits"]}
    assert np.allclose(model.index.probabilities.sum(axis=1), 1)
    assert duoscope.evaluate(result["model"])["classification"] == result["classification"]


def test_training_rows_are_indexed_with_out_of_fold_probabilities(tmp_path, phantoms):
    labels = np.random.default_rng(0).choice(["a", "b"], 96)
    rows = [row | {"label": label, "split": "train"} for row, label in zip(read_rows(phantoms), labels, strict=True)]
    result = build(tmp_path, rows, "ehd", svm={"C": [100], "gamma": [30], "folds": 4})
    again = duoscope.index(result["model"], tmp_path / "items.csv", tmp_path.name)
    for version in (result, again):
        indexed = duoscope.load(version["model"]).index.probabilities.argmax(axis=1)
        assert (np.array(["a", "b"])[indexed] == labels).mean() < 0.75, "random labels cannot be predicted"


def test_without_labels_it_builds_search_alone(tmp_path, phantoms):
    result = duoscope.build(phantoms.parent / "images", "unlabelled", features="paper", **QUICK)
    model, image = duoscope.load(result["model"]), phantoms.parent / "images/phantom-0007.png"
    assert model.search(image=image)["hits"][0]["id"] == "phantom-0007.png"
    with pytest.raises(DuoscopeError, match="without labels"):
        model.classify(image)
    with pytest.raises(DuoscopeError, match="by image only"):
        model.search("cyst")


def test_small_classes_get_fewer_folds_or_a_message(tmp_path, phantoms, capsys):
    rows = [row | {"split": "train"} for row in read_rows(phantoms)]
    result = build(tmp_path, rows[:16], svm={"C": [1], "gamma": [1]})
    assert "Using 2 folds" in capsys.readouterr().err
    assert result["classification"] is None
    with pytest.raises(DuoscopeError, match="'MC' come from a single group"):
        build(tmp_path, rows[:14])
    with pytest.raises(DuoscopeError, match="1 class"):
        build(tmp_path, rows[:2])


def test_a_second_version_keeps_the_split_and_waits_to_be_promoted(tmp_path, phantoms):
    rows, name = read_rows(phantoms), tmp_path.name
    first, second = build(tmp_path, rows[:60]), build(tmp_path, rows, split_seed=5)
    before, after = (duoscope.load(version["model"]).index.items["split"] for version in (first, second))
    assert after[:60] == before
    assert duoscope.load(name).name == f"{name}:1"
    promote(second["model"])
    assert duoscope.load(name).name == duoscope.load(f"{name}@champion").name == f"{name}:2"
    with pytest.raises(DuoscopeError, match=r"versions of .* are 1, 2"):
        duoscope.load(f"{name}:3")


def test_users_text_stays_text_in_the_report(tmp_path, phantoms):
    rows = [row | {"label": row["label"].replace("CT", "<script>x</script>")} for row in read_rows(phantoms)]
    report = Path(build(tmp_path, rows)["report"]).read_text()
    assert "&lt;script&gt;x" in report
    assert "<script" not in report


def test_two_builds_at_once_in_a_new_workspace_lose_nothing(tmp_path, phantoms, monkeypatch):
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path / "with space"))
    arguments = [
        *DUOSCOPE,
        "build",
        phantoms,
        "--name",
        "twice",
        "--features",
        "cld,text",
        *QUICK_FLAGS,
        "--json",
    ]
    builds = [subprocess.Popen(arguments, stdout=subprocess.PIPE) for _ in range(2)]
    results = [json.loads(process.communicate(timeout=300)[0]) for process in builds]
    assert sorted(result["model"] for result in results) == ["twice:1", "twice:2"]
    assert [row["aliases"] for row in list_models()] == [["champion"], []]
    assert_alike(*(duoscope.load(result["model"]).search("cyst")["hits"] for result in results))
    assert {client().get_run(result["run_id"]).info.status for result in results} == {"FINISHED"}


def test_an_export_is_plain_data_that_opens_elsewhere(tmp_path, pipeline, phantoms):
    export("phantoms:1", folder := tmp_path / "exported")
    suffixes = {path.suffix for path in folder.rglob("*") if path.is_file()}
    assert suffixes == {".json", ".safetensors", ".arrow", ".txt", ""}
    image = read_rows(phantoms)[0]["image"]
    assert_alike(duoscope.load(folder).search("cyst", image)["hits"], pipeline.search("cyst", image)["hits"])

    shutil.copy(folder / "classifier/svm-0.safetensors", folder / "classifier/svm-1.safetensors")
    with pytest.raises(DuoscopeError, match=r"svm-1\.safetensors.*checksum"):
        duoscope.load(folder)
    (folder / MANIFEST).write_text('{"format": 999}')
    with pytest.raises(DuoscopeError, match="Upgrade Duoscope"):
        duoscope.load(folder)


def test_mlflow_can_load_the_model(pipeline, phantoms, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", client().tracking_uri)
    row = read_rows(phantoms)[4]
    frame = mlflow.pyfunc.load_model("models:/phantoms@champion").predict(
        {"image": [row["image"]], "text": [row["caption"]]}
    )
    [expected] = pipeline.classify(row["image"], text=row["caption"])
    assert_alike(frame.to_dict("records")[0], {key: expected[key] for key in ("label", "probabilities", "unfamiliar")})


def test_labels_added_after_a_search_only_build_still_get_a_test_split(tmp_path, phantoms):
    rows = read_rows(phantoms)
    build(tmp_path, [row | {"label": ""} for row in rows])
    # And only the unlabelled rows have captions, so text can be searched but not classified.
    rows = [row | ({"caption": ""} if number < 80 else {"label": ""}) for number, row in enumerate(rows)]
    result = build(tmp_path, rows)
    assert result["classification"]["rows"] == 16
    assert duoscope.load(result["model"]).search("synthetic", k=99)["hits"][0]["label"] is None


def test_a_class_that_had_no_captions_is_not_ruled_out_by_one(tmp_path, phantoms):
    rows = [row | {"caption": ""} if row["label"] == "MC" else row for row in read_rows(phantoms)]
    model = duoscope.load(build(tmp_path, rows)["model"])
    assert model.classify(rows[6]["image"], text="Synthetic image showing a cyst")[0]["label"] == "MC"
