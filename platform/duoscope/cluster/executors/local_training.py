"""The training loop in this process, for a job too small to be worth starting workers."""

from collections.abc import Callable
from contextlib import ExitStack

import torch

from duoscope.networks.training.checkpoint import Checkpoint, Epoch
from duoscope.networks.training.distributed import keep_freed_memory
from duoscope.networks.training.loop import Trainer
from duoscope.networks.training.plan import Plan
from duoscope.storage.job_storage import Folder


def train_here(plan: Plan, storage: Folder, on_epoch: Callable[[int, Epoch], None]) -> Checkpoint:
    """Train, going on from the last whole checkpoint in `storage` if there is one. Returns the trained network."""
    whole = [storage / name for name in storage.names("checkpoint-") if Checkpoint.is_whole(storage / name)]
    last = whole[-1] if whole else None
    keep_freed_memory()
    # The caller's own program goes on afterwards, and may use torch.
    with torch.random.fork_rng([]), torch.enable_grad(), ExitStack() as afterwards:
        afterwards.callback(keep_freed_memory, False)
        trainer = Trainer(plan, Checkpoint.load(last) if last else None)
        for event in trainer.run():
            if not isinstance(event, Checkpoint):
                on_epoch(len(trainer.position.history), event)
            elif event.optimiser:  # the last has none, and is returned instead
                event.save(folder := storage / f"checkpoint-{event.position.stage}-{event.position.step:09}")
                if last:
                    last.remove()
                last = folder
    assert isinstance(event, Checkpoint)
    return event
