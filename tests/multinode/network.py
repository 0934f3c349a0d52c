"""A real cluster on one machine. Each Ray node has its own network, processes and disk, and there is no route out."""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil

from tests.support import wait_until

#: This namespace is the nodes' router, and has PostgreSQL, MLflow and the S3 server.
SERVICES, HEAD = "10.77.0.1", "10.77.1.2"
ADDRESS = f"http://{HEAD}:8265"
_NEW = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]


def run(line):
    subprocess.run(shlex.split(line), check=True)


def answers(url):
    try:
        return httpx.get(url, trust_env=False, timeout=2).status_code < 500
    except httpx.TransportError:
        return False


class Network:
    def __init__(self, folder):
        assert [name for name, state in psutil.net_if_stats().items() if state.isup] == [], "use `make test-cluster`"
        self.folder, self.processes, self.links = folder, {}, 0
        for name in ("node", "client", "services", "logs"):
            (folder / name).mkdir()
        self.secrets = {name: secrets.token_hex(16) for name in ("RAY_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY")}
        self.credentials = {"AWS_ACCESS_KEY_ID": "tests", "RAY_AUTH_MODE": "token", **self.secrets}
        self.settings = {
            "AWS_ENDPOINT_URL": f"http://{SERVICES}:8333",
            "DUOSCOPE_STORAGE": "s3://duoscope/storage",
            "MLFLOW_TRACKING_URI": f"http://{SERVICES}:5000",
        }
        # What the image sets. A node's own `python` has the libraries.
        self.base = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HUB_OFFLINE": "1",
        }
        run("ip link set lo up")
        run(f"ip address add {SERVICES}/32 dev lo")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    def start(self, name, arguments, variables=(), **options):
        with (self.folder / "logs" / f"{name}.log").open("a") as log:
            environment = self.base | self.credentials | {"HOME": str(self.folder / "services")} | dict(variables)
            # As for anything that a script starts in the background.
            options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)
            self.processes[name] = subprocess.Popen(
                list(map(str, arguments)), env=environment, stdout=log, stderr=log, start_new_session=True, **options
            )
        return self.processes[name]

    def kill(self, name):
        os.killpg((process := self.processes.pop(name)).pid, 9)
        process.wait()

    def start_services(self):
        import boto3

        (objects := self.folder / "services/objects").mkdir()
        seaweed = f"-ip=127.0.0.1 -s3 -s3.ip.bind={SERVICES} -master.telemetry=false -master.volumeSizeLimitMB=256"
        self.start("s3", ["weed", "server", f"-dir={objects}", *seaweed.split(), "-volume.max=40"], cwd=objects)

        programs = (
            Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).resolve().parent
        )
        (data := self.folder / "services/postgres").mkdir()
        shutil.chown(data, "nobody")
        initdb = [programs / "initdb", "--username=mlflow", "--auth=trust", "--no-sync", "--encoding=UTF8", data]
        assert self.start("postgres", initdb, user="nobody", cwd=data).wait() == 0
        self.start("postgres", [programs / "postgres", "-D", data, "-F", "-k", ""], user="nobody", cwd=data)
        wait_until(lambda: subprocess.run([programs / "pg_isready", "-qh", "127.0.0.1"]).returncode == 0)
        self.start_mlflow()

        wait_until(lambda: answers(self.settings["AWS_ENDPOINT_URL"]))
        keys = {name.lower(): value for name, value in self.credentials.items() if name.startswith("AWS")}
        self.s3 = boto3.client("s3", "us-east-1", endpoint_url=self.settings["AWS_ENDPOINT_URL"], **keys)
        self.s3.create_bucket(Bucket="duoscope")

    def start_mlflow(self):
        stores = "--backend-store-uri postgresql+psycopg2://mlflow@127.0.0.1/postgres"
        stores += " --artifacts-destination s3://duoscope/artifacts"
        variables = {
            "MLFLOW_S3_ENDPOINT_URL": self.settings["AWS_ENDPOINT_URL"],
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        self.start("mlflow", ["mlflow", "server", "--host", SERVICES, "--workers", "1", *stores.split()], variables)
        wait_until(lambda: answers(f"{self.settings['MLFLOW_TRACKING_URI']}/health"))

    def start_node(self, name, options):
        """Its disk is at the same path as every other node's, and it cannot see the client's folder.

        It has credentials but none of the settings, which `submit` must bring. Returns its address.
        """
        self.links += 1
        net, link, home = f"10.77.{self.links}", f"node{self.links}", self.folder / "node"
        role = "--head --dashboard-host 0.0.0.0 --disable-usage-stats" if name == "head" else f"--address {HEAD}:6379"
        script = f"""
            for path in {self.folder}/{{node,client,services}} /dev/shm; do mount -t tmpfs own $path; done
            cd {home} && echo '{{}}' > ray_bootstrap_config.yaml
            until ip link set eth0 up 2>/dev/null; do sleep 0.1; done
            ip link set lo up && ip address add {net}.2/24 dev eth0 && ip route add 10.77.0.0/16 via {net}.1
            exec ray start --block --node-ip-address {net}.2 --object-store-memory 500000000 {role} {options}
        """
        variables = dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(home))
        # So that the head notices a lost node in seconds.
        variables |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_failure_threshold": "4"}
        process, own = self.start(name, [*_NEW, "bash", "-ec", script], variables), Path("/proc/self/ns/net").readlink()
        wait_until(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != own)
        run(f"ip link add {link} type veth peer name eth0 netns {process.pid}")
        run(f"ip address add {net}.1/24 dev {link}")
        run(f"ip link set {link} up")
        return f"{net}.2"

    def disk(self, name):
        return Path(f"/proc/{self.processes[name].pid}/root{self.folder}/node")

    def processes_of(self, name, title):
        found = []
        for process in psutil.Process(self.processes[name].pid).children(recursive=True):
            try:
                found += [process] * (title in " ".join(process.cmdline()))
            except psutil.Error:
                continue
        return found

    def get(self, path):
        headers = {"authorization": f"Bearer {self.secrets['RAY_AUTH_TOKEN']}"}
        return httpx.get(ADDRESS + path, headers=headers, trust_env=False, timeout=30).json()

    def listed(self, what, state):
        found = self.get(f"/api/v0/{what}?limit=1000&detail=1")["data"]["result"]["result"]
        return [entry for entry in found if entry["state"] == state]

    def busy_nodes(self):
        """Those with an actor that holds a CPU, its own or its placement group's."""
        actors = self.listed("actors", "ALIVE")
        return {one["node_id"] for one in actors if any(name.startswith("CPU") for name in one["required_resources"])}

    def close(self):
        for name in reversed(list(self.processes)):
            self.kill(name)
