"""The one training loop. It knows torch's process group, but neither Ray nor MLflow."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from typing import cast

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from duoscope.errors import UnresumableError
from duoscope.networks.losses import Batch, Classification
from duoscope.networks.training.averaging import WeightAverage
from duoscope.networks.training.batches import BatchLoader, seed_of
from duoscope.networks.training.checkpoint import (
    Checkpoint,
    Epoch,
    Position,
    Tensors,
    optimiser_tensors,
    restore_optimiser,
)
from duoscope.networks.training.distributed import WorkerGroup
from duoscope.networks.training.plan import Plan, Stage
from duoscope.networks.training.probe import fit_probe, probe_moments, probe_scores
from duoscope.storage.vector_cache import VectorCache

#: Between these steps the workers do not wait for one another's losses, nor the CPU for the GPU.
_STEPS_BETWEEN_CHECKS = 20
# An epoch's totals also carry these, which are no terms of the loss.
_MOMENTS = "moments"
_STAND_INS = "stand_ins"


class Trainer:
    """Trains a plan's stages in turn. Every worker of a process group makes the same calls."""

    # `begin` sets these for each stage.
    optimiser: torch.optim.AdamW
    #: The stage's objective, wrapped to average gradients where there are several workers.
    _objective: nn.Module
    _bfloat16: bool
    _average: WeightAverage | None
    #: See the fields of `Checkpoint`.
    _best: Tensors
    _totals: Tensors

    def __init__(self, plan: Plan, resume: Checkpoint | None = None) -> None:
        self.plan = plan
        self.worker_group = WorkerGroup.current()
        self.network = plan.network()
        self.network.to(self.worker_group.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.stages = plan.stages(self.network)
        cache = VectorCache(plan.cache)
        self.train = BatchLoader(plan, plan.train, cache, self.worker_group)
        self.val = BatchLoader(plan, plan.val, cache, self.worker_group)
        self.position = resume.position if resume else Position()
        if resume:
            self.network.load_state_dict(resume.network)
        #: Set this to get a checkpoint next, however recent the last one is.
        self.checkpoint_wanted = False
        self._resume = resume
        self._saved_at = time.monotonic()

    def run(self) -> Iterator[Epoch | Checkpoint]:
        """Yield each epoch's figures, and now and then a checkpoint, which must be saved before going on.

        The last thing yielded is a checkpoint of the trained network.
        """
        for stage in self.stages[self.position.stage :]:
            self.begin(stage)
            while not self._is_finished(stage):
                yield from self._train_epoch(stage)
                # The average is what is validated and kept. Training goes on from the weights themselves.
                with self._average.applied() if self._average else nullcontext():
                    epoch = self._end_epoch(stage)
                yield epoch
                if self._checkpoint_is_due():
                    yield self._checkpoint()
            self._end_stage(stage)
        yield Checkpoint(self.position, self.network.state_dict())

    def begin(self, stage: Stage) -> None:
        """Set up the stage's inputs, precision and optimiser, from the checkpoint if it is being resumed."""
        workers = self.worker_group
        loop = self.plan.loop
        if stage.reads_embeddings:
            encoder = self.network.eval().encoder
            self.train.embed_once(encoder, stage.batch)
            self.val.embed_once(encoder, stage.batch)
            self._bfloat16 = False
        else:
            self._bfloat16 = workers.wants_bfloat16(loop.precision, bool(self.plan.architecture.encoder), stage.batch)

        self._objective = stage.objective.to(workers.device)
        if workers.size > 1:
            self._objective = DistributedDataParallel(stage.objective, gradient_as_bucket_view=True)
        self.optimiser = torch.optim.AdamW(stage.objective.parameters(), weight_decay=loop.weight_decay, fused=True)

        self._average = None
        if loop.average_weights and stage.stops_early:
            saved = self._resume.average if self._resume else {}
            self._average = WeightAverage(stage.objective, stage.steps * stage.epochs, saved)
        self._best = {}
        self._totals = {}
        if self._resume:
            restore_optimiser(self.optimiser, self._resume.optimiser)
            self._best = self._resume.best
            self._totals = {name: value.to(workers.device) for name, value in self._resume.totals.items()}
            self._resume = None

    def _is_finished(self, stage: Stage) -> bool:
        """Whether the epochs are used up, or the validation loss has stopped falling."""
        finished_epochs = self.position.step // stage.steps
        patience = self.plan.loop.patience or stage.epochs
        return finished_epochs >= min(stage.epochs, self.position.best_epoch + patience)

    def _train_epoch(self, stage: Stage) -> Iterator[Checkpoint]:
        """Make the updates that are left of the current epoch."""
        position = self.position
        finished_epochs, first_batch = divmod(position.step, stage.steps)
        seed = seed_of(self.plan.seed, position.stage, finished_epochs)
        own_sums: Tensors = defaultdict(lambda: torch.zeros(()))
        if finished_epochs and not first_batch:
            self._choose_witnesses(stage)
        stage.objective.train()
        for batch in self.train.shuffled(stage, seed, first_batch, self._totals.get(_STAND_INS)):
            for name, value in self.step(stage, batch).items():
                own_sums[name] = own_sums[name] + value
            position.step += 1

            epoch_is_over = position.step % stage.steps == 0
            if epoch_is_over or position.step % _STEPS_BETWEEN_CHECKS == 0:
                for name, value in own_sums.items():
                    self._totals[name] = self._totals.get(name, 0) + self.worker_group.sum(value)
                own_sums.clear()
                self._require_finite(float(self._totals["loss"]), stage)
                if not epoch_is_over and self._checkpoint_is_due():
                    yield self._checkpoint()

    def _choose_witnesses(self, stage: Stage) -> None:
        """Have each volume be learned, for one epoch, from the frames that now seem most to show its label."""
        bags = self.plan.train.bags
        if bags and not stage.gives_latents:
            _, logits = self._evaluate(stage, self.train)
            self._totals[_STAND_INS] = torch.from_numpy(bags.stand_ins(self.plan.task.probabilities(logits)))

    def step(self, stage: Stage, batch: Batch) -> Tensors:
        """Make one update. Returns each term of the loss, summed over this worker's rows."""
        position = self.position
        # Seeded afresh, so that dropout is the same whether or not the job was resumed.
        torch.manual_seed(seed_of(self.plan.seed, position.stage, position.step, self.worker_group.rank))
        self.optimiser.param_groups[0]["lr"] = _learning_rate(stage, position.step)
        self.optimiser.zero_grad()
        with self._autocast():
            terms, outputs = self._objective(batch)
        # DDP takes the workers' mean, and their shares may differ: this makes it the mean over the rows.
        loss = terms["loss"].sum() * self.worker_group.size / stage.batch
        loss.backward()
        self.optimiser.step()
        if self._average:
            self._average.update(position.step + 1)

        sums = {name: values.detach().sum() for name, values in terms.items()}
        if stage.gives_latents:
            sums[_MOMENTS] = probe_moments(outputs.detach(), batch.targets, self.plan.architecture.classes)
        return sums

    def _end_epoch(self, stage: Stage) -> Epoch:
        """Validate, keep the weights if they are the best so far, and add the epoch to the history."""
        position = self.position
        number = position.step // stage.steps
        val = self.validate(stage)
        is_best = position.best_loss is None or val["loss"] < position.best_loss
        kept = is_best or not stage.stops_early
        if kept:
            position.best_loss = val["loss"]
            position.best_epoch = number
            self._best = {key: value.clone() for key, value in stage.objective.state_dict().items()}

        rows = stage.steps * stage.batch
        sums = {name: total for name, total in self._totals.items() if name not in (_MOMENTS, _STAND_INS)}
        epoch = Epoch(
            stage=stage.name,
            epoch=number,
            workers=self.worker_group.size,
            device=self.worker_group.device.type,
            train={name: float(total) / rows for name, total in sums.items()},
            val=val,
            kept=kept,
        )
        position.history.append(epoch)
        self._totals = {}
        return epoch

    def validate(self, stage: Stage) -> dict[str, float]:
        """The mean loss and the task's scores on the val rows. A volume is judged by its witnesses."""
        task = self.plan.task
        val = self.plan.val
        losses, logits = self._evaluate(stage, self.val)
        self._require_finite(float(losses.sum()), stage)
        probabilities = task.probabilities(logits)
        rows = val.bags.stand_ins(probabilities) if val.bags else np.arange(len(val))
        scores = task.score(val.targets[rows], probabilities[rows])
        return {"loss": float(losses[rows].mean()), **scores, "rows": len(val)}

    @torch.no_grad()
    def _evaluate(self, stage: Stage, loader: BatchLoader) -> tuple[np.ndarray, np.ndarray]:
        """Every row's loss (n,) and logits (n, m), on all the workers. An autoencoder's logits are a probe's."""
        workers = self.worker_group
        objective = cast(Classification, stage.objective.eval())
        workers.broadcast_buffers(objective)
        probe = fit_probe(self._totals[_MOMENTS]) if stage.gives_latents else None

        losses = torch.zeros(len(loader.rows), dtype=torch.float64, device=workers.device)
        logits = losses.new_zeros(len(loader.rows), self.plan.architecture.classes)
        for rows, inputs in loader.in_order(stage.batch):
            with self._autocast():
                batch_losses, outputs = objective.validate(inputs, loader.targets[rows])
            losses[rows] = batch_losses.double()
            logits[rows] = outputs.double() if probe is None else probe_scores(outputs, probe)
        return workers.sum(losses).cpu().numpy(), workers.sum(logits).cpu().numpy()

    def _end_stage(self, stage: Stage) -> None:
        """Go back to the stage's best weights, and move on to the next stage."""
        stage.objective.load_state_dict(self._best)
        self.optimiser.zero_grad()
        self.position = Position(stage=self.position.stage + 1, history=self.position.history)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.worker_group.device.type, torch.bfloat16, enabled=self._bfloat16)

    def _checkpoint_is_due(self) -> bool:
        """The workers' clocks differ, and all must give one answer."""
        waited = time.monotonic() - self._saved_at
        return self.worker_group.any(self.checkpoint_wanted or waited >= self.plan.loop.checkpoint_seconds)

    def _checkpoint(self) -> Checkpoint:
        self._saved_at = time.monotonic()
        optimiser = optimiser_tensors(self.optimiser)
        average = self._average.tensors if self._average else {}
        return Checkpoint(self.position, self.network.state_dict(), optimiser, self._best, self._totals, average)

    def _require_finite(self, loss: float, stage: Stage) -> None:
        if not math.isfinite(loss):
            epoch = math.ceil(self.position.step / stage.steps)
            raise UnresumableError(
                f"The {stage.name}'s loss became {loss} in epoch {epoch}. "
                f"Lower train.learning_rate (it is {self.plan.loop.learning_rate:g}), or a loss weight."
            )


def _learning_rate(stage: Stage, step: int) -> float:
    """A linear warm-up over the first tenth of the stage, times a cosine decay to zero at its end."""
    progress = step / (stage.steps * stage.epochs)
    warm_up = min(0.1 + 9 * progress, 1)
    decay = (1 + math.cos(math.pi * progress)) / 2
    return stage.learning_rate * warm_up * decay
