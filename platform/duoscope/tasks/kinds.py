"""The task of a collection, and that of a stored model."""

from collections.abc import Mapping, Sequence
from typing import Any

from duoscope.data.collection import Collection
from duoscope.errors import DuoscopeError
from duoscope.tasks.base import Task
from duoscope.tasks.multiclass import Multiclass
from duoscope.tasks.multilabel import Multilabel
from duoscope.tasks.ordinal import Ordinal

TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (Multiclass, Multilabel, Ordinal)}


def task_of(rows: Collection, classes: Sequence[str] | None = None) -> Task:
    """The task of training `rows`. Its classes are by default those that the rows can teach."""
    kind = TASKS[rows.task]
    return kind(kind.learnable_classes(rows) if classes is None else classes)


def load_task(classes: Sequence[str], stored: Mapping[str, Any] | None) -> Task:
    """Undo `Task.stored`. A model that stored no task is multiclass."""
    state = dict(stored or {"name": Multiclass.name})
    name = state.pop("name")
    if name not in TASKS:
        raise DuoscopeError(f"The model's task, '{name}', is from a later release. Upgrade Duoscope.")
    return TASKS[name](classes, **state)
