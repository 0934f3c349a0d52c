"""`doctor`: whether this machine, or the cluster that it is connected to, is fit for jobs."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil

from duoscope.cluster.executors.on_ray import RayExecutor
from duoscope.cluster.nodes import cluster_size, possible_nodes, total
from duoscope.cluster.runtime import is_embedded, runtime
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import workspace
from duoscope.storage.job_storage import Folder
from duoscope.storage.vector_cache import VectorCache
from duoscope.workflows.cluster import checks
from duoscope.workflows.cluster.checks import CheckResult, run_check
from duoscope.workflows.cluster.preflight import check_nodes

if TYPE_CHECKING:
    from duoscope.networks.training.plan import Plan

_GIB = 2**30
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "fuse.sshfs", "lustre")


def doctor(*, gpu: bool = False) -> list[CheckResult]:
    """Check this machine, and then Ray's nodes. With `gpu`, also train for a moment on two GPUs."""
    results = [
        run_check("workspace", _workspace, "Set DUOSCOPE_HOME to a folder on a local disk with some room."),
        run_check("torch", _torch, "Install the torch and torchvision of constraints.txt together."),
        run_check("shared memory", _shared_memory, "Give the container more: --shm-size, or shm_size in Compose."),
        run_check("registry", _registry, "Check MLFLOW_TRACKING_URI, and the server's credentials."),
    ]
    try:
        with runtime():
            results += _check_ray()
            if gpu:
                mend = "See the log in the workspace. NCCL_DEBUG=INFO says more."
                results.append(run_check("GPU training", _gpu_training, mend))
    except Exception as error:  # whatever keeps Ray from starting is the finding
        mend = "Check RAY_ADDRESS and RAY_AUTH_TOKEN, or unset them for an embedded Ray."
        results.append(CheckResult("Ray", str(error), mend))
    return results


def _check_ray() -> list[CheckResult]:
    nodes = possible_nodes()
    size = cluster_size()
    kind = "embedded" if is_embedded() else f"up to {len(nodes)} nodes"
    results = [CheckResult("Ray", f"{kind}, {size.cpus} CPUs and {size.gpus} GPUs now")]
    results += check_nodes([], storage=True, mlflow=len(nodes) > 1)
    if not total(nodes, "GPU"):  # otherwise, each node with one has been checked
        results.append(checks.gpus())
    return results


def _workspace() -> str:
    folder = workspace().resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    file_system = max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    if file_system.startswith(_NETWORK_FILE_SYSTEMS):
        raise DuoscopeError(f"{folder} is on {file_system}, where SQLite's locks do not hold")
    free = shutil.disk_usage(folder).free / _GIB
    if free < 1:
        raise DuoscopeError(f"{folder} has {free:.1f} GiB free")
    return f"{folder}, {free:,.0f} GiB free"


def _torch() -> str:
    import torch
    import torchvision  # fails beside a torch that it was not built for

    return f"{torch.__version__}, with torchvision {torchvision.__version__}"


def _shared_memory() -> str:
    if not Path("/dev/shm").is_dir():
        return "not needed on this system"
    size = shutil.disk_usage("/dev/shm").total / _GIB
    if size < 1:
        raise DuoscopeError(f"/dev/shm has {size:.2f} GiB, so Ray's objects would go to disk")
    return f"{size:,.0f} GiB"


def _registry() -> str:
    from duoscope.tracking import registry
    from duoscope.tracking.store import tracking_uri

    if tracking_uri().startswith("http"):
        server = checks.mlflow_answers()  # MLflow's own client would retry a dead server for minutes
        if server.mend:
            raise DuoscopeError(server.detail)
    return f"{tracking_uri()}, {len(registry.listing())} versions"


def _gpu_training() -> str:
    """The real loop, over the real storage."""
    workers = min(total(possible_nodes(), "GPU"), 2)
    if not workers:
        raise DuoscopeError("the cluster has no GPU")
    with checks.marked_storage() as folder, RayExecutor() as executor:
        trained = executor.train(_synthetic_plan(workers, folder / "scans"), folder, lambda *_: None)
    last = trained.position.history[-1]
    ranks = "1 rank" if last["workers"] == 1 else f"{last['workers']} ranks"
    outcome = f"{ranks} on {last['device']}, accuracy {last['val']['accuracy']:.2f}"
    if last["device"] != "cuda" or last["val"]["accuracy"] < 0.9:
        raise DuoscopeError(outcome)
    return outcome


def _synthetic_plan(workers: int, cache: Folder) -> "Plan":
    """A moment's training on 128 synthetic scans, whose class is which half of them is brighter."""
    from duoscope.config.jobs.train import TrainJob
    from duoscope.networks.architecture import Architecture
    from duoscope.networks.training.plan import Plan, Rows
    from duoscope.tasks.multiclass import Multiclass

    loop = {"workers": workers, "min_workers": workers, "epochs": 4, "batch": 16, "learning_rate": 3e-3, "restarts": 0}
    network = {"height": 16, "width": 16, "hidden": 16}
    job = TrainJob.parse({"name": "doctor", "data": {"path": "."}, "model": "pixel", "network": network, "train": loop})
    job = job.with_defaults(96)
    architecture = Architecture(job.model, 2, 0, **job.network.model_dump())

    names = np.arange(128).astype(str)
    targets = np.arange(128) % 2
    scans = np.random.default_rng(0).integers(100, size=(128, *architecture.shape), dtype=np.uint8)
    scans[targets == 0, :, :8] += 150
    scans[targets == 1, :, 8:] += 150
    VectorCache(cache).add(names.tolist(), scans)
    train = Rows(names[:96], targets[:96])
    val = Rows(names[96:], targets[96:])
    return Plan(architecture, job.loss, job.train, 0, cache, train, val, None, {}, Multiclass(["upper", "lower"]))
