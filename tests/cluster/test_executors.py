"""What every executor must do, and which one a job gets."""

import os
import signal
import sys
import time
from dataclasses import dataclass

import pytest
import torch

from duoscope import DuoscopeError
from duoscope.cluster.executors.campaign import Campaign, Failure, Progress, Result, TrialRequest
from duoscope.cluster.executors.choice import choose_executor
from duoscope.cluster.executors.local import LocalExecutor
from duoscope.cluster.executors.on_ray import RayExecutor
from duoscope.cluster.executors.workload import Workload
from duoscope.cluster.placement import TrialDemand
from duoscope.cluster.runtime import is_running
from duoscope.storage.job_storage import Folder
from tests.networks.plans import small_plan, trained
from tests.support import wait_until

BRIEF = TrialDemand(trials=2, memory=1, brief=True)


def test_a_job_gets_ray_only_for_large_work_and_does_not_start_it_before():
    with choose_executor(Workload(uncached_inputs=499, svm_rows=999)) as executor:
        assert isinstance(executor, LocalExecutor)
    with choose_executor(Workload(svm_rows=1000)) as executor:
        assert executor.for_step(Workload(svm_rows=1000)).has_workers
        assert not executor.for_step(Workload(uncached_inputs=499)).has_workers
        assert not is_running()


def test_a_named_cluster_gets_the_search_however_small(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    assert Workload(svm_rows=10).needs_ray()
    assert not Workload(uncached_inputs=10).needs_ray()


@pytest.fixture
def ray_executor(ray_running):
    from ray import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # this module is not on a worker's path
    return RayExecutor()


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.services)])
def executor(request):
    return LocalExecutor() if request.param == "local" else request.getfixturevalue("ray_executor")


@dataclass
class Scripted:
    """Work that calls a function. With `padding`, it is too large for a trial's config."""

    function: object
    padding: bytes = b""

    def run(self, shared):
        return self.function(shared)


class Listed(Campaign):
    """Runs the given trials, and prunes any whose score is negative."""

    def __init__(self, requests, shared=()):
        super().__init__()
        self.shared = dict(shared)
        self.waiting = list(requests)
        self.progress = []
        self.outcomes = {}

    def ask(self):
        return self.waiting.pop(0) if self.waiting else None

    def on_progress(self, name, progress):
        self.progress.append((name, progress.percent))
        return progress.score >= 0

    def on_end(self, name, outcome):
        assert name not in self.outcomes
        self.outcomes[name] = outcome


def run(executor, campaign):
    executor.run_trials(campaign, executor.place_trials(BRIEF))
    return campaign.outcomes


def test_chunks_come_back_in_order_from_where_the_executor_says(executor):
    chunks = [[number, number + 1] for number in range(12)]
    found = list(executor.map_chunks(lambda scale, chunk: (scale * sum(chunk), os.getpid()), 10, chunks))
    assert [(chunk, total) for chunk, (total, _) in found] == [(chunk, 10 * sum(chunk)) for chunk in chunks]
    assert {process != os.getpid() for _, (_, process) in found} == {executor.has_workers}


def test_work_has_the_priority_of_the_job(executor):
    [(_, niceness)] = executor.map_chunks(lambda shared, chunk: os.nice(0), None, ["chunk"])
    assert niceness == os.nice(0)


def test_a_chunks_error_reaches_the_caller_as_it_was_raised(executor):
    def refuse(shared, chunk):
        raise DuoscopeError(f"{chunk} is bad.")

    with pytest.raises(DuoscopeError, match=r"^scan\.png is bad\.$"):
        list(executor.map_chunks(refuse, None, ["scan.png"]))


def test_trials_complete_fail_and_are_pruned_and_their_processes_are_reused(executor):
    def failing(shared):
        yield Progress(10, 1.0)
        raise KeyError("odd")

    requests = [
        TrialRequest("shared", Scripted(lambda rows: iter([Progress(50, 1.0), Result(rows[:2])])), "rows"),
        TrialRequest("large", Scripted(lambda _: iter([Result(0.5)]), padding=bytes(10**6))),
        TrialRequest("poor", Scripted(lambda _: iter([Progress(10, -1.0), Progress(20, 1.0), Result(1.0)]))),
        TrialRequest("failing", Scripted(failing)),
        *(TrialRequest(str(number), Scripted(lambda _: iter([Result(os.getpid())]))) for number in range(8)),
    ]
    campaign = Listed(requests, {"rows": [1, 2, 3]})
    outcomes = run(executor, campaign)
    processes = {outcomes.pop(str(number)).value for number in range(8)}
    assert outcomes == {
        "shared": Result([1, 2]),
        "large": Result(0.5),
        "poor": None,
        "failing": Failure("KeyError: 'odd'"),
    }
    assert sorted(campaign.progress) == [("failing", 10), ("poor", 10), ("shared", 50)]
    assert len(processes) <= 3
    assert (os.getpid() not in processes) == executor.has_workers


@pytest.mark.parametrize("cause", ["signal", "error"])
def test_an_interrupted_campaign_frees_what_it_held(executor, cause):
    driver = os.getpid()

    def endless(shared):
        yield Progress(1, 1.0)
        if cause == "signal":
            os.kill(driver, signal.SIGINT)
        while True:
            time.sleep(0.05)
            yield Progress(2, 1.0)

    class Stopping(Listed):
        def on_progress(self, name, progress):
            if cause == "error" and progress.percent == 2:
                raise KeyboardInterrupt
            return True

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(executor, Stopping([TrialRequest("endless", Scripted(endless))]))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    if executor.has_workers:
        import ray

        wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 30)


def test_a_trial_whose_process_is_lost_runs_again(ray_executor, tmp_path):
    def dying_once(shared):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        yield Result(1.0)

    assert run(ray_executor, Listed([TrialRequest("lost", Scripted(dying_once))])) == {"lost": Result(1.0)}


def test_a_training_that_was_stopped_in_this_process_resumes_to_the_same_weights(executor, tmp_path):
    plan = small_plan(tmp_path, "pixel", checkpoint_seconds=0)
    folder = Folder(str(tmp_path / "progress"))

    def stop(number, epoch):
        if number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        LocalExecutor().train(plan, folder, stop)
    epochs = []
    resumed = executor.train(plan, folder, lambda number, epoch: epochs.append(number))
    assert epochs == [2, 3]
    torch.testing.assert_close(dict(resumed.network), dict(trained(plan).network), atol=1e-5, rtol=1e-4)
    assert len(folder.names("checkpoint-")) == 1
