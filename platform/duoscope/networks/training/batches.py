"""Batches from the mapped cache. Their order and augmentation follow from the seed and the step alone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from duoscope.networks.losses import Batch
from duoscope.networks.models import standardise
from duoscope.networks.training.augmentation import DRAWS, augment
from duoscope.networks.training.distributed import WorkerGroup
from duoscope.networks.training.plan import Plan, Rows
from duoscope.storage.vector_cache import VectorCache


def seed_of(*counters: int) -> int:
    return int(np.random.SeedSequence(counters).generate_state(1)[0])


class BatchLoader:
    """One worker's view of the training or the validation rows."""

    def __init__(self, plan: Plan, rows: Rows, cache: VectorCache, worker_group: WorkerGroup) -> None:
        self.plan, self.rows, self.cache, self.worker_group = plan, rows, cache, worker_group
        self.targets = torch.tensor(rows.targets, device=worker_group.device)
        #: (n, d) once set, these are the inputs instead of the scans.
        self.latents: Tensor | None = None

    def _read(self, parts: list[Tensor]) -> Iterator[Tensor]:
        """The stored inputs of each list of rows, fetched one batch ahead."""
        if self.latents is not None:
            yield from (self.latents[rows] for rows in parts)
            return

        def read(rows: Tensor) -> Tensor:
            return torch.from_numpy(self.cache.get(self.rows.digests[rows.numpy()]))

        with ThreadPoolExecutor(1) as pool:
            ahead = [pool.submit(read, rows) for rows in parts[:1]]
            for position in range(len(parts)):
                ahead += [pool.submit(read, rows) for rows in parts[position + 1 : position + 2]]
                yield ahead.pop(0).result().to(self.worker_group.device)

    def in_order(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """This worker's share of the rows, and their unchanged inputs."""
        parts = [rows for rows in self.worker_group.share(torch.arange(len(self.rows))).split(size) if len(rows)]
        for rows, inputs in zip(parts, self._read(parts), strict=True):
            yield rows, standardise(inputs) if self.latents is None else inputs

    def shuffled(self, size: int, seed: int, start: int) -> Iterator[Batch]:
        """This worker's share of each whole batch of one epoch, from batch number `start`."""
        random = torch.Generator().manual_seed(seed)
        steps = len(self.rows) // size
        order = torch.randperm(len(self.rows), generator=random)[: steps * size].view(steps, size)
        draws = torch.rand(steps, size, DRAWS, generator=random)
        parts = [self.worker_group.share(rows) for rows in order[start:]]
        for rows, inputs, drawn in zip(parts, self._read(parts), draws[start:], strict=True):
            if self.latents is None:
                inputs = standardise(
                    augment(inputs, self.worker_group.share(drawn)) if self.plan.loop.augment else inputs
                )
            yield Batch(inputs, self.targets[rows], *self._attributes(rows))

    def _attributes(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self.plan.attributes is None:
            return torch.empty(0), rows
        distinct, which = np.unique(self.plan.attributes.rows[rows.numpy()], return_inverse=True)
        device = self.worker_group.device
        return torch.tensor(self.plan.attributes.vectors[distinct], device=device), torch.tensor(which, device=device)
