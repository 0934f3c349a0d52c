"""The executor that uses Ray: tasks for chunks, Ray Tune for trials and Ray Train for training."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import TYPE_CHECKING, Self

from duoscope.cluster.executors.base import Chunk, Executor, Output, Shared
from duoscope.cluster.executors.campaign import Campaign
from duoscope.cluster.executors.local import LocalExecutor
from duoscope.cluster.executors.workload import Workload
from duoscope.cluster.nodes import cluster_size, live_nodes, possible_nodes
from duoscope.cluster.placement import Placement, TrialDemand, place_brief_trials, place_trials, place_workers
from duoscope.cluster.runtime import is_running, runtime
from duoscope.storage.job_storage import Folder

if TYPE_CHECKING:
    from duoscope.cluster.executors.training import OnEpoch
    from duoscope.networks.training.checkpoint import Checkpoint
    from duoscope.networks.training.plan import Plan


class RayExecutor(Executor):
    """A context manager. It starts Ray, or connects to it, when it is first given work, and stops what it started.

    Each of Ray's libraries takes seconds to import, so only the method that uses one imports it.
    """

    has_workers = True

    def __init__(self) -> None:
        self._runtime = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._runtime.__exit__(kind, error, traceback)

    def _start(self) -> None:
        if not is_running():
            self._runtime.enter_context(runtime())

    def for_step(self, workload: Workload) -> Executor:
        return self if workload.needs_ray() else LocalExecutor()

    def parallelism(self) -> int:
        self._start()
        return cluster_size().cpus

    def map_chunks(
        self,
        function: Callable[[Shared, Chunk], Output],
        shared: Shared,
        chunks: Sequence[Chunk],
        *,
        gpu: bool = False,
        in_order: bool = True,
    ) -> Iterator[tuple[Chunk, Output]]:
        self._start()
        from duoscope.cluster.executors.ray_tasks import map_on_ray

        return map_on_ray(function, shared, chunks, gpu=gpu, in_order=in_order)

    def place_trials(self, demand: TrialDemand) -> Placement:
        self._start()
        if demand.brief:
            return place_brief_trials(live_nodes(), demand)
        return place_trials(possible_nodes(), demand)

    def run_trials(self, campaign: Campaign, placement: Placement) -> None:
        self._start()
        from duoscope.cluster.executors.ray_tune import run_on_tune

        run_on_tune(campaign, placement)

    def require_room(self, plan: "Plan") -> None:
        """Refuse a training whose workers the cluster could never fit."""
        self._start()
        place_workers(plan.loop.workers, plan.loop.batch or 0)

    def train(self, plan: "Plan", folder: Folder, on_epoch: "OnEpoch") -> "Checkpoint":
        self._start()
        from duoscope.cluster.executors.ray_train import train_on_ray

        return train_on_ray(plan, folder, on_epoch)
