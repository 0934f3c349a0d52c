"""Until `train` is given an executor."""

from duoscope.cluster.executors.ray_train import train_on_ray as train_on_ray
