"""Through `duoscope submit`, on a head and two worker nodes that share no disk. Run by `make test-cluster`."""

import itertools
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import pytest
import yaml

import duoscope
from duoscope.data.images.phantoms import write_phantoms
from duoscope.tracking.store import client
from tests.multinode.network import ADDRESS, HEAD, Network, answers
from tests.support import DUOSCOPE, assert_alike, command, command_json, read_rows, wait_until, write_rows

DATA = "s3://duoscope/data/phantoms.csv"
AT = ["--address", ADDRESS]
BUILD = {"kind": "build", "features": "cld,ehd,concept,text", "concept": {"words": 32}, "svm": {"folds": 3}}
SMALL = {"model": "pixel", "network": {"height": 32, "width": 32, "hidden": 64}}
WORKERS = ("worker-a", "worker-b")


@pytest.fixture(scope="module")
def network():
    (folder := Path(tempfile.mkdtemp(prefix="n", dir="/tmp"))).chmod(0o755)  # Ray's sockets need a short path
    network = Network(folder)
    try:
        network.start_node("head", "--num-cpus 0")
        network.start_services()
        network.manifest = write_phantoms(folder / "client/data", 560)
        for path in filter(Path.is_file, network.manifest.parent.rglob("*")):
            network.s3.put_object(
                Bucket="duoscope", Key=str(path.relative_to(folder / "client")), Body=path.read_bytes()
            )
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (
                network.credentials | network.settings | {"DUOSCOPE_HOME": f"{folder}/client/home"}
            ).items():
                patch.setenv(name, value)
            patch.chdir(folder / "client")
            yield network
    finally:
        network.close()
        print(*(f"{log.name}:\n{log.read_text()[-500:]}" for log in (folder / "logs").iterdir()), sep="\n")
        shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def whole(network):
    """Every test starts with both workers, and must leave nothing reserved."""
    wait_until(lambda: answers(f"{ADDRESS}/api/gcs_healthz"))
    for name in set(WORKERS) - set(network.processes):
        network.start_node(name, "--num-cpus 1")
    wait_until(lambda: len(network.listed("nodes", "ALIVE")) == 3)
    yield
    wait_until(lambda: not network.listed("placement_groups", "CREATED"), 60)
    wait_until(lambda: not network.busy_nodes(), 60)


class Submitted:
    numbers = itertools.count()

    def __init__(self, job):
        Path("job.yaml").write_text(yaml.safe_dump(job))
        self.log = Path(f"submit-{next(self.numbers)}.log")
        with self.log.open("w") as log:
            arguments = [*DUOSCOPE, "submit", "job.yaml", *AT, "--json"]
            self.process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=log, text=True)

    def until(self, condition):
        """Words in the log, or a function."""

        def reached():
            assert self.process.poll() is None, self.log.read_text()
            return condition() if callable(condition) else re.search(condition, self.log.read_text())

        try:
            return wait_until(reached, 240)
        finally:
            print(self.log.read_text())

    def end(self, status=0):
        try:
            output = self.process.communicate(timeout=400)[0]
        finally:
            print(self.log.read_text())
        assert self.process.returncode == status
        return json.loads(output) if output else self.log.read_text()


def only_run(name):
    """The one run that is nobody's child, and its children."""
    runs = client().search_runs([client().get_experiment_by_name(name).experiment_id])
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return parent, [run for run in runs if run is not parent]


def test_doctor_passes_and_what_cannot_run_is_refused_beforehand(network, monkeypatch):
    found = command_json("doctor", *AT)
    assert found["ok"]
    assert {"Ray", "storage", "MLflow", "libraries"} <= {check["check"] for check in found["checks"]}

    with monkeypatch.context() as patch:
        patch.delenv("DUOSCOPE_STORAGE")
        patch.delenv("MLFLOW_TRACKING_URI")
        job = {"kind": "train", "name": "refused", "data": str(network.manifest), "train": {"workers": 3}}
        message = Submitted(job).end(2)
    for mend in ("the cluster has 2 at most", "give an s3:// address", "Set DUOSCOPE_STORAGE", "SQLite"):
        assert mend in message
    assert command_json("jobs", "list", *AT) == []
    assert "RAY_AUTH_TOKEN" in command("jobs", "list", *AT, env=os.environ | {"RAY_AUTH_TOKEN": "wrong"}).stderr
    failed = Submitted(BUILD | {"name": "failed", "data": "s3://duoscope/data/images", "features": "text"}).end(2)
    assert (failed["status"], "nothing for text to read" in failed["error"]) == ("failed", True)


