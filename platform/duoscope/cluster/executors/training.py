"""Running the training loop with its checkpoints in a folder. Both executors do it this way.

Each checkpoint is a subfolder named for its stage and step. Only the newest whole one is kept.
"""

from collections.abc import Callable

from duoscope.networks.training.checkpoint import Checkpoint, Epoch
from duoscope.networks.training.loop import Trainer
from duoscope.networks.training.plan import Plan
from duoscope.storage.job_storage import Folder

#: Gets an epoch's number over all stages, and its figures.
OnEpoch = Callable[[int, Epoch], None]
_PREFIX = "checkpoint-"


def load_checkpoint(folder: Folder) -> Checkpoint | None:
    """The newest checkpoint that was written to its end, if there is one."""
    for name in reversed(folder.names(_PREFIX)):
        if Checkpoint.is_whole(folder / name):
            return Checkpoint.load(folder / name)
    return None


def save_checkpoint(checkpoint: Checkpoint, folder: Folder) -> None:
    """Write the checkpoint, and only then remove the others."""
    name = f"{_PREFIX}{checkpoint.position.stage}-{checkpoint.position.step:09}"
    existing = folder.names(_PREFIX)
    if name not in existing or not Checkpoint.is_whole(folder / name):
        checkpoint.save(folder / name)
    for other in existing:
        if other != name:
            (folder / other).remove()


def train_with_checkpoints(
    plan: Plan, folder: Folder, on_epoch: OnEpoch, *, leader: bool = True, until: int | None = None
) -> Checkpoint:
    """Train on from the newest checkpoint in `folder`. Returns the trained network, which is not saved.

    Args:
        leader: Of several workers, only the leader writes checkpoints and reports epochs.
        until: Stop after this many epochs, and return a checkpoint to go on from instead.
    """
    trainer = Trainer(plan, load_checkpoint(folder))
    for event in trainer.run():
        if isinstance(event, Checkpoint):
            trained = not event.optimiser
            if trained or trainer.checkpoint_wanted:
                return event
            if leader:
                save_checkpoint(event, folder)
        else:
            epochs_done = len(trainer.position.history)
            trainer.checkpoint_wanted = until is not None and epochs_done >= until
            if leader:
                on_epoch(epochs_done, event)
    raise AssertionError("A trainer ends with a checkpoint.")
