"""Every task is trained, resumed, kept from its test rows and fine-tuned alike. The scans are synthetic."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import duoscope
from duoscope import DuoscopeError
from duoscope.cluster.executors.choice import choose_executor
from duoscope.cluster.executors.local import LocalExecutor
from duoscope.cluster.executors.workload import Workload
from duoscope.data.bags import Bags
from duoscope.networks.kinds.pixel import Pixel
from duoscope.networks.losses import Classification
from duoscope.networks.training import loop
from duoscope.networks.training.checkpoint import Checkpoint, best_validation
from duoscope.networks.training.loop import Trainer
from duoscope.storage.job_storage import Folder
from duoscope.workflows.jobs import make_job
from duoscope.workflows.train.prepare import TrainingData
from tests.networks.plans import ENCODER, small_plan, trained
from tests.networks.synthetic import TINY, tissue
from tests.support import write_rows

TASKS = ["multiclass", "multilabel", "ordinal"]
#: Where each finding is drawn.
FINDINGS = {"cyst": 4, "mass": 19, "scar": 34}
#: Not in the order of their names.
GRADES = ["none", "mild", "severe"]
LOOP = {"epochs": 6, "batch": 9, "learning_rate": 3e-3}
SPLITS = ["train"] * 45 + ["val"] * 15 + ["test"] * 12


def scan(random, findings):
    pixels = tissue(random)
    pixels[:, 40:] = 120  # so that a scan without a finding has something to be standardised against
    for name in findings:
        pixels[FINDINGS[name] : FINDINGS[name] + 10, 8:18] = 200
    return Image.fromarray(pixels)


def write_data(folder, task, seed=0, only=tuple(FINDINGS)):
    """Write a manifest's scans, and return its rows. A multi-label row has a column for each finding."""
    random = np.random.default_rng(seed)
    rows = []
    for number, split in enumerate(SPLITS):
        if task == "multilabel":
            present = [name for bit, name in enumerate(only) if number >> bit & 1]
            labels = {name: int(name in present) for name in only}
            if split == "train" and number % 7 == 0:
                labels[only[0]] = ""  # not known
        else:
            position = number % len(only)
            present = [only[position]] if task == "multiclass" else only[:position]
            labels = {"label": only[position] if task == "multiclass" else GRADES[position]}
        image = folder / f"scan{seed}x{number}.png"
        scan(random, present).save(image)
        rows.append({"id": image.stem, "image": image, "split": split, **labels})
    return rows


def settings_for(task, rows, folder):
    data = {"path": write_rows(folder / "scans.csv", rows), "task": task}
    if task == "ordinal":
        data["order"] = GRADES
    if task == "multilabel":
        data["columns"] = {"label": [name for name in FINDINGS if name in rows[0]]}
    return {"data" if key == "path" else f"data.{key}": value for key, value in data.items()}


def by_image_attributes(rows, folder):
    graded = [{"id": row["id"], "size": number % 2, "depth": number % 3} for number, row in enumerate(rows)]
    return write_rows(folder / "attributes.csv", graded)


def plan_of(settings):
    job = make_job({"kind": "train", "name": "plan", "train": LOOP} | TINY | settings)
    prepared = TrainingData(job).prepare(job)
    prepared.fill_cache(LocalExecutor())
    return prepared.plan


class Case:
    """One task's data, and the network that was trained on it."""

    def __init__(self, task, folder):
        self.task = task
        self.rows = write_data(folder, task)
        self.settings = settings_for(task, self.rows, folder)
        self.result = duoscope.train(name=task, train=LOOP, **self.settings, **TINY)
        self.model = duoscope.load(task)


@pytest.fixture(scope="module", params=TASKS)
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp(request.param))


