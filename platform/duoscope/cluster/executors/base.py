"""The `Executor` interface: the three kinds of long work that a job has, wherever they run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from duoscope.cluster.executors.campaign import Campaign
from duoscope.cluster.executors.workload import Workload
from duoscope.cluster.placement import Placement, TrialDemand
from duoscope.storage.job_storage import Folder

if TYPE_CHECKING:  # these import torch
    from duoscope.cluster.executors.training import OnEpoch
    from duoscope.networks.training.checkpoint import Checkpoint
    from duoscope.networks.training.plan import Plan

Shared = TypeVar("Shared")
Chunk = TypeVar("Chunk")
Output = TypeVar("Output")


class Executor(ABC):
    """Runs a job's long work. Every executor gives the same results, and resumes what another has left."""

    #: Whether the work runs in other processes, so that what it is given must be picklable.
    has_workers: bool

    @abstractmethod
    def for_step(self, workload: Workload) -> "Executor":
        """The executor for one step of the job: this one, unless the step is too small to repay its workers."""

    @abstractmethod
    def parallelism(self) -> int:
        """How many chunks run at once."""

    @abstractmethod
    def map_chunks(
        self,
        function: Callable[[Shared, Chunk], Output],
        shared: Shared,
        chunks: Sequence[Chunk],
        *,
        gpu: bool = False,
        in_order: bool = True,
    ) -> Iterator[tuple[Chunk, Output]]:
        """Yield each chunk with `function(shared, chunk)`. Only a few outputs are ever waiting to be taken.

        Args:
            gpu: Whether the function can use a GPU.
            in_order: If false, outputs come as they are ready.
        """

    @abstractmethod
    def place_trials(self, demand: TrialDemand) -> Placement:
        """How many trials run at once, and what each gets. Trials that could never fit are refused."""

    @abstractmethod
    def run_trials(self, campaign: Campaign, placement: Placement) -> None:
        """Run the trials that `campaign` asks for, until it asks for none while none is running."""

    @abstractmethod
    def train(self, plan: "Plan", folder: Folder, on_epoch: "OnEpoch") -> "Checkpoint":
        """Train, going on from the last whole checkpoint in `folder` if there is one. Returns the trained network.

        Args:
            on_epoch: Gets each epoch's number over all stages, and its figures. After a restart, some come again.
        """
