"""The training loop on Ray Train."""

import logging
import math
import os
import signal
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import psutil
import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from ray.train.v2.api.config import FailureConfig
from ray.util.queue import Empty, Queue

from duoscope.cluster.nodes import beside_the_driver, live_nodes
from duoscope.cluster.placement import place_workers
from duoscope.cluster.runtime import environment, is_on_loopback, keeping_handler, quietly
from duoscope.errors import DuoscopeError
from duoscope.host.progress import log_path, notice
from duoscope.networks.training.checkpoint import Checkpoint, Epoch
from duoscope.networks.training.distributed import keep_freed_memory
from duoscope.networks.training.loop import Trainer
from duoscope.networks.training.plan import Plan
from duoscope.storage.files import filesystem
from duoscope.storage.job_storage import Folder


def train_on_ray(
    plan: Plan,
    storage: Folder,
    on_epoch: Callable[[int, Epoch], None],
    each: dict[str, int] | None = None,
    until: int | None = None,
) -> Checkpoint:
    """Train, going on from the last checkpoint in `storage` if there is one. Returns the trained network.

    Args:
        on_epoch: Gets each epoch's number over all stages, and its figures. After a restart, some come again.
        each: A worker's resources, if it is to have less than its share of the whole cluster.
        until: Stop at a checkpoint after this many epochs.
    """
    assert plan.loop.batch
    workers, resources = place_workers(plan.loop.workers, plan.loop.batch)
    resources, news = each or resources, Queue(actor_options=beside_the_driver())
    least = min(plan.loop.min_workers or -(-workers // 2), workers)
    errors: list[Exception] = []

    def next_message() -> Any:
        told = False
        while True:
            with suppress(Empty):
                return news.get(timeout=20)
            room = sum(
                min(int(node.get(key, 0) // need) for key, need in resources.items() if need) for node in live_nodes()
            )
            if room < least and not told:
                notice(f"Waiting for nodes: training needs {least} workers, and the cluster has room for {room}.")
                told = True

    def listen() -> None:
        try:
            while (message := next_message()) is not None:
                if isinstance(message, Exception):
                    errors.append(message)
                else:
                    on_epoch(*message)
        except Exception as error:  # raised below, unless the job has ended already
            errors.append(error)

    system, path = filesystem(storage.location)
    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    trainer = TorchTrainer(
        _work,
        train_loop_config={"plan": [ray.put(plan)], "news": news, "until": until},
        torch_config=_Config(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=cast(Any, workers if is_on_loopback() else (least, workers)),
            use_gpu="GPU" in resources,
            resources_per_worker=dict(resources),
        ),
        run_config=ray.train.RunConfig(
            name="train",
            storage_path=path,
            storage_filesystem=system,
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            failure_config=cast(Any, FailureConfig(max_failures=plan.loop.restarts, controller_failure_limit=3)),
        ),
    )
    # Each checkpoint waits for the controller's next look at the workers, by default up to two seconds.
    switches = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25"}
    switches |= {"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0"} if is_on_loopback() else {}
    try:
        with environment(switches), quietly("ray.train"), keeping_handler(signal.SIGINT):
            result = trainer.fit()
        news.put(None)
        listener.join()
    except SystemExit:  # Ray Train answers Ctrl-C by exiting with status 0
        raise KeyboardInterrupt from None
    except ray.train.TrainingFailedError as error:
        logging.getLogger("ray.train").error(error)
        cause = str(error).strip().splitlines()[-1]
        raise DuoscopeError(
            f"Training failed, and so did {plan.loop.restarts} restarts: {cause}\n"
            f"If memory ran out, lower train.batch. The whole error is in {log_path()}."
        ) from None
    finally:
        news.shutdown(force=True)
        listener.join(10)  # a call on its queue after Ray has stopped would start Ray anew, unguarded
    if errors:
        raise errors[0]
    assert result.checkpoint
    with result.checkpoint.as_directory() as folder:
        return Checkpoint.load(Folder(folder))


def _work(config: dict[str, Any]) -> None:
    keep_freed_memory()
    resume, first = None, ray.train.get_context().get_world_rank() == 0
    if saved := ray.train.get_checkpoint():
        with saved.as_directory() as folder:
            resume = Checkpoint.load(Folder(folder))
    trainer = Trainer(ray.get(config["plan"][0]), resume)
    try:
        for event in trainer.run():
            if isinstance(event, Checkpoint):
                with tempfile.TemporaryDirectory() as folder:
                    if first:
                        event.save(Folder(folder))
                    ray.train.report({}, ray.train.Checkpoint.from_directory(folder) if first else None)
                if trainer.checkpoint_wanted:
                    return
            else:
                trainer.checkpoint_wanted = len(trainer.position.history) >= (config["until"] or math.inf)
                if first:
                    config["news"].put((len(trainer.position.history), event))
    except DuoscopeError as error:  # every worker gets it at the same step, and a restart would get it again
        config["news"].put(error)


def _use_the_nodes_interface() -> bool:
    """Gloo would use whatever the host's name resolves to, which is often loopback. Returns whether CUDA works."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == ray.util.get_node_ip_address() for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
    return torch.cuda.is_available()


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        cuda = all(worker_group.execute(_use_the_nodes_interface))
        size, backend = (
            len(worker_group),
            "nccl" if cuda and worker_group.get_resources_per_worker().get("GPU") else "gloo",
        )
        if not is_on_loopback():
            super().on_start(worker_group, replace(backend_config, backend=backend))
            return
        # Through a file: torch's TCP store listens on every interface, whatever its address, and trusts all.
        store = Path(tempfile.mkdtemp(dir=ray._private.worker.global_worker.node.get_session_dir_path()), "store")
        arguments = {"backend": backend, "world_size": size, "init_method": store.as_uri()}
        ray.get(
            [
                worker_group.execute_single_async(rank, _setup_torch_process_group, world_rank=rank, **arguments)
                for rank in range(size)
            ]
        )


@dataclass
class _Config(TorchConfig):
    @property
    def backend_cls(self) -> Any:
        return _Backend
