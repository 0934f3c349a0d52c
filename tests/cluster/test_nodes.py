import os
import subprocess
import sys

import pytest
import torch

from duoscope.cluster.nodes import shareable_settings
from tests.support import command, command_json

#: On a Ray of its own, since a cluster's plan for growing cannot be withdrawn.
GROWING = """
from ray._private.worker import global_worker
from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig
from duoscope.cluster.nodes import possible_nodes
from duoscope.cluster.placement import TrialDemand, place_trials, place_workers
from duoscope.cluster.runtime import runtime

with runtime():
    group = NodeGroupConfig(name="gpu", resources={"CPU": 8, "GPU": 4}, max_count=2)
    global_worker.gcs_client.report_cluster_config(ClusterConfig(node_group_configs=[group]).SerializeToString())
    demand = TrialDemand(trials=99, memory=1, gpus=0.5)
    print(place_workers(8, 64), place_workers(None, 64), place_trials(possible_nodes(), demand).concurrency)
    place_workers(9, 64)
"""


@pytest.mark.services
def test_an_autoscaling_cluster_is_judged_by_what_it_can_grow_to():
    done = subprocess.run([sys.executable, "-c", GROWING], capture_output=True, text=True, timeout=120)
    assert done.stdout == "(8, {'GPU': 1, 'CPU': 2}) (1, {'GPU': 1, 'CPU': 2}) 16\n", done.stderr
    assert "9 workers need a GPU each, and the cluster has 8 at most" in done.stderr


def test_no_credential_is_passed_on(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:secret@127.0.0.1:5000")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setenv("DUOSCOPE_STORAGE", "s3://bucket/folder")
    assert "secret" not in str(shareable_settings())
    assert shareable_settings()["DUOSCOPE_STORAGE"] == "s3://bucket/folder"


@pytest.mark.services
def test_doctor_says_how_to_mend_what_it_finds():
    from tests.support import free_port

    address = f"http://me:secret@127.0.0.1:{free_port()}"
    done = command("doctor", env=os.environ | {"MLFLOW_TRACKING_URI": address})
    assert (done.returncode, "secret" in done.stdout + done.stderr) == (1, False)
    assert "FAIL  registry" in done.stdout and "Check MLFLOW_TRACKING_URI" in done.stdout
    assert "ok    Ray" in done.stdout


@pytest.mark.services
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_training_runs_over_nccl():
    assert "on cuda" in command_json("doctor", "--gpu")["checks"][-1]["detail"]
