"""A network's training as a campaign's trial: in the trial's own process, or as a Ray Train job."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duoscope.cluster.executors.campaign import Progress, Result
from duoscope.networks.training.checkpoint import Checkpoint, Epoch, best_validation
from duoscope.networks.training.distributed import keep_freed_memory
from duoscope.networks.training.loop import Trainer
from duoscope.networks.training.plan import Plan
from duoscope.storage.job_storage import Folder
from duoscope.workflows.tune.pruning import RUNGS


@dataclass
class NetworkTrial:
    """Its result is the mean validation score over its plans."""

    #: One for each fold. Only the first reports its progress; a trial that is not pruned there runs them all.
    plans: list[Plan]
    metric: str
    #: Where the trained network goes, if it is to be kept.
    weights: Folder | None
    #: The resources of each Ray Train worker. Without any, the trial trains in its own process.
    worker: dict[str, int]
    scratch: Folder

    def run(self, shared: None) -> Iterator[Progress | Result]:
        scores = []
        for fold, plan in enumerate(self.plans):
            for event in self._train_on_workers(plan, fold) if self.worker else self._train_here(plan):
                if isinstance(event, Checkpoint):
                    trained = event
                elif fold == 0 and _is_in_first_stage(event, plan):
                    # While an autoencoder trains, this score is that of the probe on its latent.
                    yield Progress(100 * event["epoch"] // (plan.loop.epochs or 1), event["val"][self.metric])
            scores.append(best_validation(trained.position.history)[self.metric])
        if self.weights:
            trained.save(self.weights)
        yield Result(float(np.mean(scores)))

    def _train_here(self, plan: Plan) -> Iterator[Epoch | Checkpoint]:
        keep_freed_memory()
        return Trainer(plan).run()

    def _train_on_workers(self, plan: Plan, fold: int) -> Iterator[Epoch | Checkpoint]:
        """One job from each rung to the next, so that pruning never has to break into a running one."""
        from duoscope.cluster.executors.ray_train import train_on_ray

        stops = _epochs_at_rungs(plan) if fold == 0 else []
        reported = 0
        for until in [*stops, None]:
            reached = train_on_ray(plan, self.scratch / str(fold), lambda *_: None, self.worker, until)
            yield from reached.position.history[reported:]
            reported = len(reached.position.history)
        yield reached


def _is_in_first_stage(epoch: Epoch, plan: Plan) -> bool:
    return epoch["stage"] == ("autoencoder" if plan.has_autoencoder else "classifier")


def _epochs_at_rungs(plan: Plan) -> list[int]:
    assert plan.loop.epochs
    return sorted({math.ceil(rung * plan.loop.epochs / 100) for rung in RUNGS} - {plan.loop.epochs})
