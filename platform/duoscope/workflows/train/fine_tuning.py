"""What a fine-tuned network takes from its parent: settings, classes, weights, and a memory of its images."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from duoscope.config.jobs.base import DataSettings
from duoscope.config.jobs.train import TrainJob
from duoscope.config.settings import assign
from duoscope.data.collection import Collection, normalise_label
from duoscope.data.privacy.paths import public_name
from duoscope.errors import DuoscopeError
from duoscope.models.network import Network
from duoscope.networks.architecture import AUXILIARY_PREFIX, head_layers
from duoscope.networks.image_traits import ImageTraits
from duoscope.networks.models import ScanNetwork, network_kind
from duoscope.networks.training.rehearsal import ClassMemory, ParentKnowledge
from duoscope.storage.model_format import Arrays
from duoscope.tasks import Task, task_of


def inherit_settings(job: TrainJob, parent: Network, traits: ImageTraits) -> TrainJob:
    """Give the job its parent's architecture. Asking for another is a mistake, not something to ignore."""
    architecture = parent.feature.architecture
    inherited = {f"network.{name}": getattr(architecture, name) for name in type(job.network).model_fields}
    inherited["model"] = architecture.model
    # These shape no weight. A timm encoder reads three channels anyway, so it sees a grey image as it did before.
    changeable = {"network.dropout", "network.clear_borders", "network.standardise"}
    if architecture.encoder:
        changeable.add("network.colour")
        inherited["network.colour"] = architecture.colour or traits.coloured
    if not job.keep_parent:
        inherited["network.clear_borders"] = architecture.clear_borders and not traits.findings_at_border
        inherited["network.standardise"] = architecture.standardise and not traits.brightness_matters

    asked = {f"network.{name}": value for name, value in job.network.model_dump(exclude_unset=True).items()}
    asked |= job.model_dump(include={"model"}, exclude_unset=True)
    asked = {key: value for key, value in asked.items() if value is not None}
    for key, value in asked.items():
        if value != inherited[key] and key not in changeable:
            raise DuoscopeError(
                f"{key} is {inherited[key]} in {parent.name}, and fine-tuning cannot change it to {value}."
            )
    return TrainJob.parse(assign(job.model_dump(), inherited | asked | {"start_from": parent.name}))


def head_training_defaults(parent: Network) -> dict[str, object]:
    """The settings that suit training the head alone."""
    weights = parent.feature.state
    inputs = weights[f"{head_layers(weights)[-1]}.weight"].shape[1]
    return {
        "train.epochs": 10,
        # Adam moves every weight alike. The fewer that feed a logit, and the more it is divided by, the further
        # each must move.
        "train.learning_rate": parent.temperature * min(1 / inputs, 0.01),
        "train.augment": False,
    }


def inherited_healthy_class(parent: Network, classes: Sequence[str]) -> str | None:
    """The class that the parent's job named as the healthy one, if it is still among `classes`."""
    named = parent.job["data"].get("normal")
    position = _positions([named], classes)[0] if named else -1
    return classes[position] if position >= 0 else None


def inherit_task(data: DataSettings, parent: Network) -> DataSettings:
    """Have the new data read for the parent's task, since a site that lacks some classes may not show it."""
    task = parent.task
    if data.task not in (None, task.name):
        raise DuoscopeError(
            f"{parent.name} is a {task.name} network, and data.task is {data.task}. Leave data.task out, or set "
            "keep_parent=false to train for the new task alone."
        )
    inherited: dict[str, object] = {"task": task.name}
    if not data.order and parent.job["data"].get("order"):
        inherited["order"] = parent.job["data"]["order"]
    return data.model_copy(update=inherited)


def joined_task(parent: Network, train: Collection) -> Task:
    """The parent's task, with the classes that are new in the `train` rows."""
    # The data may also list classes of the parent's that it has no row of, which says where a new grade belongs.
    present = train.label_counts
    inherited = _positions(train.classes, parent.classes) >= 0
    listed = [name for name, is_old in zip(train.classes, inherited, strict=True) if is_old or name in present]
    return parent.task.joined(task_of(train, listed))


def describe_classes(parent: Network, labels: Sequence[str]) -> str | None:
    """Say how the new rows' `labels` differ from the parent's classes, so that a misspelt one is noticed."""
    name = public_name(parent.name)
    new = np.array(labels)[_positions(labels, parent.classes) < 0].tolist()
    absent = np.array(parent.classes)[_positions(parent.classes, labels) < 0].tolist()
    sentences = []
    if absent:
        sentences.append(f"Kept from {name}, with no new rows to train or measure on: {', '.join(absent)}.")
    if new:
        sentences.append(f"New to {name}: {', '.join(new)}.")
    if absent and new:
        sentences.append(
            "If a new class is an old one under another name, relabel it. For a different task, set keep_parent=false."
        )
    return " ".join(sentences) or None


def inherited_weights(parent: Network, classes: Sequence[str]) -> Arrays:
    """The parent's weights, with the rows of each output layer moved to `classes`. A new class starts at zero."""
    auxiliary = {key: value for key, value in parent.aids().items() if key.startswith(AUXILIARY_PREFIX)}
    weights = parent.feature.state | auxiliary
    kind = network_kind(parent.feature.architecture.model)
    output_layers = [head_layers(weights)[-1], *(AUXILIARY_PREFIX + layer for layer in kind.class_layers)]
    rows = _positions(classes, parent.classes)
    for key in weights:
        if key.rpartition(".")[0] in output_layers:
            moved = weights[key][rows]
            moved[rows < 0] = 0
            weights[key] = moved
    return weights


def parent_knowledge(parent: Network, task: Task, labels: Sequence[str]) -> ParentKnowledge:
    """What a network for `task` must keep of `parent` while it learns from rows that have only `labels`."""
    slopes, offsets = _calibration(task, parent.temperature)
    return ParentKnowledge(
        memory=ClassMemory.from_arrays(parent.aids()) or _estimated_memory(parent),
        slopes=slopes.astype(np.float32),
        offsets=offsets.astype(np.float32),
        known=_positions(task.classes, parent.classes) >= 0,
        absent=_positions(task.classes, labels) < 0,
    )


def _calibration(task: Task, temperature: float) -> tuple[np.ndarray, np.ndarray]:
    """Each class's slope and offset (m,), from the network's logit to the calibrated one."""
    zeros = np.zeros(len(task.classes))
    if task.exclusive:
        return zeros + 1 / temperature, zeros
    # A finding's calibration is a straight line, so two points give it. They are close, lest a steep one saturate.
    at_zero, nearby = logit(task.probabilities(np.stack([zeros, zeros + 1e-3]), temperature))
    return (nearby - at_zero) / 1e-3, at_zero


def _estimated_memory(parent: Network) -> ClassMemory:
    weights = parent.feature.state
    head = ScanNetwork.with_weights(parent.feature.architecture, weights).head
    embedding_length = weights[f"{head_layers(weights)[0]}.weight"].shape[1]
    return ClassMemory.from_head(head, len(parent.classes), embedding_length, parent.temperature)


def _positions(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    """Where each of `names` is in `among`, whatever its case, or -1."""
    positions = {normalise_label(name): position for position, name in enumerate(among)}
    return np.array([positions.get(normalise_label(name), -1) for name in names])
