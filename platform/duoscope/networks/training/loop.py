"""The one training loop. It knows torch's process group, but neither Ray nor MLflow."""

import math
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from duoscope.errors import UnresumableError
from duoscope.networks.losses import Batch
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
from duoscope.storage.vector_cache import VectorCache

#: Between these steps the workers do not wait for one another's losses, nor the CPU for the GPU.
_STEPS_BETWEEN_CHECKS = 20


class Trainer:
    """Trains a plan's stages in turn. Every worker of a process group runs the same calls."""

    def __init__(self, plan: Plan, resume: Checkpoint | None = None) -> None:
        self.plan, self.worker_group = plan, WorkerGroup.current()
        self.network = plan.network().to(self.worker_group.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.stages = plan.stages(self.network)
        cache = VectorCache(plan.cache)
        self.train, self.val = (BatchLoader(plan, rows, cache, self.worker_group) for rows in (plan.train, plan.val))
        self.position, self._resume = resume.position if resume else Position(), resume
        if resume:
            self.network.load_state_dict(resume.network)
        #: Set this to get a checkpoint next, however recent the last one is.
        self.checkpoint_wanted = False
        self._saved_at = time.monotonic()

    def run(self) -> Iterator[Epoch | Checkpoint]:
        """Yields each epoch's figures, and now and then a checkpoint, which must be saved before going on.

        The last thing yielded is a checkpoint of the trained network.
        """
        while self.position.stage < len(self.stages):
            yield from self._run_stage(self.stages[self.position.stage])
            self.position = Position(self.position.stage + 1, history=self.position.history)
        yield Checkpoint(self.position, self.network.state_dict())

    def _run_stage(self, stage: Stage) -> Iterator[Epoch | Checkpoint]:
        position, steps = self.position, len(self.plan.train) // stage.batch
        best, totals = self.begin(stage)

        def checkpoint() -> Checkpoint:
            # The sums are the team's by now, so a resumed job may have other workers.
            return Checkpoint(position, self.network.state_dict(), optimiser_tensors(self.optimiser), best, totals)

        while (epoch := position.step // steps) < min(stage.epochs, position.best_epoch + self.plan.loop.patience):
            stage.objective.train()
            sums: Tensors = {}
            for batch in self.train.shuffled(
                stage.batch, seed_of(self.plan.seed, position.stage, epoch), position.step % steps
            ):
                for name, value in self.step(stage, batch, position.step / (steps * stage.epochs)).items():
                    sums[name] = sums.get(name, 0) + value
                position.step += 1
                if position.step % steps == 0 or position.step % _STEPS_BETWEEN_CHECKS == 0:
                    totals |= {name: totals.get(name, 0) + self.worker_group.sum(sums.pop(name)) for name in list(sums)}
                    self._check_finite(totals["loss"], stage, epoch)
                    if position.step % steps and self._checkpoint_is_due():
                        yield checkpoint()

            val = self._validate(stage, totals)
            self._check_finite(torch.tensor(val["loss"]), stage, epoch)
            if position.best_loss is None or val["loss"] < position.best_loss:
                position.best_loss, position.best_epoch = val["loss"], epoch + 1
                best = {key: value.clone() for key, value in stage.objective.state_dict().items()}
            train = {name: float(value) / (steps * stage.batch) for name, value in totals.items() if not value.ndim}
            where = {"workers": self.worker_group.size, "device": self.worker_group.device.type}
            position.history.append({"stage": stage.name, "epoch": epoch + 1, **where, "train": train, "val": val})
            totals = {}
            yield position.history[-1]
            if self._checkpoint_is_due():
                yield checkpoint()
        stage.objective.load_state_dict(best)
        self.optimiser.zero_grad()

    def begin(self, stage: Stage) -> tuple[Tensors, Tensors]:
        """Set up for `stage`. Returns its best weights and its epoch's sums so far, if it is being resumed."""
        worker_group, loop = self.worker_group, self.plan.loop
        self._bfloat16 = worker_group.wants_bfloat16(loop.precision, bool(self.plan.architecture.encoder), stage.batch)
        if stage.on_latents:
            self.network.eval()
            for feed in (self.train, self.val):
                feed.latents = self._latents(feed, stage.batch)
            self._bfloat16 = False
        objective = stage.objective.to(worker_group.device)
        self._parallel = (
            DistributedDataParallel(objective, gradient_as_bucket_view=True) if worker_group.size > 1 else objective
        )
        self.optimiser = torch.optim.AdamW(objective.parameters(), weight_decay=loop.weight_decay, fused=True)
        resume, self._resume = self._resume, None
        if resume is None:
            return {}, {}
        restore_optimiser(self.optimiser, resume.optimiser)
        return resume.best, {name: value.to(worker_group.device) for name, value in resume.totals.items()}

    def step(self, stage: Stage, batch: Batch, progress: float) -> Tensors:
        """One update, `progress` of the way through the stage. Returns sums over this worker's rows."""
        torch.manual_seed(
            seed_of(self.plan.seed, self.position.stage, self.position.step, self.worker_group.rank)
        )  # dropout
        warm_up, decay = min(0.1 + 9 * progress, 1), (1 + math.cos(math.pi * progress)) / 2
        self.optimiser.param_groups[0]["lr"] = stage.learning_rate * warm_up * decay
        self.optimiser.zero_grad()
        with self._autocast():
            terms, outputs = self._parallel(batch)
        # DDP takes the workers' mean, and their shares may differ: this makes it the mean over the rows.
        (terms["loss"].sum() * self.worker_group.size / stage.batch).backward()
        self.optimiser.step()
        sums = {name: values.detach().sum() for name, values in terms.items()}
        if stage.to_latents:
            latents = _with_ones(outputs.detach())
            classes = functional.one_hot(batch.targets, self.plan.architecture.classes)
            sums["moments"] = latents.T @ torch.cat([latents, classes], dim=1)
        return sums

    def _autocast(self) -> Any:
        return torch.autocast(self.worker_group.device.type, torch.bfloat16, self._bfloat16)

    @torch.no_grad()
    def _latents(self, feed: BatchLoader, size: int) -> Tensor:
        latents = torch.zeros(len(feed.rows), self.plan.architecture.latent, device=self.worker_group.device)
        for rows, scans in feed.in_order(size):
            latents[rows] = self.network.encoder(scans)
        return self.worker_group.sum(latents)

    @torch.no_grad()
    def _validate(self, stage: Stage, totals: Tensors) -> dict[str, float]:
        """While an autoencoder trains there is no classifier, so a ridge probe of the epoch's latents answers."""
        objective, classes = stage.objective.eval(), self.plan.architecture.classes
        self.worker_group.follow_first(objective)
        probe = _ridge(totals["moments"]) if "moments" in totals else None
        loss = torch.zeros((), dtype=torch.float64, device=self.worker_group.device)
        confusion = torch.zeros(classes * classes, device=self.worker_group.device)
        for rows, inputs in self.val.in_order(stage.batch):
            with self._autocast():
                losses, outputs = objective.validate(inputs, targets := self.val.targets[rows])
            answers = (outputs if probe is None else _with_ones(outputs) @ probe).argmax(dim=1)
            loss += losses.sum()
            confusion += torch.bincount(targets * classes + answers, minlength=classes * classes)
        confusion = self.worker_group.sum(confusion).view(classes, classes)
        hits, actual, rows_seen = confusion.diag(), confusion.sum(dim=1), int(confusion.sum())
        return {
            "loss": float(self.worker_group.sum(loss)) / rows_seen,
            "accuracy": float(hits.sum()) / rows_seen,
            "macro_f1": float((2 * hits / (actual + confusion.sum(dim=0)))[actual > 0].mean()),
            "rows": rows_seen,
        }

    def _checkpoint_is_due(self) -> bool:
        due = self.checkpoint_wanted or time.monotonic() - self._saved_at >= self.plan.loop.checkpoint_seconds
        if due := bool(self.worker_group.sum(torch.tensor(int(due), device=self.worker_group.device))):
            self._saved_at = time.monotonic()
        return due

    def _check_finite(self, loss: Tensor, stage: Stage, epoch: int) -> None:
        if not loss.isfinite():
            raise UnresumableError(
                f"The {stage.name}'s loss became {float(loss)} in epoch {epoch + 1}. "
                f"Lower train.learning_rate (it is {self.plan.loop.learning_rate:g}), or a loss weight."
            )


def _with_ones(latents: Tensor) -> Tensor:
    return functional.pad(latents.double(), (0, 1), value=1)


def _ridge(moments: Tensor) -> Tensor:
    """(d + 1, m) from [Z'Z | Z'Y]. Each class is weighed alike, as Eq. 6 weighs them."""
    gram, sums = moments[:, : len(moments)], moments[:, len(moments) :]
    penalty = torch.diag(1e-2 * (gram.diag() - gram[-1] ** 2 / gram[-1, -1]) + 1e-9)
    centred = sums / sums[-1].clamp_min(1) - (gram[:, -1] / gram[-1, -1])[:, None]
    return torch.linalg.solve_ex(gram + penalty, centred).result
