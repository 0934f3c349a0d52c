"""Batches from the mapped cache. Their order and augmentation follow from the seed and the step alone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from duoscope.networks.losses import Batch
from duoscope.networks.models import network_input
from duoscope.networks.training.augmentation import DRAWS, augment
from duoscope.networks.training.distributed import WorkerGroup
from duoscope.networks.training.plan import Plan, Rows, Stage
from duoscope.storage.vector_cache import VectorCache


def seed_of(*counters: int) -> int:
    """A seed that depends on all of `counters`, such as the job's seed, the stage and the epoch."""
    return int(np.random.SeedSequence(counters).generate_state(1)[0])


class BatchLoader:
    """One worker's view of the training or the validation rows."""

    def __init__(self, plan: Plan, rows: Rows, cache: VectorCache, worker_group: WorkerGroup) -> None:
        self.plan = plan
        self.rows = rows
        self.cache = cache
        self.worker_group = worker_group
        self.targets = torch.tensor(rows.targets, device=worker_group.device)
        self._embeddings: Tensor | None = None

    @torch.no_grad()
    def embed_once(self, encoder: torch.nn.Module, batch_size: int) -> None:
        """Run a frozen `encoder` over the rows. From now on, its embeddings are the inputs instead of the scans."""
        # A worker may have no rows of its own, so the length comes from a blank scan.
        blank = torch.zeros(1, *self.plan.architecture.shape, device=self.worker_group.device)
        embeddings = blank.new_zeros(len(self.rows), encoder(blank).shape[1])
        for rows, scans in self.in_order(batch_size):
            embeddings[rows] = encoder(scans)
        self._embeddings = self.worker_group.sum(embeddings)

    def in_order(self, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the positions of this worker's share of the rows, and their inputs without augmentation."""
        own_rows = self.worker_group.share(torch.arange(len(self.rows)))
        batches = own_rows.split(batch_size) if len(own_rows) else ()
        for rows, stored in zip(batches, self._read(list(batches)), strict=True):
            yield rows, self._inputs(stored)

    def shuffled(self, stage: Stage, seed: int, start: int = 0, stand_ins: Tensor | None = None) -> Iterator[Batch]:
        """Yield this worker's share of each batch of one epoch, from the batch number `start`.

        Args:
            stand_ins: (n,) the row to use in each row's place. See `Bags`.
        """
        random = torch.Generator().manual_seed(seed)
        wanted = stage.steps * stage.batch
        passes = -(-wanted // len(self.rows))
        order = torch.cat([torch.randperm(len(self.rows), generator=random) for _ in range(passes)])
        order = order[:wanted].view(stage.steps, stage.batch)
        if stand_ins is not None:
            order = stand_ins.cpu()[order]
        draws = torch.rand(stage.steps, stage.batch, DRAWS, generator=random)

        batches = [self.worker_group.share(rows) for rows in order[start:]]
        for rows, stored, drawn in zip(batches, self._read(batches), draws[start:], strict=True):
            inputs = self._inputs(stored, self.worker_group.share(drawn))
            yield Batch(inputs, self.targets[rows], *self._attributes(rows))

    def _read(self, batches: list[Tensor]) -> Iterator[Tensor]:
        """Yield the stored scans or embeddings of each batch of rows. Scans are fetched one batch ahead."""
        if self._embeddings is not None:
            yield from (self._embeddings[rows] for rows in batches)
        elif batches:
            with ThreadPoolExecutor(1) as pool:
                current = pool.submit(self._scans, batches[0])
                for rows in batches[1:]:
                    following = pool.submit(self._scans, rows)
                    yield current.result().to(self.worker_group.device)
                    current = following
                yield current.result().to(self.worker_group.device)

    def _scans(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.cache.get(self.rows.digests[rows.numpy()]))

    def _inputs(self, stored: Tensor, draws: Tensor | None = None) -> Tensor:
        """What the objective reads. With `draws`, scans are augmented if the plan says so."""
        if self._embeddings is not None:
            return stored
        loop = self.plan.loop
        architecture = self.plan.architecture
        if draws is not None and loop.augment:
            stored = augment(
                stored,
                draws,
                share=loop.augment_share,
                strength=loop.augment_strength or 1,
                mirror=loop.mirror,
                vary_brightness=architecture.standardise,
            )
        return network_input(stored, architecture)

    def _attributes(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct attribute vectors (k, a) of `rows`, and (n,) which of them each row has."""
        attributes = self.plan.attributes
        if attributes is None:
            return torch.empty(0), rows
        distinct, which = np.unique(attributes.rows[rows.numpy()], return_inverse=True)
        device = self.worker_group.device
        return torch.tensor(attributes.vectors[distinct], device=device), torch.tensor(which, device=device)
