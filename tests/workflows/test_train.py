import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import duoscope
from duoscope import DuoscopeError
from duoscope.data.images.perturbation import Perturbed
from duoscope.data.images.phantoms import write_phantoms
from duoscope.networks.training.checkpoint import Checkpoint
from duoscope.tracking.store import client
from duoscope.workflows.jobs import make_job
from duoscope.workflows.train.prepare import TrainingData
from tests.support import DUOSCOPE, QUICK, flags, read_rows, wait_until, write_rows

pytestmark = pytest.mark.usefixtures("ray_running")
FLAT = {"network.height": 24, "network.width": 24, "network.hidden": 32, "network.latent": 8}


@pytest.fixture(scope="module")
def settings(tmp_path_factory, phantoms, weights):
    """A dual-stream network with a timm encoder, and attributes graded for each image."""
    folder, rows = tmp_path_factory.mktemp("train"), read_rows(phantoms)
    rows = [row | {"split": "train" if n < 56 else "val" if n < 80 else "test"} for n, row in enumerate(rows)]
    graded = [
        {"id": row["id"], "cyst": int(row["finding"] == "cyst"), "stained": int(row["label"] == "MC")} for row in rows
    ]
    return {
        "data": write_rows(folder / "items.csv", rows),
        "attributes": write_rows(folder / "graded.csv", graded),
        "model": "dual-stream",
        "weights": weights,
        "network": {"encoder": "test_resnet.r160_in1k", "height": 64, "width": 64, "hidden": 32, "latent": 8},
        "train": {"epochs": 12, "batch": 8, "learning_rate": 3e-3, "patience": 40},
    }


@pytest.fixture(scope="module")
def network(settings):
    return duoscope.train(name="net", **settings)


def test_a_training_is_one_run_with_each_loss_term_and_a_report(network):
    run = client().get_run(network["run_id"])
    assert (network["model"], run.info.status) == ("net:1", "FINISHED")
    assert network["classification"]["accuracy"] > 0.9
    for term in ("recon_image", "recon_attributes", "cross_image", "cross_attributes", "latent"):
        assert [
            metric.step for metric in client().get_metric_history(run.info.run_id, f"autoencoder.train.{term}")
        ] == [*range(1, 13)]
    report = Path(network["report"]).read_text()
    for part in (
        "AUROC",
        "Confusion",
        "Calibration",
        "Grad-CAM",
        "Worst mistakes",
        "Latent space",
        "cross-reconstruction",
    ):
        assert part in report
    assert duoscope.evaluate("net")["classification"] == network["classification"]


