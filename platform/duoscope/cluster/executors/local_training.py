"""Until `train` is given an executor."""

from duoscope.cluster.executors.local import LocalExecutor

train_here = LocalExecutor().train
