"""What both kinds of model write in their manifests."""

from typing import Any

from duoscope.tasks.base import Task
from duoscope.tasks.multiclass import Multiclass


def task_entry(task: Task) -> dict[str, Any]:
    """A multiclass task is left out, so that an older model keeps its manifest when it is saved again."""
    return {} if task.name == Multiclass.name else {"task": task.stored()}
