"""The size of a job's work, and the one rule that says whether it is worth Ray."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from duoscope.cluster.runtime import is_embedded, is_running

if TYPE_CHECKING:
    from duoscope.networks.training.plan import Plan

#: With fewer images than this, this process is done before Ray's workers would be ready.
FEWEST_IMAGES_FOR_RAY = 500
#: With fewer training rows than this, this process has found C and gamma before Ray Tune would have started.
FEWEST_ROWS_FOR_RAY = 1000


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The long work of a job, or of one of its steps."""

    #: Images and texts whose features are not in the cache.
    uncached_inputs: int = 0
    #: Training rows on which C and gamma are searched.
    svm_rows: int = 0
    trainings: Sequence["Plan"] = ()
    #: Whether it has trials that are each a whole training or build.
    tuning: bool = False
    #: Whether it classifies files in bulk.
    classifying: bool = False

    def needs_ray(self) -> bool:
        """Whether any of the work is done sooner on Ray, or belongs on the cluster that the user has named."""
        if self.tuning or self.uncached_inputs >= FEWEST_IMAGES_FOR_RAY:
            return True
        if not is_embedded():
            return bool(self.svm_rows or self.trainings or self.classifying)
        if self.classifying and is_running():
            return True
        return self.svm_rows >= FEWEST_ROWS_FOR_RAY or any(map(_needs_workers, self.trainings))


def _needs_workers(plan: "Plan") -> bool:
    """Starting Ray Train can take longer than a few images do on this machine's CPU."""
    from duoscope.networks.inference.onnx_runtime import has_gpu

    images = len(plan.train) + len(plan.val)
    return images >= FEWEST_IMAGES_FOR_RAY or plan.loop.workers is not None or has_gpu()
