"""The training loop on Ray Train, which starts the workers, joins them in a group, and restarts them."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import psutil
import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue

from duoscope.cluster import ray_internals
from duoscope.cluster.executors.training import OnEpoch, load_checkpoint, save_checkpoint, train_with_checkpoints
from duoscope.cluster.nodes import beside_the_driver, live_nodes
from duoscope.cluster.placement import count_fitting, place_workers
from duoscope.cluster.runtime import is_on_loopback, quietly
from duoscope.errors import DuoscopeError, UnresumableError
from duoscope.host.environment import environment
from duoscope.host.logs import log_path
from duoscope.host.progress import notice
from duoscope.host.signals import keeping_signal_handlers
from duoscope.networks.training.checkpoint import Checkpoint
from duoscope.networks.training.distributed import keep_freed_memory
from duoscope.networks.training.plan import Plan
from duoscope.storage.filesystems import filesystem
from duoscope.storage.job_storage import Folder


@dataclass(frozen=True)
class _Scaling:
    """Training starts with `most` workers if they fit, and goes on with as few as `least` when nodes are lost."""

    least: int
    most: int
    resources: dict[str, int]


def train_on_ray(
    plan: Plan, folder: Folder, on_epoch: OnEpoch, resources: dict[str, int] | None = None, until: int | None = None
) -> Checkpoint:
    """`Executor.train` on the running Ray. Every node must reach `folder`.

    Args:
        resources: A worker's, if it is to have less than its share of the whole cluster.
        until: Stop at a checkpoint after this many epochs.
    """
    assert plan.loop.batch
    workers, share = place_workers(plan.loop.workers, plan.loop.batch)
    half = (workers + 1) // 2
    scaling = _Scaling(min(plan.loop.min_workers or half, workers), workers, resources or share)
    with _relaying_messages(on_epoch, scaling) as messages:
        # The plan is in a list, so that Ray Train passes on its reference and not its weights.
        config = {"plan": [ray.put(plan)], "folder": folder, "messages": messages, "until": until}
        _fit(_torch_trainer(config, scaling, folder, plan.loop.restarts), plan.loop.restarts)
    trained = load_checkpoint(folder)
    assert trained
    return trained


def _torch_trainer(config: dict[str, Any], scaling: _Scaling, folder: Folder, restarts: int) -> TorchTrainer:
    system, path = filesystem(folder.location)
    workers = scaling.most if is_on_loopback() else (scaling.least, scaling.most)
    failures = cast(Any, ray.train.FailureConfig)(max_failures=restarts, controller_failure_limit=3)
    return TorchTrainer(
        _train_in_worker,
        train_loop_config=config,
        torch_config=_TorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=cast(Any, workers),
            use_gpu="GPU" in scaling.resources,
            resources_per_worker=dict(scaling.resources),
        ),
        run_config=ray.train.RunConfig(
            name="ray-train", storage_path=path, storage_filesystem=system, failure_config=failures
        ),
    )


def _fit(trainer: TorchTrainer, restarts: int) -> None:
    # Training ends at the controller's next look at the workers, by default up to two seconds later.
    switches = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25"}
    if is_on_loopback():
        switches["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
    with environment(switches), quietly("ray.train"), keeping_signal_handlers():
        try:
            trainer.fit()
        except SystemExit:  # Ray Train answers Ctrl-C by exiting with status 0
            raise KeyboardInterrupt from None
        except ray.train.TrainingFailedError as error:
            logging.getLogger("ray.train").error(error)
            cause = str(error).strip().splitlines()[-1]
            raise DuoscopeError(
                f"Training failed, and so did {restarts} restarts: {cause}\n"
                f"If memory ran out, lower train.batch. The whole error is in {log_path()}."
            ) from None


@contextmanager
def _relaying_messages(on_epoch: OnEpoch, scaling: _Scaling) -> Iterator[Queue]:
    """A queue for the workers. An epoch put on it goes to `on_epoch`, and an error is raised when the block ends."""
    messages = Queue(actor_options=beside_the_driver())
    errors: list[Exception] = []

    def listen() -> None:
        try:
            for message in iter(lambda: _next_message(messages, scaling), None):
                if isinstance(message, Exception):
                    errors.append(message)
                else:
                    on_epoch(*message)
        except Exception as error:  # raised below, unless the job has ended already
            errors.append(error)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield messages
        messages.put(None)
        listener.join()
    finally:
        messages.shutdown(force=True)
        listener.join(10)  # a call on the queue after Ray has stopped would start Ray anew, unguarded
    if errors:
        raise errors[0]


def _next_message(messages: Queue, scaling: _Scaling) -> Any:
    """Wait for a message. If the silence is for want of nodes, say so once."""
    told = False
    while True:
        with suppress(Empty):
            return messages.get(timeout=20)
        room = count_fitting(live_nodes(), scaling.resources)
        if room < scaling.least and not told:
            notice(f"Waiting for nodes: training needs {scaling.least} workers, and the cluster has room for {room}.")
            told = True


def _train_in_worker(config: dict[str, Any]) -> None:
    keep_freed_memory()
    plan = ray.get(config["plan"][0])
    folder = config["folder"]
    messages = config["messages"]
    context = ray.train.get_context()
    leader = context.get_world_rank() == 0
    try:
        last = train_with_checkpoints(
            plan, folder, lambda *epoch: messages.put(epoch), leader=leader, until=config["until"]
        )
    except DuoscopeError as error:
        # Every worker sees a loss diverge at the same step. After another error, some may be waiting for this one.
        if context.get_world_size() > 1 and not isinstance(error, UnresumableError):
            raise
        messages.put(error)  # a restart would only meet it again
        return
    if leader:
        save_checkpoint(last, folder)


def _use_the_nodes_interface() -> bool:
    """Gloo would use whatever the host's name resolves to, which is often loopback. Returns whether CUDA works."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == ray.util.get_node_ip_address() for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
    return torch.cuda.is_available()


class _TorchBackend(ray_internals.torch_backend_class()):  # type: ignore[misc]
    """Ray's own backend, but it opens no port on one machine, and uses NCCL only where CUDA works."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        has_cuda = all(worker_group.execute(_use_the_nodes_interface))
        backend = "nccl" if has_cuda and worker_group.get_resources_per_worker().get("GPU") else "gloo"
        if not is_on_loopback():
            super().on_start(worker_group, replace(backend_config, backend=backend))
            return
        # Through a file: torch's TCP store listens on every interface, whatever its address, and trusts all.
        store = Path(tempfile.mkdtemp(dir=ray.get_runtime_context().get_temp_dir()), "store").as_uri()
        size = len(worker_group)
        joining = [
            worker_group.execute_single_async(rank, ray_internals.join_process_group, backend, rank, size, store)
            for rank in range(size)
        ]
        ray.get(joining)


@dataclass
class _TorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> Any:
        return _TorchBackend
