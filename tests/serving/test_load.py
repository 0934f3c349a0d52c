"""A real server under load on loopback, while its model, its replicas and its registry come and go."""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

import duoscope
from benchmarks.load import encoded, for_seconds, steady
from duoscope.tracking import registry
from duoscope.workflows.registry.export import export
from duoscope.workflows.registry.promotion import promote, rollback
from duoscope.workflows.registry.purge import purge
from tests.support import QUICK, command, free_port, read_rows, served, serving_replicas, wait_until, write_rows

CLIENTS = 4


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    """An MLflow server that keeps the artifacts too. Call it to stop it."""
    folder, address = tmp_path_factory.mktemp("mlflow"), f"127.0.0.1:{free_port()}"
    stores = ["--backend-store-uri", f"sqlite:///{folder}/db", "--artifacts-destination", str(folder / "artifacts")]
    arguments = [sys.executable, "-m", "mlflow", "server", "--port", address[10:], "--workers", "1", *stores]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
        server = subprocess.Popen(
            arguments, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        )
        patch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
        patch.setenv("DUOSCOPE_HOME", str(folder / "home"))

        def stop():
            if server.poll() is None:
                os.killpg(server.pid, 9)
                server.wait()

        def answers():
            try:
                return httpx.get(f"http://{address}/health", trust_env=False).is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(answers)
            stop.artifacts = folder / "artifacts"
            yield stop
        finally:
            stop()


@pytest.fixture(scope="module")
def http(mlflow, phantoms, tmp_path_factory):
    """Two versions whose classes and items both differ, on two replicas."""
    folder = tmp_path_factory.mktemp("versions")
    for number in "123":
        rows = [row | {"id": f"v{number}-{row['id']}", "label": row["label"] + number} for row in read_rows(phantoms)]
        duoscope.build(write_rows(folder / "items.csv", rows), "live", features="cld,text", **QUICK)
    with served("live", "--replicas", 2, "--set", "queue=8") as client:
        image = Path(rows[0]["image"]).read_bytes()
        client.requests = [encoded("/v1/search", data={"text": "secret cyst"}, files={"image": ("secret.png", image)})]
        yield client


@contextmanager
def under_load(http, clients=CLIENTS):
    """Yields a list, which holds the replies after the block."""
    replies, over = [], []
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(steady, http.base_url.port, http.requests, clients, lambda _: bool(over))
        try:
            yield replies
        finally:
            over.append(True)
            replies += load.result()


def all_answer(http, **expected):
    wait_until(lambda: all(http.get("/healthz").json().items() >= expected.items() for _ in range(12)))


@pytest.mark.services
def test_by_default_replicas_are_added_under_load(mlflow, phantoms, tmp_path):
    export(duoscope.build(phantoms.parent / "images", "growing", features="cld")["model"], tmp_path / "exported")
    with served("exported", cwd=tmp_path) as client:
        assert client.get("/v1/model").json()["model"] == "exported"
        client.requests = [encoded("/v1/search", json={"item": "phantom-0001.png"})]
        assert len(serving_replicas(client)) == 1
        with under_load(client, 32) as replies:
            wait_until(lambda: len(serving_replicas(client)) > 1, 60)
    assert {reply.status for reply in replies} == {200}


def test_ten_promotions_fail_no_request_and_mix_no_versions(http):
    with under_load(http) as replies:
        for turn in range(10):
            all_answer(http, model=(rollback("live") if turn % 2 else promote("live:2", force=True))["model"])
    assert {reply.status for reply in replies} == {200}
    versions = Counter()
    for answer in (json.loads(reply.body) for reply in replies):
        versions[number := answer["model"][-1]] += 1
        assert (answer["query"]["label"], answer["hits"][0]["id"][:2]) == (f"CT{number}", f"v{number}")
    assert versions.keys() == {"1", "2"}


def test_a_version_that_does_not_load_leaves_the_old_one_serving(http, mlflow):
    version = registry.resolve("live:3")
    [file] = mlflow.artifacts.glob(f"*/{version.run_id}/artifacts/model/index/rows.arrow")
    file.write_bytes(b"damaged")
    with under_load(http) as replies:
        registry.set_champion(version, [1])
        all_answer(http, model="live:1", problem="live:3 did not load")
    assert {reply.status for reply in replies} == {200}
    registry.set_champion(registry.resolve("live:1"), [])
    registry.delete(version)
    all_answer(http, model="live:1", problem=None)


def test_a_purge_reaches_the_running_server_and_its_store(http, mlflow):
    jpeg = http.get("/v1/items/v1-phantom-0005/thumbnail").content
    # The model "growing" has the same picture, under another id and of no known patient.
    assert purge(["v1-phantom-0005"], [], copies=True)["versions"].keys() >= {"live:1", "live:2"}
    wait_until(lambda: all(http.get("/v1/items/v1-phantom-0005").status_code == 404 for _ in range(12)))
    everything = [*mlflow.artifacts.rglob("*.arrow"), *Path(os.environ["DUOSCOPE_HOME"]).rglob("*.arrow")]
    assert not [path for path in everything if jpeg in path.read_bytes()]


def test_more_than_it_can_take_is_refused_at_once_in_the_error_shape(http):
    replies = steady(http.base_url.port, http.requests, 200, for_seconds(3))
    assert {reply.status for reply in replies} == {200, 503}
    assert {json.loads(reply.body)["error"]["status"] for reply in replies if reply.status == 503} == {503}
    assert {reply.status for reply in steady(http.base_url.port, http.requests, CLIENTS, for_seconds(1))} == {200}


def test_logs_hold_no_query(http):
    http.post("/v1/search", data={"text": "secret", "where": "secret=1"}, files={"image": ("secret.png", b"secret")})
    http.get("/v1/items/secret?q=secret")
    sessions = {
        re.search(r"--temp[-_]dir=(\S+)", line)[1]
        for child in http.server.children()
        if "temp" in (line := " ".join(child.cmdline()))
    }
    logs = [path for folder in sessions for path in Path(folder, "session_latest/logs").rglob("*") if path.is_file()]
    logs += Path(os.environ["DUOSCOPE_HOME"], "logs").iterdir()
    assert any("replica" in path.name for path in logs)
    assert not [path for path in logs if b"secret" in path.read_bytes()]


def test_with_mlflow_down_a_killed_replica_fails_only_its_own_requests_and_comes_back(http, mlflow):
    mlflow()
    all_answer(http, model="live:1", problem="live could not be looked up")
    with under_load(http) as replies:
        time.sleep(1)
        victim, survivor = serving_replicas(http)
        victim.kill()
        killed = time.monotonic()
        [new] = wait_until(lambda: set(serving_replicas(http)) - {victim, survivor})
        wait_until(lambda: any("index/rows.arrow" in mapped.path for mapped in new.memory_maps()))
        time.sleep(2)
    failed = [reply for reply in replies if reply.status != 200]
    assert len(failed) <= CLIENTS < len(replies)
    assert all(reply.started < killed + 0.05 and json.loads(reply.body)["error"] for reply in failed)


def test_another_interface_needs_a_key():
    done = command("serve", "any", "--host", "0.0.0.0")
    assert (done.returncode, "DUOSCOPE_API_KEY" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[2] / "serve").glob("*.yaml")), ids=lambda path: path.name
)
def test_the_configs_pass_rays_schema_and_ours(path):
    from ray.serve.schema import ServeDeploySchema

    from duoscope.config.jobs.serve import ReplicaSettings

    [application] = ServeDeploySchema.model_validate(yaml.safe_load(path.read_text())).applications
    assert ReplicaSettings.parse(application.args).model