def test_other_kinds_of_image_are_unfamiliar_and_other_devices_are_not(network, phantoms):
    model, rows = duoscope.load("net"), read_rows(phantoms)[80:]
    stripes = Image.fromarray((np.indices((64, 64))[1] // 2 % 2 * 255).astype(np.uint8))
    [answer] = model.classify(stripes)
    assert (answer["label"], answer["unfamiliar"]) == (None, True)
    assert sum(answer["probabilities"].values()) == pytest.approx(1)
    assert duoscope.load("net", threshold=1000).classify(stripes)[0]["label"] in model.classes
    shifted = model.classify([Perturbed(draw=9).decode(row["image"]) for row in rows])
    assert np.mean([answer["unfamiliar"] for answer in shifted]) < 0.15
    assert duoscope.evaluate("net", threshold=0.01)["classification"]["coverage"] == 0


def test_the_evaluation_rows_labels_and_attributes_change_no_prediction(network, settings, tmp_path):
    rows, graded = read_rows(settings["data"]), settings["attributes"].read_text().splitlines()
    labels = [row["label"] for row in rows[80:]]
    rows[80:] = [row | {"label": label} for row, label in zip(rows[80:], labels[2:] + labels[:2], strict=True)]
    # The val rows' attributes too: they may guide nothing.
    graded[57:] = [f"{line.partition(',')[0]},{n % 7},{n % 3}" for n, line in enumerate(graded[57:])]
    (tmp_path / "graded.csv").write_text("\n".join(graded))
    changes = {"data": write_rows(tmp_path / "items.csv", rows), "attributes": tmp_path / "graded.csv"}
    shuffled = duoscope.train(name="shuffled", **settings | changes)
    assert shuffled["classification"]["accuracy"] < 0.2
    answers = [answer | {"model": "net:1"} for answer in duoscope.load("shuffled").classify(changes["data"])]
    assert answers == duoscope.load("net").classify(settings["data"])


def test_as_a_feature_its_combiner_is_fitted_on_rows_that_it_never_saw(network, settings, tmp_path, monkeypatch):
    from duoscope.classify.product import Product

    fit, sizes = Product.fit, []
    monkeypatch.setattr(Product, "fit", lambda votes, *rest: sizes.append(len(votes)) or fit(votes, *rest))
    # Without its split column: the rows must find the splits that they had for the network.
    rows = [row | {"split": ""} for row in read_rows(settings["data"])]
    built = duoscope.build(write_rows(tmp_path / "items.csv", rows), "cases", features="network/net,text", **QUICK)
    assert set(sizes) == {24}
    assert built["classification"]["rows"] == 16
    found = duoscope.load("cases").search(image=rows[90]["image"], k=5)
    assert list(found["weights"]) == ["network/net:1", "class"]
    assert {found["query"]["label"], *(hit["label"] for hit in found["hits"])} == {rows[90]["label"]}


def test_fine_tuning_starts_from_the_parent_and_remembers_what_it_saw(network, settings, tmp_path):
    rows = [row for row in read_rows(write_phantoms(tmp_path, 96, seed=3)) if row["label"] != "MC"]
    graded = write_rows(
        tmp_path / "by-class.csv", [{"label": name, "cyst": 0, "stained": 0} for name in ("CT", "US", "XR")]
    )
    gentle = {"epochs": 1, "classifier_epochs": 1, "learning_rate": 1e-9}
    site = {"data": write_rows(tmp_path / "site.csv", rows), "start_from": "net", "train": gentle}
    tuned = duoscope.train(name="site", attributes=graded, keep_parent=False, **site)
    assert duoscope.load("site").classes == ["CT", "US", "XR"]
    assert tuned["classification"]["forced_accuracy"] > 0.85
    with pytest.raises(DuoscopeError, match="fitted on"):
        duoscope.evaluate(
            "site", write_rows(tmp_path / "old.csv", [row | {"split": ""} for row in read_rows(settings["data"])[:56]])
        )


def test_the_head_of_an_autoencoder_is_fine_tuned_on_workers_without_attributes(network, tmp_path):
    rows = [row for row in read_rows(write_phantoms(tmp_path, 64, seed=4)) if row["label"] in ("CT", "US")]
    loop = {"workers": 2, "epochs": 2, "batch": 5}
    tuned = duoscope.train(write_rows(tmp_path / "site.csv", rows), "two-classes", start_from="net", train=loop)
    assert tuned["classification"]["forced_accuracy"] > 0.85
    model = duoscope.load("two-classes")
    assert model.classes == ["CT", "MC", "US", "XR"]
    for key, value in duoscope.load("net").feature.state.items():
        assert np.array_equal(value, model.feature.state[key]) != bool(re.fullmatch(r"head\.\d\.(weight|bias)", key))


def test_a_killed_job_resumes_into_its_run_and_a_changed_one_does_not(phantoms, home, capsys):
    job = FLAT | {
        "model": "single-stream",
        "train.epochs": 4,
        "train.classifier_epochs": 2,
        "train.checkpoint_seconds": 0,
    }
    arguments = ["train", str(phantoms), "--name", "killed", "--workers", "1", *flags(job)]
    process = subprocess.Popen([*DUOSCOPE, *arguments])
    saved, *_ = wait_until(lambda: list(home.glob("checkpoints/*/checkpoint-*/position.json")))
    process.send_signal(signal.SIGKILL)
    process.wait()
    run_id = (saved.parents[1] / "run-id").read_text()

    changed = duoscope.train(phantoms, "killed", **job | {"train.checkpoint_seconds": 99})
    capsys.readouterr()
    resumed = duoscope.train(phantoms, "killed", **job | {"train.workers": 1})
    assert changed["run_id"] != resumed["run_id"] == run_id
    assert "autoencoder epoch 1/" not in capsys.readouterr().err, "it went on from the checkpoint"
    assert sorted(metric.step for metric in client().get_metric_history(run_id, "epoch")) == [*range(1, 7)]
    unbroken, broken = (duoscope.load(result["model"]).feature.state for result in (changed, resumed))
    np.testing.assert_equal(broken, unbroken)
    assert not saved.parents[1].exists()


def test_a_small_job_trains_in_place_and_resumes_too(phantoms, monkeypatch, capsys):
    job = FLAT | {"model": "single-stream", "train": {"epochs": 4, "classifier_epochs": 2, "checkpoint_seconds": 0}}
    unbroken, save, saved = duoscope.train(phantoms, "in-place", **job), Checkpoint.save, []

    def stopping(checkpoint, folder):
        if len(saved) == 2:
            folder.write("network.safetensors", b"cut short")
            raise KeyboardInterrupt
        saved.append(save(checkpoint, folder))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", stopping)
        duoscope.train(phantoms, "in-place", **job)
    capsys.readouterr()
    resumed = duoscope.train(phantoms, "in-place", **job)
    assert re.findall(r"autoencoder epoch (\d)", capsys.readouterr().err) == ["3", "4"]
    assert sorted(metric.step for metric in client().get_metric_history(resumed["run_id"], "epoch")) == [*range(1, 7)]
    np.testing.assert_equal(*(duoscope.load(result["model"]).feature.state for result in (resumed, unbroken)))


def test_any_change_to_a_job_changes_its_checkpoints_key(settings):
    def key(**changes):
        job = make_job({"kind": "train", "name": "key", **settings, **changes})
        return TrainingData(job).prepare(job).plan.fingerprint()

    changes = [{"seed": 1}, {"loss.cross": 2}, {"train.epochs": 2}, {"network.dropout": 0}, {"model": "finetuned"}]
    assert key() == key()
    assert len({key(), *(key(**change) for change in changes)}) == 6


def test_mistakes_are_explained(phantoms, tmp_path):
    with pytest.raises(DuoscopeError, match=r"shipped attribute table.*no attributes for 'CT'"):
        duoscope.train(phantoms, "wrong", model="dual-stream", **FLAT)
    with pytest.raises(DuoscopeError, match="99 workers"):
        duoscope.train(phantoms, "wrong", model="pixel", train={"workers": 99}, **FLAT)
    rows = [row | {"split": ["train", "test"][n % 2]} for n, row in enumerate(read_rows(phantoms))]
    with pytest.raises(DuoscopeError, match="48 of its rows share a group"):
        duoscope.train(write_rows(tmp_path / "leaking.csv", rows), "wrong", model="pixel", **FLAT)
    with pytest.raises(DuoscopeError, match="loss became"):
        duoscope.train(phantoms, "wrong", model="single-stream", train={"learning_rate": 1e30, "workers": 1}, **FLAT)


def test_a_comparison_gives_each_variants_mean_and_spread(phantoms):
    variants = {"Plain": {"model": "pixel"}, "Untrained": {"model": "pixel", "train.learning_rate": 1e-12}}
    loop = {"epochs": 4, "batch": 8, "learning_rate": 3e-3}
    result = duoscope.run(
        None, kind="compare", name="table", data=phantoms, seeds=[0, 1], variants=variants, train=loop, **FLAT
    )
    children = client().search_runs(
        [client().get_experiment_by_name("table").experiment_id], f"tags.mlflow.parentRunId = '{result['run_id']}'"
    )
    scores = {child.info.run_name: child.data.metrics["classification.macro_f1"] for child in children}
    assert len(scores) == 4
    for variant in variants:
        own = [scores[f"{variant}, seed {seed}"] for seed in (0, 1)]
        found = result["variants"][variant]["macro_f1"]
        assert found["values"] == pytest.approx(own)
        assert (found["mean"], found["sd"]) == pytest.approx((np.mean(own), np.std(own, ddof=1)))
    assert result["variants"]["Plain"]["macro_f1"]["mean"] > result["variants"]["Untrained"]["macro_f1"]["mean"] + 0.3
    assert "Change from Plain" in Path(result["report"]).read_text()
