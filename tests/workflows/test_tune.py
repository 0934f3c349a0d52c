import csv
import json
import signal
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.config.settings import find_preset
from duoscope.config.space import Space
from duoscope.results.trial import Trial
from duoscope.tracking.store import client
from duoscope.workflows.apply.classify_bulk import classify_to_file
from duoscope.workflows.jobs import make_job
from duoscope.workflows.tune.sampling import draw
from tests.support import DUOSCOPE, QUICK, read_rows, wait_until, write_rows

JOB = """
job:
  model: single-stream
  network: {height: 24, width: 24, hidden: 32, latent: 8}
  train: {epochs: 8, classifier_epochs: 8, batch: 8}
"""


def space(tmp_path, text, job=JOB):
    (file := tmp_path / "space.yaml").write_text(job + text)
    return file


def trials_of(result):
    experiment = client().get_run(result["run_id"]).info.experiment_id
    children = client().search_runs([experiment], f"tags.mlflow.parentRunId = '{result['run_id']}'")
    return sorted(
        (run for run in children if run.info.run_name.startswith("trial")),
        key=lambda run: int(run.info.run_name.split()[1]),
    )


@pytest.mark.usefixtures("ray_running")
def test_a_killed_campaign_resumes_with_no_trial_lost_repeated_or_logged_twice(phantoms, tmp_path, home):
    file = space(
        tmp_path,
        "parameters:\n  train.learning_rate: {log-uniform: [1e-6, 1e-2]}\n  network.latent: {integer: [1, 4]}\n",
    )
    arguments = [
        "tune",
        str(phantoms),
        "--name",
        "campaign",
        "--space",
        str(file),
        "--trials",
        "16",
        "--set",
        "recheck=2",
    ]

    def ended():
        trials = [json.loads(path.read_text()) for path in home.glob("checkpoints/*/trial-*.json")]
        return [trial for trial in trials if trial["state"] != "running"]

    process = subprocess.Popen([*DUOSCOPE, *arguments])
    wait_until(lambda: len(ended()) >= 5)
    process.send_signal(signal.SIGKILL)
    process.wait()
    before = ended()
    assert len(before) < 16
    assert len(list(home.glob("checkpoints/*/weights-*"))) <= 2 + 1 + 2, "finalists, baseline and the running"
    result = duoscope.tune(phantoms, "campaign", file, trials=16, recheck=2)

    runs = trials_of(result)
    assert [int(run.info.run_name.split()[1]) for run in runs] == [*range(16)]
    assert len(client().search_runs([runs[0].info.experiment_id])) == 17
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert Counter(run.data.tags["duoscope.state"] for run in runs) == +Counter(result["states"])
    assert result["states"]["pruned"] >= 2
    assert (runs[0].data.tags["duoscope.state"], runs[0].data.params["network.latent"]) == ("complete", "8")
    for run in runs:
        steps = [metric.step for metric in client().get_metric_history(run.info.run_id, "rung_score")]
        assert len(steps) == len(set(steps)) > 0
        assert not any(key.startswith("classification") for key in run.data.metrics), "only the winner is tested"
    report = Path(result["report"]).read_text()
    for part in ("best so far", "Importance", "Fresh seeds", "AUROC"):
        assert part in report
    for trial in before:  # what had ended stands as it was
        assert runs[trial["number"]].data.tags["duoscope.state"] == trial["state"]
        assert float(runs[trial["number"]].data.metrics["ended"]) == trial["ended"]

    again = duoscope.run(result["job_file"])
    winner, repeated = (duoscope.load(one["model"]).classify(phantoms) for one in (result, again))
    np.testing.assert_allclose(
        *([list(answer["probabilities"].values()) for answer in one] for one in (winner, repeated)), atol=0.02
    )


@pytest.mark.usefixtures("ray_running")
def test_a_trial_that_diverges_is_marked_and_the_rest_go_on(phantoms, tmp_path):
    file = space(tmp_path, "parameters:\n  train.learning_rate: {grid: [1e30, 0.003, 1e-4]}\n")
    result = duoscope.tune(phantoms, "diverging", file, recheck=0, prune=False, folds=2)
    assert result["trials"] == 3, "the baseline is one of the grid's points"
    assert [run.info.status for run in trials_of(result)] == ["FINISHED", "FAILED", "FINISHED"]
    assert "loss became" in trials_of(result)[1].data.tags["duoscope.error"]
    assert result["model"] == "diverging:1"


@pytest.mark.usefixtures("ray_running")
def test_if_all_fail_the_first_cause_is_shown(phantoms, tmp_path):
    file = space(tmp_path, "parameters:\n  network.latent: {choice: [2, 3]}\n")
    with pytest.raises(DuoscopeError, match=r"No trial finished.*trial 0.*loss became"):
        duoscope.tune(phantoms, "hopeless", file, trials=2, train={"learning_rate": 1e30})


@pytest.mark.usefixtures("ray_running")
def test_a_trial_can_be_a_two_worker_job_and_time_can_be_the_budget(phantoms, tmp_path):
    file = space(tmp_path, "parameters:\n  network.dropout: {uniform: [0, 0.5]}\n")
    result = duoscope.tune(phantoms, "parallel", file, minutes=0.05, recheck=0, train={"workers": 2, "epochs": 2})
    assert result["states"]["complete"] == result["trials"] >= 1


