"""The executor for a job too small to be worth starting workers."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from duoscope.cluster.executors.base import Chunk, Executor, Output, Shared
from duoscope.cluster.executors.campaign import Campaign, Failure, Progress, Result, TrialRequest, trial_events
from duoscope.cluster.executors.workload import Workload
from duoscope.cluster.placement import Placement, TrialDemand
from duoscope.storage.job_storage import Folder

if TYPE_CHECKING:
    from duoscope.cluster.executors.training import OnEpoch
    from duoscope.networks.training.checkpoint import Checkpoint
    from duoscope.networks.training.plan import Plan

ONE_AT_A_TIME = Placement(concurrency=1, trial={}, worker={})


class LocalExecutor(Executor):
    """Runs everything in this process, one thing at a time."""

    has_workers = False

    def for_step(self, workload: Workload) -> Executor:
        return self

    def parallelism(self) -> int:
        return 1

    def map_chunks(
        self,
        function: Callable[[Shared, Chunk], Output],
        shared: Shared,
        chunks: Sequence[Chunk],
        *,
        gpu: bool = False,
        in_order: bool = True,
    ) -> Iterator[tuple[Chunk, Output]]:
        for chunk in chunks:
            yield chunk, function(shared, chunk)

    def place_trials(self, demand: TrialDemand) -> Placement:
        return ONE_AT_A_TIME

    def run_trials(self, campaign: Campaign, placement: Placement) -> None:
        for request in iter(campaign.ask, None):
            campaign.on_end(request.name, _run_trial(campaign, request))

    def train(self, plan: "Plan", folder: Folder, on_epoch: "OnEpoch") -> "Checkpoint":
        import torch

        from duoscope.cluster.executors.training import train_with_checkpoints
        from duoscope.networks.training.distributed import keep_freed_memory

        # The calling program goes on afterwards, so it gets its random state and its allocator back.
        keep_freed_memory()
        try:
            with torch.random.fork_rng([]), torch.enable_grad():
                return train_with_checkpoints(plan, folder, on_epoch)
        finally:
            keep_freed_memory(False)


def _run_trial(campaign: Campaign, request: TrialRequest) -> Result | Failure | None:
    shared = None if request.shared_key is None else campaign.shared[request.shared_key]
    for event in trial_events(request.work, shared):
        if not isinstance(event, Progress):
            return event
        if not campaign.on_progress(request.name, event):
            break
    return None
