"""How many trials run at once, and what each takes."""

import pytest

from duoscope import DuoscopeError
from duoscope.cluster.placement import TrialDemand, place_brief_trials, place_trials


@pytest.mark.parametrize(
    ("nodes", "workers", "gpus", "expected"),
    [
        ([{"CPU": 2}], 1, 1, (2, 1)),
        ([{"CPU": 2}], 2, 1, (1, 1)),
        ([{"CPU": 50}] * 4, 1, 1, (24, 8)),
        ([{"CPU": 50}] * 4, 16, 1, (12, 1)),
        ([{"CPU": 16, "GPU": 2}], 1, 0.25, (8, 2)),
        ([{"CPU": 2, "GPU": 2}], 1, 0.25, (2, 1)),
        ([{"CPU": 16, "GPU": 4}, {"CPU": 64}], 2, 0.25, (2, 4)),
        ([{"CPU": 64, "memory": 3}], 1, 0, (3, 8)),
    ],
)
def test_only_trials_that_fit_whole_run_at_once(nodes, workers, gpus, expected):
    demand = TrialDemand(trials=24, memory=1, workers=workers, gpus=gpus)
    placement = place_trials([{"memory": 1000} | node for node in nodes], demand)
    assert (placement.concurrency, (placement.worker or placement.trial)["CPU"]) == expected


def test_a_trial_that_cannot_fit_says_so():
    with pytest.raises(DuoscopeError, match="3 workers"):
        place_trials([{"CPU": 2, "memory": 9}], TrialDemand(trials=24, memory=1, workers=3, gpus=1))


@pytest.mark.parametrize(("cpus", "memory", "expected"), [(2, 100, 2), (64, 100, 8), (64, 30, 3), (0, 0, 1)])
def test_brief_trials_take_one_cpu_each_as_far_as_memory_allows(cpus, memory, expected):
    placement = place_brief_trials([{"CPU": cpus, "memory": memory}], TrialDemand(trials=8, memory=10, brief=True))
    assert (placement.concurrency, placement.trial) == (expected, {"CPU": 1})
