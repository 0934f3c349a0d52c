"""The campaigns' own logic, on objectives that cost nothing."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from duoscope.classify.labels import Labels
from duoscope.classify.svm.machine import SvmProblem
from duoscope.classify.svm.selection import SvmSearch
from duoscope.cluster.executors.campaign import Progress, Result
from duoscope.cluster.executors.local import ONE_AT_A_TIME, LocalExecutor
from duoscope.cluster.executors.on_ray import RayExecutor
from duoscope.config.space import Space
from duoscope.storage.job_storage import Folder
from duoscope.tracking.runs import Run, experiment_for
from duoscope.workflows.build.svm_search import SvmCampaign, SvmJournal
from duoscope.workflows.tune.campaign import UNLIMITED, SearchPlan, SettingsCampaign
from duoscope.workflows.tune.journal import Journal
from duoscope.workflows.tune.pruning import RUNGS, Asha


@pytest.fixture
def run():
    return Run.start(experiment_for("campaigns"), "tune", {})


@pytest.mark.services
def test_pruning_agrees_with_ray_tunes_scheduler():
    from ray.tune.schedulers import ASHAScheduler

    theirs = ASHAScheduler("percent", "score", "max", max_t=101, grace_period=RUNGS[0], reduction_factor=4)
    ours = Asha()
    random = np.random.default_rng(0)
    verdicts = []
    for number in range(200):
        trial = SimpleNamespace(trial_id=str(number))
        theirs.on_trial_add(None, trial)
        for percent in range(0, 100, random.choice([5, 12, 33, 50]))[1:]:
            score = round(random.random(), 1)
            expected = theirs.on_trial_result(None, trial, {"percent": percent, "score": score}) == theirs.CONTINUE
            verdicts.append(ours.survives(number, percent, score))
            assert verdicts[-1] == expected
            if not expected:
                break
    assert 50 < verdicts.count(False) < 200


@dataclass
class Scored:
    score: float

    def run(self, shared):
        yield Progress(25, self.score)
        yield Result(self.score)


def test_a_stopped_campaign_goes_on_to_prune_recheck_and_choose(run, tmp_path):
    space = Space.parse({"parameters": {"x": {"grid": [0.9, 0.1, -1, 0.8]}}})
    plan = SearchPlan(
        space=space,
        baseline={"x": 0.5},
        grid_points=list(space.grid_points()),
        seed=0,
        most_trials=5,
        minutes=None,
        prune=True,
        finalists=2,
        fresh_seeds=[1],
    )
    started = []

    def objective(trial_run):
        x = trial_run.trial.values["x"]
        started.append((x, trial_run.fresh_seed))
        if len(started) == 3:
            raise KeyboardInterrupt
        if x < 0:
            raise ValueError("x is negative")
        lucky_at_first = x == 0.9 and trial_run.fresh_seed
        return Scored(0.2 if lucky_at_first else x)

    def campaign():
        return SettingsCampaign(plan, objective, Journal(Folder(str(tmp_path)), run, "score"))

    with pytest.raises(KeyboardInterrupt):
        LocalExecutor().run_trials(campaign(), ONE_AT_A_TIME)
    resumed = campaign()
    LocalExecutor().run_trials(resumed, ONE_AT_A_TIME)
    assert [x for x, seed in started if seed is None] == [0.5, 0.9, 0.1, 0.1, -1, 0.8]
    assert [x for x, seed in started if seed == 1] == [0.9, 0.8, 0.5]
    assert [trial.state for trial in resumed.trials] == ["complete", "complete", "pruned", "failed", "complete"]
    assert resumed.winner().values == {"x": 0.8}
    assert len(run.children()) == 5


def timed_plan(values):
    space = Space.parse({"parameters": {"seconds": {"grid": values}}})
    return SearchPlan(
        space=space,
        baseline={"seconds": 20},
        grid_points=list(space.grid_points()),
        seed=0,
        most_trials=UNLIMITED,
        minutes=3,
        deadline=True,
    )


def test_a_trial_that_cannot_end_by_the_deadline_makes_way_for_those_that_can(run, tmp_path, monkeypatch):
    monkeypatch.setattr(Journal, "elapsed", 0.0)

    @dataclass
    class FourEpochs:
        seconds: float

        def run(self, shared):
            for percent in (25, 50, 75, 100):
                Journal.elapsed += self.seconds
                yield Progress(percent, 1.0)
            yield Result(1.0)

    journal = Journal(Folder(str(tmp_path)), run, "score")
    campaign = SettingsCampaign(timed_plan([30, 5]), lambda one: FourEpochs(one.trial.values["seconds"]), journal)
    LocalExecutor().run_trials(campaign, ONE_AT_A_TIME)
    ends = [(trial.state, trial.ended) for trial in campaign.trials]
    assert ends == [("complete", 80), ("pruned", 140), ("complete", 160), ("pruned", 190)]


def test_a_timed_campaign_gives_up_when_every_trial_fails(run, tmp_path):
    def refuse(trial_run):
        raise ValueError("No.")

    campaign = SettingsCampaign(timed_plan([1]), refuse, Journal(Folder(str(tmp_path)), run, "score"))
    LocalExecutor().run_trials(campaign, ONE_AT_A_TIME)
    assert [trial.state for trial in campaign.trials] == ["failed"] * 8


def svm_campaign(journal=None):
    random = np.random.default_rng(0)
    targets = np.repeat([0, 1], 20)
    labels = Labels(targets, np.arange(40) % 4, np.ones(40, bool))
    problems = {
        name: SvmProblem([(random.normal(size=(40, 3)) + targets[:, None]).astype(np.float32)], labels) for name in "ab"
    }
    searches = {name: SvmSearch(name, [0.5, 2], [1, 4], labels.folds, refine=True) for name in problems}
    return SvmCampaign(problems, searches, journal)


@pytest.mark.parametrize("on_ray", [False, pytest.param(True, marks=pytest.mark.services)])
def test_a_stopped_svm_search_repeats_no_trial_and_equals_an_unbroken_one(run, tmp_path, on_ray):
    ran = []

    class StoppingOnce(SvmJournal):
        def record(self, trial, accuracies):
            super().record(trial, accuracies)
            ran.append(trial)
            if len(ran) == 5:
                raise KeyboardInterrupt

    with RayExecutor() as ray_executor:
        executor = ray_executor if on_ray else LocalExecutor()
        stopped = svm_campaign(StoppingOnce(Folder(str(tmp_path)), run))
        with pytest.raises(KeyboardInterrupt):
            executor.run_trials(stopped, executor.place_trials(stopped.demand))
        resumed = svm_campaign(StoppingOnce(Folder(str(tmp_path)), run))
        executor.run_trials(resumed, executor.place_trials(resumed.demand))
    unbroken = svm_campaign()
    LocalExecutor().run_trials(unbroken, ONE_AT_A_TIME)

    assert len(ran) == len(set(ran)) == resumed.trial_count == unbroken.trial_count == len(run.children())
    assert not any(running for _, running in run.children().values())
    for name, search in unbroken.searches.items():
        assert resumed.searches[name].surface == search.surface
    assert unbroken.shared == {}, "no SVM's distances outlive its search"
