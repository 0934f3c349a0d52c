"""On real Ray Train workers."""

import psutil
import pytest
import torch

from duoscope import DuoscopeError
from duoscope.cluster.executors.local import LocalExecutor
from duoscope.storage.job_storage import Folder
from tests.networks.plans import small_plan, trained

pytestmark = pytest.mark.usefixtures("ray_running")


def test_two_workers_make_the_updates_of_one_and_one_that_is_killed_comes_back(tmp_path):
    from duoscope.cluster.executors.ray_train import train_on_ray

    # 13 rows a batch and 11 to validate: neither divides by two.
    plan = small_plan(tmp_path, "dual-stream", regularised=False, workers=2, checkpoint_seconds=0)
    killed = []

    def kill_a_worker(number, epoch):
        if number == 2 and not killed:
            workers = [
                child
                for child in psutil.Process().children(recursive=True)
                if "RayTrainWorker" in "".join(child.cmdline())
            ]
            killed.append(workers[0])
            workers[0].kill()

    folder = Folder(str(tmp_path / "ray"))
    stopped = train_on_ray(plan, folder, kill_a_worker, until=5)
    assert killed
    assert len(stopped.position.history) == 5
    epochs = []
    together = LocalExecutor().train(plan, folder, lambda number, epoch: epochs.append(number))
    assert epochs == [6], "this process goes on from the workers' checkpoint"
    alone = trained(plan)
    torch.testing.assert_close(dict(together.network), dict(alone.network), atol=2e-5, rtol=1e-4)
    for ours, expected in zip(together.position.history, alone.position.history, strict=True):
        assert ours["val"]["rows"] == 11
        assert ours["val"] == pytest.approx(expected["val"], rel=1e-4)
        assert ours["train"] == pytest.approx(expected["train"], rel=1e-4)


def test_a_job_that_cannot_fit_says_so():
    from duoscope.cluster.placement import place_workers

    with pytest.raises(DuoscopeError, match=r"999 workers need a .PU each"):
        place_workers(999, 4000)
    with pytest.raises(DuoscopeError, match="too small"):
        place_workers(1, 1)
