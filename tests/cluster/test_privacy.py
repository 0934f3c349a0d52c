"""The embedded runtime, from its first start, on a machine with a LAN address and no route out."""

import ipaddress
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import QUICK_FLAGS, chromium, flags, read_rows, write_rows

pytestmark = pytest.mark.services
SMALL = {
    "model": "pixel",
    "network.height": 16,
    "network.width": 16,
    "train.epochs": 4000,
    "train.patience": 4000,
    "train.batch": 4,
}

# A program that imported Ray and MLflow first, so that they have read their settings before we set any.
PROGRAM = """
import os, sys
os.environ["XDG_CONFIG_HOME"] = "../config"  # where the program's own import of MLflow leaves a file
import ray, mlflow, duoscope
del os.environ["XDG_CONFIG_HOME"]
settings = {"features": "text,timm/test_resnet.r160_in1k", "encoder": {"weights": sys.argv[2]}}
duoscope.build(sys.argv[1], "imported", svm={"C": [1], "gamma": [1], "folds": 2}, **settings)
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory, phantoms, weights):
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    if not all(map(shutil.which, ["unshare", "ip", "strace"])) or subprocess.run([*unshare, "true"]).returncode:
        assert not os.environ.get("CI"), "CI must run the privacy test"
        pytest.skip("needs Linux network namespaces, iproute2 and strace")
    folder = tmp_path_factory.mktemp("sealed")
    (folder / "work").mkdir()
    (folder / "home/.ray").mkdir(parents=True)
    (folder / "home/.ray/auth_token").write_text("the user's own")
    duoscope = ["-m", "duoscope"]
    # Enough rows for C and gamma to be searched on Ray Tune.
    rows = read_rows(phantoms)
    more = [
        {"id": n, "caption": rows[n % 96]["caption"] + f" {n}", "label": rows[n % 96]["label"]} for n in range(1500)
    ]
    many = str(write_rows(folder / "many.csv", rows + more))
    commands = [
        ([*duoscope, "demo"], None),
        (
            [*duoscope, "build", many, "--name", "stopped", "--features", "cld,text", *QUICK_FLAGS],
            "Starting Ray",
        ),
        ([*duoscope, "train", str(phantoms), "--name", "two", "--workers", "2", *flags(SMALL)], "epoch 9/"),
        (["-c", PROGRAM, many, str(weights)], None),
        ([*duoscope, "serve", "imported"], "Serving"),
    ]
    # None of the variables of CI or pytest, which switch MLflow's telemetry off by themselves.
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment["HOME"] = str(folder / "home")
    script = Path(__file__).with_name("sealed_session.py")
    done = subprocess.run(
        [*unshare, sys.executable, script, folder, json.dumps(commands), read_rows(phantoms)[0]["image"], chromium()],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"folder": folder}


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_the_commands_work_with_no_route_out(session):
    outputs = [path.read_text() for path in sorted(session["folder"].glob("output-*"))]
    assert session["statuses"] == [0, 130, 130, 0, 0], outputs
    assert session["answers"][0]["hits"]
    assert "synthetic" in outputs[0]
    assert not any("Traceback" in output for output in outputs), outputs


def test_everything_listens_on_loopback(session):
    assert session["listeners"]
    assert all(map(is_loopback, session["listeners"])), session["listeners"]


def test_nothing_tries_to_reach_another_address(session):
    calls = [
        line
        for path in session["folder"].glob("trace-*")
        for line in path.read_text().splitlines()
        if "AF_INET" in line
    ]
    sent = [line for line in calls if " bind(" not in line]
    assert len(sent) > 20
    for line in sent:
        addresses = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', line)
        assert addresses, f"no address was found in: {line}"
        assert all(map(is_loopback, addresses)), line
        assert "htons(53)" not in line, "a name was looked up"


def test_the_page_asks_only_its_own_server(session):
    assert any("/v1/items/" in address for address in session["page_requests"])
    assert all(address.startswith(("http://127.0.0.1:8000/", "data:")) for address in session["page_requests"])


def test_the_users_home_and_working_folder_are_left_alone(session):
    home = session["folder"] / "home"
    assert sorted(path.name for path in home.iterdir()) == [".duoscope", ".ray"]
    assert {path.name: path.read_text() for path in (home / ".ray").iterdir()} == {"auth_token": "the user's own"}
    assert not list((session["folder"] / "work").iterdir())
    assert (home / ".duoscope").stat().st_mode & 0o077 == 0


def test_ctrl_c_leaves_no_process_and_nothing_half_registered(session):
    assert session["left_behind"] == []
    database = sqlite3.connect(session["folder"] / "home/.duoscope/mlflow.db")
    assert database.execute("SELECT name FROM model_versions WHERE name = 'stopped'").fetchall() == []
    query = "SELECT status FROM runs r JOIN experiments e USING (experiment_id) WHERE e.name || r.name = 'stoppedbuild'"
    assert database.execute(query).fetchall() == [("KILLED",)]
