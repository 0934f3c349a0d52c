"""What a label is: its targets, loss, decision rule and metrics. Each kind of task is one file."""

from duoscope.tasks.base import Task
from duoscope.tasks.kinds import load_task, task_of

__all__ = ["Task", "load_task", "task_of"]