def test_the_task_is_learned_and_stored(case):
    assert case.model.task.name == case.task
    assert case.model.classes == (GRADES if case.task == "ordinal" else list(FINDINGS))
    assert case.result["classification"][case.model.task.metric] > 0.9
    assert case.result["validation"][case.model.task.metric] > 0.9
    [answer] = case.model.classify(scan(np.random.default_rng(9), ["cyst"]))
    if case.task == "multilabel":
        assert (answer["label"], answer["labels"]) == (None, ["cyst"])
    else:
        assert answer["label"] == {"multiclass": "cyst", "ordinal": "mild"}[case.task]


def test_the_test_rows_labels_change_nothing_in_the_model(case, tmp_path):
    rows = case.rows[:-12]
    for row, other in zip(case.rows[-12:], np.roll(case.rows[-12:], 1), strict=True):
        rows.append(other | {"id": row["id"], "image": row["image"]})
    result = duoscope.train(name=f"{case.task}-wrong", train=LOOP, **settings_for(case.task, rows, tmp_path), **TINY)
    assert result["classification"]["accuracy"] < 0.2
    model = duoscope.load(result["model"])
    np.testing.assert_equal(model.feature.state, case.model.feature.state)
    np.testing.assert_equal(vars(model.familiarity), vars(case.model.familiarity))
    assert (model.task.stored(), model.temperature) == (case.model.task.stored(), case.model.temperature)


def test_a_resumed_training_ends_with_the_same_weights(case, tmp_path):
    plan = plan_of(case.settings | {"train.checkpoint_seconds": 0, "train.augment": True, "train.epochs": 3})
    events = Trainer(plan).run()
    next(event for event in events if isinstance(event, Checkpoint)).save(Folder(str(tmp_path)))
    *_, unbroken = events
    resumed = trained(plan, Checkpoint.load(Folder(str(tmp_path))))
    torch.testing.assert_close(resumed.network, unbroken.network, atol=0, rtol=0)
    assert resumed.position.history == unbroken.position.history


def test_a_volume_is_learned_from_its_witnesses_also_after_resuming_within_an_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_STEPS_BETWEEN_CHECKS", 3)
    plan = small_plan(tmp_path, "pixel", epochs=3, checkpoint_seconds=0)
    targets = plan.train.targets
    plan.train.bags = Bags(numbers=targets, findings=np.eye(3, dtype=bool)[targets], healthy=np.zeros(3, bool))
    events = Trainer(plan).run()
    within_epoch = next(event for event in events if isinstance(event, Checkpoint) and event.position.step == 6)
    assert len(within_epoch.totals["stand_ins"].unique()) == 9, "three frames of each of the three volumes"
    within_epoch.save(Folder(str(tmp_path)))
    *_, unbroken = events
    resumed = trained(plan, Checkpoint.load(Folder(str(tmp_path))))
    torch.testing.assert_close(resumed.network, unbroken.network, atol=0, rtol=0)


def test_two_workers_make_the_updates_of_one(case, tmp_path, ray_running):
    # Neither the 9 rows of a batch nor the 15 val rows divide by two.
    plain = {"network.dropout": 0, "network.batch_norm": False, "train.precision": "float32", "train.epochs": 2}
    plan = plan_of(case.settings | plain | {"train.workers": 2})
    with choose_executor(Workload(trainings=[plan])) as executor:
        together = executor.train(plan, Folder(str(tmp_path)), lambda number, epoch: None)
    alone = trained(plan)
    assert together.position.history[0]["workers"] == 2
    torch.testing.assert_close(dict(together.network), dict(alone.network), atol=1e-4, rtol=1e-3)
    assert best_validation(together.position.history) == pytest.approx(best_validation(alone.position.history), 1e-3)


def test_fine_tuning_on_fewer_classes_keeps_the_task_and_the_other_class(case, tmp_path):
    site = settings_for(case.task, write_data(tmp_path, case.task, seed=1, only=("cyst", "mass")), tmp_path)
    for inherited in ("data.task", "data.order"):
        site.pop(inherited, None)
    result = duoscope.train(name=f"{case.task}-site", start_from=case.task, train={"epochs": 2}, **site)
    model = duoscope.load(result["model"])
    assert (model.task.stored(), model.classes) == (case.model.task.stored(), case.model.classes)
    scores = duoscope.evaluate(result["model"], **case.settings)["classification"]
    assert scores["forced_accuracy"] > 0.9


