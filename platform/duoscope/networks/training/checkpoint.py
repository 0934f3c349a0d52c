"""A training job's whole state, as safetensors and JSON."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from safetensors.torch import load, save
from torch import Tensor

from duoscope.storage.job_storage import Folder

Tensors = dict[str, Tensor]
_TENSORS = ("network", "optimiser", "best", "totals")
#: One epoch's `stage`, `epoch`, `workers`, `device`, and its `train` and `val` figures.
Epoch = dict[str, Any]


@dataclass
class Position:
    """How far training has come. The learning rate and every random number follow from the seed and this."""

    stage: int = 0
    step: int = 0
    best_loss: float | None = None
    best_epoch: int = 0
    history: list[Epoch] = field(default_factory=list)


@dataclass
class Checkpoint:
    position: Position
    network: Tensors
    optimiser: Tensors = field(default_factory=dict)
    #: The stage's weights at its best validation loss.
    best: Tensors = field(default_factory=dict)
    #: Sums over the epoch so far.
    totals: Tensors = field(default_factory=dict)

    def save(self, folder: Folder) -> None:
        for name in _TENSORS:
            tensors = {key: value.detach().cpu().contiguous() for key, value in getattr(self, name).items()}
            folder.write(f"{name}.safetensors", save(tensors))
        folder.write("position.json", json.dumps(asdict(self.position)).encode())

    @staticmethod
    def is_whole(folder: Folder) -> bool:
        return "position.json" in folder.names()  # it is written last

    @classmethod
    def load(cls, folder: Folder) -> Self:
        position = Position(**json.loads(folder.read("position.json") or ""))
        return cls(position, **{name: load(folder.read(f"{name}.safetensors") or b"") for name in _TENSORS})


def best_validation(history: list[Epoch]) -> dict[str, float]:
    """The figures of the epoch whose classifier was kept."""
    return min((epoch["val"] for epoch in history if epoch["stage"] == "classifier"), key=lambda val: val["loss"])


def optimiser_tensors(optimiser: Any) -> Tensors:
    states = optimiser.state_dict()["state"]
    return {f"{index}.{name}": value for index, state in states.items() for name, value in state.items()}


def restore_optimiser(optimiser: Any, tensors: Tensors) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    states: dict[int, Tensors] = {}
    for key, value in tensors.items():
        index, name = key.split(".")
        like = parameters[int(index)].detach()
        # The fused optimiser needs its state laid out as the parameter is, and the file holds it contiguous.
        states.setdefault(int(index), {})[name] = like.clone().copy_(value) if value.shape == like.shape else value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
