"""What can be checked of `infra/` without a container engine, Kubernetes or a cloud."""

import json
import os
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest
import yaml

from duoscope.config.jobs.serve import ReplicaSettings
from duoscope.serving.launch import SWITCHES

INFRA = Path(__file__).parents[1] / "infra"
SECRETS = ["RAY_AUTH_TOKEN", "POSTGRES_PASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "DUOSCOPE_API_KEY"]


def strict(schema):
    """Kubernetes drops a misspelt key without a word."""
    if isinstance(schema, dict):
        closed = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
        return closed | {key: strict(value) for key, value in schema.items()}
    return schema


@pytest.mark.parametrize("kind", ["raycluster", "rayjob", "rayservice"])
def test_the_kuberay_files_fit_its_definitions(kind, outside_data):
    definition = yaml.load((outside_data / f"kuberay/ray.io_{kind}s.yaml").read_text(), yaml.CSafeLoader)
    [schema] = [
        strict(one["schema"]["openAPIV3Schema"]) for one in definition["spec"]["versions"] if one["name"] == "v1"
    ]
    resource = yaml.safe_load(text := (INFRA / f"kuberay/{kind}.yaml").read_text())
    (validator := jsonschema.Draft4Validator(schema)).validate(resource)
    assert not validator.is_valid(resource | {"spec": resource["spec"] | {"rayVersoin": "1"}})
    assert set(re.findall(r'rayVersion: "(.*)"', text)) <= {version("ray")}


def test_the_service_and_the_vm_cluster_fit_rays_schemas():
    import ray
    from ray.serve.schema import ServeDeploySchema

    config = yaml.safe_load(yaml.safe_load((INFRA / "kuberay/rayservice.yaml").read_text())["spec"]["serveConfigV2"])
    assert ReplicaSettings.parse(ServeDeploySchema.model_validate(config).applications[0].args).replicas == 2
    schema = json.loads(Path(ray.__file__).with_name("autoscaler").joinpath("ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((INFRA / "vm-cluster.yaml").read_text()), schema)


def test_compose_has_no_default_password_and_publishes_on_loopback():
    if not shutil.which("docker-compose"):
        assert not os.environ.get("CI"), "CI must check the Compose file"
        pytest.skip("needs docker-compose")

    def config(names):
        arguments = [
            "docker-compose",
            "-f",
            INFRA / "compose.yaml",
            "--env-file",
            os.devnull,
            "config",
            "--format",
            "json",
        ]
        return subprocess.run(
            arguments, env={"PATH": os.environ["PATH"], **dict.fromkeys(names, "x")}, capture_output=True
        )

    services = json.loads(config(SECRETS).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    for secret in SECRETS:
        assert secret.encode() in config(set(SECRETS) - {secret}).stderr


def test_the_image_is_not_root_and_has_the_servers_switches():
    dockerfile = (INFRA / "Dockerfile").read_text()
    assert re.findall(r"^USER (\S+)", dockerfile, re.MULTILINE) == ["1000"]
    assert all(f"{name}={value}" in dockerfile for name, value in SWITCHES.items())