@pytest.mark.usefixtures("ray_running")
def test_a_builds_settings_can_be_tuned(phantoms, tmp_path):
    file = space(
        tmp_path,
        "parameters:\n  features: {grid: [text, [cld, text]]}\nbaseline: {features: text}\n",
        "job: {kind: build}\n",
    )
    result = duoscope.tune(phantoms, "features", file, recheck=2, **QUICK)
    assert (result["trials"], result["best"]) == (2, {"features": ["cld", "text"]})
    assert "larger than their spread" in result["verdict"]
    assert list(duoscope.load("features").parts) == ["cld", "text"]


def test_the_svm_space_is_builds_own_search_and_goes_approximate_when_rows_are_many(phantoms):
    result = duoscope.tune(
        phantoms, "svms", "svm", features="cld,text", svm={"folds": 4, "exact_rows": 50, "landmarks": 40}
    )
    assert result["best"].keys() == {"cld", "text", "visual+text"}
    assert result["trials"] > 9
    assert "Nystroem" in Path(result["report"]).read_text()
    assert result["classification"]["accuracy"] > 0.9
    assert duoscope.evaluate("svms")["classification"] == result["classification"]
    assert duoscope.load("svms").ensemble.references.count < 50


@pytest.mark.parametrize(
    "preset", sorted(find_preset("svm", "tune_spaces").parent.glob("*.yaml")), ids=lambda path: path.stem
)
def test_every_shipped_space_is_valid(preset):
    assert make_job({"kind": "tune", "name": "n", "data": "d", "space": preset.stem}).trial({}).name == "n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("loss.crosss: {uniform: [0, 1]}", "Did you mean 'cross'"),
        ("network.dropout: {uniform: [0, 2]}", "dropout: .*less than 1"),
        ("train.epochs: {uniform: [1, 9]}", "epochs: .*integer"),
        ("loss.cross: {log_uniform: [0, 1]}", "greater than 0"),
        ("loss.cross: {uniform: [2, 1]}", "lowest, highest"),
        ("data.test: {grid: [0.1]}", "cannot be searched"),
    ],
)
def test_a_space_is_checked_before_anything_starts(tmp_path, line, message):
    with pytest.raises(DuoscopeError, match=f"space.yaml.*{message}"):
        duoscope.tune("nowhere", "n", space(tmp_path, f"parameters:\n  {line}\n"))


def test_without_a_space_it_searches_for_twenty_minutes_what_the_user_left_open():
    def job(**settings):
        return make_job({"kind": "tune", "name": "n", "data": "d", **settings})

    assert (job().minutes, job().deadline, job().recheck) == (20, True, 0)
    assert job(trials=3).minutes is None
    searched = set(job().search_space().parameters)
    assert (
        set(job(network={"encoder": "resnet18"}).search_space().parameters)
        == searched - {"network.encoder"}
        != searched
    )
    assert not any(key.startswith("network.") for key in job(model="pixel").search_space().parameters)


def relabelled(phantoms, folder, task):
    """The phantoms with their kinds as grades, or with their kinds and findings as several labels each."""
    grades = {"CT": "0", "MC": "1", "US": "2", "XR": "3"}
    rows = read_rows(phantoms)
    labels = [grades[row["label"]] if task == "ordinal" else f"{row['label']}|{row['finding']}" for row in rows]
    return write_rows(folder / "items.csv", [row | {"label": label} for row, label in zip(rows, labels, strict=True)])


@pytest.mark.usefixtures("ray_running")
@pytest.mark.parametrize("kind", ["train", "build"])
@pytest.mark.parametrize(("task", "metric"), [("ordinal", "quadratic_kappa"), ("multilabel", "macro_auroc")])
def test_a_campaign_follows_the_task(phantoms, tmp_path, kind, task, metric):
    data = relabelled(phantoms, tmp_path, task)
    if kind == "train":
        file = space(tmp_path, "parameters:\n  network.dropout: {grid: [0]}\n")
        settings = {"model": "pixel", "folds": 2}
    else:
        file = space(tmp_path, "parameters:\n  combiner: {grid: [mlr]}\n", "job: {kind: build}\n")
        settings = {"features": "cld,text", **QUICK}
    name = f"{task}-{kind}"
    result = duoscope.tune(data, name, file, task=task, recheck=0, prune=False, **settings)
    assert result["states"]["complete"] == 2
    assert max(run.data.metrics[f"val.{metric}"] for run in trials_of(result)) == result["score"] > 0.6
    other = "macro_auroc" if task == "ordinal" else "quadratic_kappa"
    with pytest.raises(DuoscopeError, match=f"is tuned by {metric}"):
        duoscope.tune(data, name, file, task=task, metric=other, **settings)

    model = duoscope.load(name)
    for _ in range(2):  # the second replaces the first
        classify_to_file(model, [str(data)], tmp_path / "answers.csv")
    with (tmp_path / "answers.csv").open() as answers:
        for row, answer in zip(csv.DictReader(answers), model.classify(data), strict=True):
            if task == "ordinal":
                assert float(row["grade"] or 0) == pytest.approx(answer["grade"] or 0, abs=1e-4)
            else:
                assert row["labels"] == "|".join(answer["labels"] or [])


def test_the_sampler_is_seeded_and_learns():
    def campaign(seed):
        trials = [Trial(number=0, values={}, state="complete", score=0)]
        while len(trials) < 30:
            trials.append(trial := draw(Space.parse({"parameters": {"x": {"uniform": [0, 1]}}}), trials, seed, {}))
            trial.state, trial.score = "complete", -abs(trial.values["x"] - 0.8)
        return [trial.values["x"] for trial in trials[1:]]

    assert campaign(0) == campaign(0) != campaign(1)
    assert np.median(np.abs(np.array(campaign(0)[20:]) - 0.8)) < 0.15