def test_fine_tuning_adds_a_finding_from_data_that_lists_no_other(tmp_path):
    old = settings_for("multilabel", write_data(tmp_path, "multilabel", only=("cyst", "mass")), tmp_path)
    duoscope.train(name="two-findings", train=LOOP, **old, **TINY | {"network.hidden": 128})
    rows = write_data(tmp_path, "multilabel", seed=1)
    cells = [{"image": row["image"], "split": row["split"], "label": "scar" if row["scar"] else "[]"} for row in rows]
    duoscope.train(write_rows(tmp_path / "site.csv", cells), "three-findings", start_from="two-findings")

    model = duoscope.load("three-findings", threshold=1000)
    random = np.random.default_rng(9)
    for findings in ([], ["cyst"], ["scar"], ["mass", "scar"]):
        assert sorted(model.classify(scan(random, findings))[0]["labels"]) == findings
    assert model.task.thresholds[:2] == duoscope.load("two-findings").task.thresholds


@pytest.mark.parametrize("model", ["dual-stream", "inception-attributes"])
@pytest.mark.parametrize("task", ["multilabel", "ordinal"])
def test_the_papers_models_learn_with_attributes_by_image(task, model, tmp_path, weights):
    rows = write_data(tmp_path, task)
    settings = settings_for(task, rows, tmp_path) | {"model": model, "attributes": by_image_attributes(rows, tmp_path)}
    if model == "inception-attributes":
        settings |= {"network.encoder": ENCODER, "weights": weights}
    history = trained(plan_of(settings | {"train.epochs": 3, "train.classifier_epochs": 1})).position.history
    term = "latent" if model == "dual-stream" else "congruence"
    assert history[0]["train"][term] > 0
    assert history[2]["train"]["loss"] < history[0]["train"]["loss"]


def test_what_cannot_serve_a_task_is_refused_before_training(tmp_path):
    settings = settings_for("multilabel", write_data(tmp_path, "multilabel"), tmp_path)
    by_class = write_rows(tmp_path / "by-class.csv", [{"label": name, "size": 1} for name in FINDINGS])
    with pytest.raises(DuoscopeError, match="gives attributes by class, and an image here can have several"):
        plan_of(settings | {"model": "dual-stream", "attributes": by_class})
    parent = Path(__file__).parents[1] / "stored/format-2/network"
    with pytest.raises(DuoscopeError, match=r"is a multiclass network, and data\.task is multilabel"):
        duoscope.train(name="wrong", start_from=str(parent), **settings)


def test_a_plug_in_with_a_loss_of_its_own_must_say_that_it_takes_findings():
    class Plain(Pixel):
        pass

    class OwnLoss(Pixel):
        def objective(self, network, loss, weights, attributes):
            return Classification(network, weights)

    assert Plain().learns_findings()
    assert not OwnLoss().learns_findings()


def test_a_comparison_has_the_tasks_own_metrics(tmp_path):
    settings = settings_for("ordinal", write_data(tmp_path, "ordinal"), tmp_path)
    variants = {"Trained": {}, "Untrained": {"train.learning_rate": 1e-12}}
    job = {"kind": "compare", "name": "grades", "seeds": [0], "variants": variants, "train": LOOP}
    scores = duoscope.run(None, **job, **settings, **TINY)["variants"]
    assert scores["Trained"]["quadratic_kappa"]["mean"] > 0.9 > scores["Untrained"]["quadratic_kappa"]["mean"]
    assert scores["Trained"]["mean_absolute_error"]["mean"] < scores["Untrained"]["mean_absolute_error"]["mean"]
