"""`tune`: search a space, recheck the finalists, and register the winner. Only the winner meets the test rows."""

from collections import Counter
from functools import partial
from typing import Any, cast

from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.choice import choose_executor
from duoscope.cluster.executors.workload import Workload
from duoscope.config.jobs.build import BuildJob
from duoscope.config.jobs.train import TrainJob
from duoscope.config.jobs.tune import TuneJob
from duoscope.config.space import Space
from duoscope.evaluation.report.campaign_sections import campaign_sections, verdict
from duoscope.evaluation.report.document import Section
from duoscope.host.progress import notice
from duoscope.results.jobs import TuneResult
from duoscope.results.trial import CampaignSummary
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.build.build import build
from duoscope.workflows.recording import attach_job
from duoscope.workflows.resuming import resumable_run
from duoscope.workflows.tune.campaign import UNLIMITED, SearchPlan, SettingsCampaign
from duoscope.workflows.tune.fusion_search import FusionSearch
from duoscope.workflows.tune.journal import Journal
from duoscope.workflows.tune.live_table import showing_trials
from duoscope.workflows.tune.objectives import JobObjective, NetworkObjective, PipelineObjective
from duoscope.workflows.tune.sampling import importances

_USUAL_TRIALS = 24


def tune(job: TuneJob) -> TuneResult:
    """Run the kind of search that the job's space calls for."""
    space = job.search_space()
    if space.is_svm_search:
        return _tune_svms(job)
    if space.is_fusion_search:
        return _tune_fusion(job, space)
    return _tune_whole_jobs(job, space)


def _tune_whole_jobs(job: TuneJob, space: Space) -> TuneResult:
    """Each trial is a training or a build."""
    baseline = job.trial(space.baseline)
    objective = PipelineObjective(job, baseline) if isinstance(baseline, BuildJob) else NetworkObjective(job, baseline)
    described = job.model_dump(mode="json")
    key = fingerprint(described, space.model_dump(), objective.key, objective.collection.fingerprint())

    with (
        choose_executor(Workload(tuning=True)) as executor,
        resumable_run(key, described, objective.collection) as (run, folder),
    ):
        journal = Journal(folder, run, objective.metric)
        campaign = _run_campaign(_plan(job, space, objective), objective, journal, executor)
        winner = campaign.winner()
        run.log({"best": winner.values})
        preface = _report_sections(campaign)
        published = objective.publish(winner, journal.weights(winner), run, preface, executor)
        job_file = _attach_winner(run, published.job)
        return cast(TuneResult, {**published.result, **_summary(campaign), "run_id": run.id, "job_file": job_file})


def _plan(job: TuneJob, space: Space, objective: JobObjective) -> SearchPlan:
    baseline = {key: _setting(objective.baseline, key) for key in space.parameters}
    points = list(space.grid_points())
    if space.is_grid:
        points = [point for point in points if job.trial(point) != job.trial(baseline)]
        most_trials = min(job.trials or UNLIMITED, 1 + len(points))
    else:
        most_trials = job.trials or (UNLIMITED if job.minutes else _USUAL_TRIALS)
    return SearchPlan(
        space=space,
        baseline=baseline,
        grid_points=points,
        seed=job.seed,
        most_trials=most_trials,
        minutes=job.minutes,
        deadline=job.deadline,
        prune=job.prune,
        finalists=job.finalists,
        fresh_seeds=range(job.seed + 1, job.seed + 1 + job.recheck),
    )


def _setting(job: BuildJob | TrainJob, dotted_key: str) -> Any:
    value = job.model_dump(mode="json")
    for key in dotted_key.split("."):
        value = value[key]
    return value


def _run_campaign(plan: SearchPlan, objective: JobObjective, journal: Journal, executor: Executor) -> SettingsCampaign:
    placement = executor.place_trials(objective.demand(plan.most_trials))
    objective.fill_cache(executor)
    campaign = SettingsCampaign(plan, partial(objective.work, placement=placement), journal)
    with showing_trials(campaign):
        executor.run_trials(campaign, placement)
    return campaign


def _report_sections(campaign: SettingsCampaign) -> list[Section]:
    trials = campaign.trials
    pruned = [trial for trial in trials if trial.state == "pruned"]
    if pruned:  # only the first score on the curve is one that every trial has
        first = min(min(trial.curve, default=0) for trial in pruned)
        scores = [trial.curve.get(first) for trial in trials]
    else:
        scores = [trial.score for trial in trials]
    scored = [(trial, score) for trial, score in zip(trials, scores, strict=True) if score is not None]
    shares = importances(campaign.plan.space, scored)
    metric = campaign.journal.metric
    return campaign_sections(trials, campaign.finalists(), campaign.winner(), metric, shares, early=bool(pruned))


def _summary(campaign: SettingsCampaign) -> CampaignSummary:
    winner = campaign.winner()
    counts = Counter(trial.state for trial in campaign.trials)
    return CampaignSummary(
        best=winner.values,
        trials=len(campaign.trials),
        states={"complete": counts["complete"], "pruned": counts["pruned"], "failed": counts["failed"]},
        score=winner.score,
        verdict=verdict(campaign.trials[0], winner),
    )


def _tune_svms(job: TuneJob) -> TuneResult:
    """This is the search that `build` runs, for each feature apart. It ends when it has found the best."""
    if job.trials or job.minutes:
        notice("The search of C and gamma has no budget: it ends by itself.")
    build_job = job.trial({"svm.space": job.space})
    assert isinstance(build_job, BuildJob)
    built = build(build_job)
    return cast(TuneResult, {**built, "job_file": _attach_winner(Run.find(built["run_id"]), build_job)})


def _tune_fusion(job: TuneJob, space: Space) -> TuneResult:
    """One build, whose fusion is tuned once its index is made."""
    baseline = job.trial(space.baseline)
    assert isinstance(baseline, BuildJob)
    search = FusionSearch(job, space)
    built = build(baseline, search=search)
    best = search.summary["best"]
    run = Run.find(built["run_id"])
    run.log({"best": best})
    return cast(TuneResult, {**built, **search.summary, "job_file": _attach_winner(run, job.trial(best))})


def _attach_winner(run: Run, job: BuildJob | TrainJob) -> str:
    """Returns where the job file is."""
    return attach_job(run, "winner.yaml", job.model_dump(mode="json"))
