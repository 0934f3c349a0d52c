"""A training job's whole state, as safetensors and JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Self, TypedDict

from safetensors.torch import load, save
from torch import Tensor
from torch.optim import Optimizer

from duoscope.storage.job_storage import Folder

Tensors = dict[str, Tensor]
#: The fields of a `Checkpoint` that have a safetensors file each.
_TENSOR_FIELDS = ("network", "optimiser", "best", "totals", "average")
_POSITION_FILE = "position.json"


class Epoch(TypedDict):
    """The record of one finished epoch."""

    stage: str
    #: Counted from 1 within the stage.
    epoch: int
    workers: int
    device: str
    #: The mean of each term of the loss.
    train: dict[str, float]
    #: The `loss`, the task's scores, and the number of `rows`.
    val: dict[str, float]
    #: Whether its weights replaced those that the stage had kept until then.
    kept: bool


@dataclass
class Position:
    """How far training has come. The learning rate and every random number follow from the seed and this."""

    stage: int = 0
    #: The updates made in this stage.
    step: int = 0
    #: The validation loss and the number of the epoch whose weights this stage has kept.
    best_loss: float | None = None
    best_epoch: int = 0
    #: Of all the stages.
    history: list[Epoch] = field(default_factory=list)


@dataclass
class Checkpoint:
    """All that is needed to go on training. That of a trained network has only a position and the weights."""

    position: Position
    network: Tensors
    optimiser: Tensors = field(default_factory=dict)
    #: The weights that the stage has kept, which are usually those of its lowest validation loss.
    best: Tensors = field(default_factory=dict)
    #: Sums over the epoch so far, and over all the workers, so that a job can resume with other workers.
    totals: Tensors = field(default_factory=dict)
    #: The running average of the stage's weights, if it keeps one.
    average: Tensors = field(default_factory=dict)

    def save(self, folder: Folder) -> None:
        for name in _TENSOR_FIELDS:
            tensors = {key: value.detach().cpu().contiguous() for key, value in getattr(self, name).items()}
            folder.write(f"{name}.safetensors", save(tensors))
        folder.write(_POSITION_FILE, json.dumps(asdict(self.position)).encode())

    @staticmethod
    def is_whole(folder: Folder) -> bool:
        return _POSITION_FILE in folder.names()  # it is written last

    @classmethod
    def load(cls, folder: Folder) -> Self:
        position = Position(**json.loads(folder.read(_POSITION_FILE) or ""))
        tensors = {name: load(folder.read(f"{name}.safetensors") or b"") for name in _TENSOR_FIELDS}
        return cls(position, **tensors)


def best_validation(history: Sequence[Epoch]) -> dict[str, float]:
    """The validation figures of the epoch whose classifier was kept."""
    kept = [epoch for epoch in history if epoch["stage"] == "classifier" and epoch["kept"]]
    return kept[-1]["val"]


def optimiser_tensors(optimiser: Optimizer) -> Tensors:
    """The optimiser's state, under keys such as `3.exp_avg` for its fourth parameter."""
    states = optimiser.state_dict()["state"]
    return {f"{index}.{name}": value for index, state in states.items() for name, value in state.items()}


def restore_optimiser(optimiser: Optimizer, tensors: Tensors) -> None:
    """The reverse of `optimiser_tensors`."""
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    states: dict[int, Tensors] = {}
    for key, value in tensors.items():
        index, name = key.split(".")
        parameter = parameters[int(index)].detach()
        if value.shape == parameter.shape:
            # The fused optimiser needs its state laid out as the parameter is, and the file holds it contiguous.
            value = parameter.clone().copy_(value)
        states.setdefault(int(index), {})[name] = value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
