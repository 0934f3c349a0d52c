"""`doctor`: whether this machine, or the cluster that it is connected to, is fit for jobs."""

import shutil
from pathlib import Path

import numpy as np
import psutil

from duoscope.cluster.nodes import cluster_size, possible_nodes, total
from duoscope.cluster.runtime import is_embedded, runtime
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import workspace
from duoscope.storage.vector_cache import VectorCache
from duoscope.workflows.cluster import checks
from duoscope.workflows.cluster.checks import CheckResult, attempt
from duoscope.workflows.cluster.preflight import check_nodes

_GIB = 2**30
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "fuse.sshfs", "lustre")


def doctor(*, gpu: bool = False) -> list[CheckResult]:
    """With `gpu`, also trains for a moment on two GPUs."""
    found = [
        attempt("workspace", _workspace, "Set DUOSCOPE_HOME to a folder on a local disk with some room."),
        attempt("torch", _torch, "Install the torch and torchvision of constraints.txt together."),
        attempt("shared memory", _shared_memory, "Give the container more: --shm-size, or shm_size in Compose."),
        attempt("registry", _registry, "Check MLFLOW_TRACKING_URI, and the server's credentials."),
    ]
    try:
        with runtime():
            several = len(nodes := possible_nodes()) > 1
            size = "{} CPUs and {} GPUs now".format(*cluster_size())
            found.append(CheckResult("Ray", f"{'embedded' if is_embedded() else f'up to {len(nodes)} nodes'}, {size}"))
            found += check_nodes([], storage=True, mlflow=several)
            found += [] if total(nodes, "GPU") else [checks.gpus()]
            if gpu:
                found.append(
                    attempt("GPU training", _train, "See the log in the workspace. NCCL_DEBUG=INFO says more.")
                )
    except Exception as error:  # whatever keeps Ray from starting is the finding
        found.append(
            CheckResult("Ray", str(error), "Check RAY_ADDRESS and RAY_AUTH_TOKEN, or unset them for an embedded Ray.")
        )
    return found


def _workspace() -> str:
    folder = workspace().resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    kind = max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    if kind.startswith(_NETWORK_FILE_SYSTEMS):
        raise DuoscopeError(f"{folder} is on {kind}, where SQLite's locks do not hold")
    if (free := shutil.disk_usage(folder).free / _GIB) < 1:
        raise DuoscopeError(f"{folder} has {free:.1f} GiB free")
    return f"{folder}, {free:,.0f} GiB free"


def _torch() -> str:
    import torch
    import torchvision  # fails beside a torch that it was not built for

    return f"{torch.__version__}, with torchvision {torchvision.__version__}"


def _shared_memory() -> str:
    if not Path("/dev/shm").is_dir():
        return "not needed on this system"
    if (size := shutil.disk_usage("/dev/shm").total / _GIB) < 1:
        raise DuoscopeError(f"/dev/shm has {size:.2f} GiB, so Ray's objects would go to disk")
    return f"{size:,.0f} GiB"


def _registry() -> str:
    from duoscope.tracking import registry
    from duoscope.tracking.store import tracking_uri

    if tracking_uri().startswith("http") and (finding := checks.mlflow_answers()).mend:  # it would retry for minutes
        raise DuoscopeError(finding.detail)
    return f"{tracking_uri()}, {len(registry.listing())} versions"


def _train() -> str:
    """The real loop, over the real storage, on synthetic scans whose class is their brightness pattern."""
    from duoscope.cluster.executors.train import train_on_ray
    from duoscope.config.jobs.train import TrainJob
    from duoscope.networks.architecture import Architecture
    from duoscope.networks.training.plan import Plan, Rows

    if not (workers := min(total(possible_nodes(), "GPU"), 2)):
        raise DuoscopeError("the cluster has no GPU")
    loop = {"workers": workers, "min_workers": workers, "epochs": 4, "batch": 16, "learning_rate": 3e-3, "restarts": 0}
    network = {"height": 16, "width": 16, "hidden": 16}
    job = TrainJob.parse({"name": "doctor", "data": {"path": "."}, "model": "pixel", "network": network, "train": loop})
    job = job.completed(96, False, False, None, None)
    architecture, targets = Architecture(job.model, 2, 0, **job.network.model_dump()), np.arange(128) % 2
    scans = np.random.default_rng(0).integers(100, size=(128, *architecture.shape), dtype=np.uint8)
    scans[targets == 0, :, :8] += 150
    scans[targets == 1, :, 8:] += 150
    with checks.marked_storage() as folder:
        VectorCache(folder / "scans").add((names := np.arange(128).astype(str)).tolist(), scans)
        train, val = Rows(names[:96], targets[:96]), Rows(names[96:], targets[96:])
        plan = Plan(architecture, job.loss, job.train, 0, folder / "scans", train, val, None, {})
        last = train_on_ray(plan, folder, lambda *_: None).position.history[-1]
    outcome = f"{last['workers']} rank{'s' * (workers > 1)} on {last['device']}, accuracy {last['val']['accuracy']:.2f}"
    if last["device"] != "cuda" or last["val"]["accuracy"] < 0.9:
        raise DuoscopeError(outcome)
    return outcome