def test_a_build_that_loses_a_node_twice_gives_one_machines_predictions(network, monkeypatch):
    Path("private.txt").write_text("not for the cluster")
    job = Submitted(BUILD | {"name": "figures", "data": DATA})
    job.until(lambda: network.processes_of("worker-a", "ray::_run"))
    network.kill("worker-a")
    network.start_node("worker-a", "--num-cpus 1")
    network.kill(job.until(lambda: [name for name in WORKERS if network.processes_of(name, "ray::TrialActor")])[-1])
    result = job.end()

    run, trials = only_run("figures")
    assert (run.info.status, run.info.run_id, run.data.tags["ray.job_id"]) == (
        "FINISHED",
        result["run_id"],
        result["job_id"],
    )
    assert len({trial.info.run_name for trial in trials}) == len(trials) == result["trials"]
    assert command_json("jobs", "list", *AT)[-1]["run_id"] == result["run_id"]
    told = (
        json.dumps([network.get("/api/jobs/"), run.data.params, run.data.tags])
        + command("jobs", "logs", result["job_id"], *AT).stdout
    )
    assert "Searching C and gamma" in told
    assert not any(secret in told for secret in network.secrets.values())
    assert {path.name for path in network.disk("head").glob("ray/*/runtime_resources/working_dir_files/*/*")} <= {
        "submission.json"
    }
    assert not list(network.disk("head").glob(".duoscope/*/**/*.arrow"))

    images = [row["image"] for row in read_rows(network.manifest)[:24]]
    on_cluster = duoscope.load("figures")
    for name in network.settings:
        monkeypatch.delenv(name)
    alone = duoscope.load(duoscope.run(None, **BUILD, name="figures", data=str(network.manifest))["model"])
    assert_alike(on_cluster.classify(images), alone.classify(images), 1e-4)
    assert_alike(on_cluster.search("cyst", images[0]), alone.search("cyst", images[0]), 1e-4)


def test_training_over_two_nodes_outlives_one_of_them_and_an_mlflow_outage(network):
    loop = {"workers": 2, "epochs": 120, "patience": 120, "batch": 16, "learning_rate": 1e-3, "checkpoint_seconds": 1}
    job = Submitted({"kind": "train", "name": "scans", "data": DATA, "train": loop, **SMALL})
    job.until(r"epoch 3/.* on 2 workers")
    assert all(list(network.disk(name).glob(".duoscope/mirror/*/*.arrow")) for name in WORKERS)
    network.kill("mlflow")
    time.sleep(3)
    network.kill("worker-b")
    network.start_mlflow()
    result = job.end()

    run, _ = only_run("scans")
    workers = {entry.step: entry.value for entry in client().get_metric_history(run.info.run_id, "workers")}
    assert (run.info.status, sorted(workers)) == ("FINISHED", list(range(1, 121)))
    assert len(client().get_metric_history(run.info.run_id, "epoch")) == 120
    assert (workers[1], workers[120]) == (2, 1)
    assert result["classification"]["accuracy"] > 0.95
    assert duoscope.load("scans").classify(read_rows(network.manifest)[2]["image"])[0]["label"] == "XR"
    assert not list(network.disk("worker-a").glob(".duoscope/mirror/*/*.arrow"))


def test_a_campaign_is_stopped_resumed_and_outlives_a_node(network):
    space = {"job": SMALL | {"train": {"epochs": 25, "patience": 25, "batch": 16}}}
    space["parameters"] = {"train.learning_rate": {"log_uniform": [3e-4, 3e-3]}}
    Path("space.yaml").write_text(yaml.safe_dump(space))
    campaign = {
        "kind": "tune",
        "name": "tuned",
        "data": DATA,
        "space": "space.yaml",
        "trials": 10,
        "recheck": 0,
        "prune": False,
    }
    job = Submitted(campaign)
    job.until(r"trial \d, .*complete")
    name = job.until(r"Submitted (\S+)\.")[1]
    assert command_json("jobs", "stop", name, *AT)["status"] == job.end(130)["status"] == "stopped"
    run, trials = only_run("tuned")
    assert {one.info.status for one in (run, *trials)} == {"KILLED", "FINISHED"} and run.info.status == "KILLED"
    wait_until(lambda: not network.busy_nodes(), 30)

    job = Submitted(campaign)
    job.until(r"trial \d, .*complete")
    assert len(network.busy_nodes()) == 2
    network.kill("worker-a")
    result = job.end()
    assert result["states"] == {"complete": 10, "pruned": 0, "failed": 0}
    assert result["classification"]["accuracy"] > 0.95
    run, trials = only_run("tuned")
    assert [one.info.status for one in (run, *trials)] == ["FINISHED"] * 11


def test_stopping_a_training_frees_its_nodes_and_kills_its_run(network):
    loop = {"workers": 2, "epochs": 5000, "patience": 5000}
    job = Submitted({"kind": "train", "name": "stopped", "data": DATA, "train": loop, **SMALL})
    job.until("epoch 2/")
    assert all(network.processes_of(name, "RayTrainWorker") for name in WORKERS)
    command_json("jobs", "stop", job.until(r"Submitted (\S+)\.")[1], *AT)
    job.end(130)
    assert only_run("stopped")[0].info.status == "KILLED"
    wait_until(lambda: not any(network.processes_of(name, "RayTrainWorker") for name in WORKERS), 30)


