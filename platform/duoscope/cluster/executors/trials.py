"""A network's training as a campaign's trial: in the trial's own process, or as a Ray Train job."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duoscope.cluster.executors.campaign import RUNGS, Update
from duoscope.networks.training.checkpoint import Checkpoint, Epoch, best_validation
from duoscope.networks.training.distributed import keep_freed_memory
from duoscope.networks.training.loop import Trainer
from duoscope.networks.training.plan import Plan
from duoscope.storage.job_storage import Folder


@dataclass
class NetworkTrial:
    #: One for each fold. Only the first reports rungs; a trial that survives it runs them all.
    plans: list[Plan]
    metric: str
    #: Where the trained network goes, if it is to be kept.
    keep: Folder | None
    #: For a trial with several workers: the resources of each, and a folder for Ray Train.
    worker: dict[str, int]
    scratch: Folder

    def run(self) -> Iterator[Update]:
        scores = []
        for fold, plan in enumerate(self.plans):
            for event in self._on_ray(plan, fold) if (plan.loop.workers or 1) > 1 else self._here(plan):
                if isinstance(event, Checkpoint):
                    trained = event
                elif fold == 0 and (event["stage"] == "autoencoder") == plan.architecture.has_autoencoder:
                    # While an autoencoder trains, this score is that of the probe on its latent.
                    yield Update(100 * event["epoch"] // (plan.loop.epochs or 1), event["val"][self.metric])
            scores.append(best_validation(trained.position.history)[self.metric])
        if self.keep:
            trained.save(self.keep)
        yield Update(None, float(np.mean(scores)))

    def _here(self, plan: Plan) -> Iterator[Epoch | Checkpoint]:
        keep_freed_memory()
        return Trainer(plan).run()

    def _on_ray(self, plan: Plan, fold: int) -> Iterator[Epoch | Checkpoint]:
        """One job from each rung to the next, so that pruning never has to break into a running one."""
        from duoscope.cluster.executors.train import train_on_ray

        assert plan.loop.epochs
        seen, stops = 0, sorted({-(-rung * plan.loop.epochs // 100) for rung in RUNGS} - {plan.loop.epochs})
        for until in [*(stops if fold == 0 else ()), None]:
            reached = train_on_ray(plan, self.scratch / str(fold), lambda *_: None, self.worker, until)
            yield from reached.position.history[seen:]
            seen = len(reached.position.history)
        yield reached
