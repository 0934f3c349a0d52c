"""Choosing a job's executor."""

from collections.abc import Iterator
from contextlib import contextmanager

from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.local import LocalExecutor
from duoscope.cluster.executors.on_ray import RayExecutor
from duoscope.cluster.executors.workload import Workload


@contextmanager
def choose_executor(workload: Workload) -> Iterator[Executor]:
    """The executor for a job of this size. A training that the cluster could never fit is refused here.

    If the job starts Ray, it does so at the first step that needs it, and Ray stops when the block ends.
    """
    if not workload.needs_ray():
        yield LocalExecutor()
        return
    with RayExecutor() as executor:
        for plan in workload.trainings:
            if Workload(trainings=[plan]).needs_ray():
                executor.require_room(plan)
        yield executor