@pytest.fixture(scope="module")
def registered(network):
    rows = [row | {"label": ""} for row in read_rows(network.manifest)[:48]]
    duoscope.build(write_rows(Path("some.csv"), rows), "served", features="cld,text")


def test_the_other_kinds_of_job_run_there_too(network, registered):
    indexed = Submitted({"kind": "index", "model": "served", "name": "everything", "data": DATA}).end()
    assert (indexed["items"], len(duoscope.load("everything").index)) == (560, 560)
    variants = {"variants": {"only": {}}, "seeds": [0], "train": {"epochs": 3, "learning_rate": 1e-3}}
    compared = Submitted({"kind": "compare", "name": "compared", "data": DATA, **variants, **SMALL}).end()
    assert compared["variants"]["only"]["accuracy"]["mean"] > 0.9


def test_replicas_on_two_nodes_serve_a_model_from_the_registry(network, registered, monkeypatch):
    monkeypatch.setenv("DUOSCOPE_API_KEY", key := "a key of enough length")
    job = Submitted({"kind": "serve", "model": "served", "host": HEAD, "replicas": 2})
    job.until("Serving served:1")
    assert all(network.processes_of(name, "ServeReplica") for name in WORKERS)
    http, image = httpx.Client(base_url=f"http://{HEAD}:8000", trust_env=False), read_rows(network.manifest)[2]["image"]
    assert http.get("/v1/model").status_code == 401
    assert key not in json.dumps(network.get("/api/jobs/"))
    expected, upload = duoscope.load("served").search("cyst", image), {"image": Path(image).read_bytes()}
    for _ in range(20):
        assert_alike(
            http.post("/v1/search", data={"text": "cyst"}, files=upload, auth=("", key)).json(), expected, 1e-4
        )

    def answering():
        return set(
            re.findall(r'duoscope_answers_total.*NodeAddress="([^"]+)"', http.get("/metrics", auth=("", key)).text)
        )

    wait_until(lambda: len(answering()) == 2, 40)
    second = Submitted({"kind": "serve", "model": "served:1", "host": HEAD})
    assert "Another `duoscope serve` is running" in second.end(2)["error"]
    assert http.get("/v1/model", auth=("", key)).json()["model"] == "served:1"
    command_json("jobs", "stop", job.until(r"Submitted (\S+)\.")[1], *AT)
    job.end(130)
    assert not answers(f"http://{HEAD}:8000/healthz")


def test_a_plain_serve_config_deploys_and_without_a_key_answers_no_other_machine(network, registered):
    network.kill("worker-a"), network.kill("worker-b")
    network.base |= network.settings
    network.start_node("worker-a", "--num-cpus 2")
    shipped = Path(__file__).parents[2] / "serve/cluster.yaml"
    (config := Path("serve.yaml")).write_text(shipped.read_text().replace("model: figures", "model: served"))
    serve = Path(DUOSCOPE[0]).with_name("serve")
    subprocess.run([serve, "deploy", config, *AT], check=True)
    try:
        wait_until(
            lambda: network.get("/api/serve/applications/")["applications"]["duoscope"]["status"] == "RUNNING", 180
        )
        forged = httpx.get(f"http://{HEAD}:8000/v1/model", headers={"host": "localhost:8000"}, trust_env=False)
        assert forged.status_code == 403
        inside = ["nsenter", "--net", "--target", str(network.processes["head"].pid), DUOSCOPE[0], "-c"]
        script = "import httpx; print(httpx.get('http://127.0.0.1:8000/v1/model', trust_env=False).text)"
        assert json.loads(subprocess.check_output([*inside, script]))["model"] == "served:1"
    finally:
        subprocess.run([serve, "shutdown", "--yes", *AT], check=True)
        network.kill("worker-a")


def test_training_is_placed_on_declared_gpus_and_doctor_sees_that_they_are_not_real(network):
    network.start_node("gpus", "--num-cpus 2 --num-gpus 2")
    wait_until(lambda: len(network.listed("nodes", "ALIVE")) == 4)
    with subprocess.Popen([*DUOSCOPE, "doctor", "--gpu", *AT, "--json"], stdout=subprocess.PIPE) as doctor:
        wait_until(lambda: len(network.processes_of("gpus", "RayTrainWorker")) == 2, 180)
        checks = {check["check"]: check for check in json.loads(doctor.communicate(timeout=240)[0])["checks"]}
    network.kill("gpus")
    if checks["GPU"]["mend"]:
        assert (doctor.returncode, checks["GPU training"]["detail"]) == (1, "2 ranks on cpu, accuracy 1.00")
    else:
        assert "2 ranks on cuda" in checks["GPU training"]["detail"]
