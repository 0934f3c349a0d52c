"""`tune`: search a space, recheck the finalists, and register the winner. Only the winner meets the test rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from rich.live import Live
from rich.table import Table
from rich.text import Text

from duoscope.cluster.executors.campaign import run_campaign
from duoscope.cluster.runtime import runtime
from duoscope.config.jobs.build import BuildJob
from duoscope.config.jobs.tune import TuneJob
from duoscope.config.space import Space
from duoscope.evaluation.report.campaign_sections import campaign_sections, verdict
from duoscope.host.progress import console, notice
from duoscope.results.trial import Trial, shown
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.build.build import build
from duoscope.workflows.resuming import resumable_run
from duoscope.workflows.tune.campaign import Campaign
from duoscope.workflows.tune.fusion_search import FusionSearch
from duoscope.workflows.tune.journal import Journal
from duoscope.workflows.tune.objectives import Networks, Pipelines
from duoscope.workflows.tune.sampling import importances


def tune(job: TuneJob) -> dict[str, Any]:
    space = Space.read(job.space)
    baseline = job.trial(space.baseline)
    if space.is_svm_search:
        return _tune_svms(job)
    if space.is_fusion_search:
        return _tune_fusion(job, space)
    subject = Pipelines(job, baseline) if isinstance(baseline, BuildJob) else Networks(job, baseline)
    described = job.model_dump(mode="json")
    key = fingerprint(described, space.model_dump(), subject.key, subject.collection.fingerprint())

    with runtime(), resumable_run(key, described, subject.collection) as (run, folder):
        campaign = Campaign(job, space, subject, Journal(folder, run, job.metric))
        with _showing(campaign):
            run_campaign(
                campaign, campaign.placement, [trial.curve for trial in campaign.trials if trial.state != "running"]
            )

        trials, winner = campaign.trials, campaign.winner()
        # Only the first rung's score is one that every trial has, pruned or not.
        first = min((min(trial.curve, default=0) for trial in trials if trial.state == "pruned"), default=None)
        comparable = [(t, t.score if first is None else t.curve.get(first)) for t in trials]
        weights = importances(space, [(trial, score) for trial, score in comparable if score is not None])
        preface = campaign_sections(trials, campaign.finalists(), winner, job.metric, weights, early=first is not None)
        run.log({"best": winner.values})
        result, resolved = subject.finish(
            campaign.job_of(winner.values), campaign.journal.weights(winner), run, preface
        )
        return result | {
            "run_id": run.id,
            "best": winner.values,
            "trials": len(trials),
            "states": {state: sum(t.state == state for t in trials) for state in ("complete", "pruned", "failed")},
            "score": winner.score,
            "verdict": verdict(trials[0], winner),
            "job_file": _write_job(run, resolved.model_dump(mode="json")),
        }


def _tune_svms(job: TuneJob) -> dict[str, Any]:
    """This is the search that `build` runs, for each feature apart. It ends when it has found the best."""
    if job.trials or job.minutes:
        notice("The search of C and gamma has no budget: it ends by itself.")
    trial = job.trial({"svm.space": job.space})
    assert isinstance(trial, BuildJob)
    result = build(trial)
    return result | {"job_file": _write_job(Run.find(result["run_id"]), trial.model_dump(mode="json"))}


def _tune_fusion(job: TuneJob, space: Space) -> dict[str, Any]:
    baseline, search = job.trial(space.baseline), FusionSearch(job, space)
    assert isinstance(baseline, BuildJob)
    result = build(baseline, search=search) | search.result
    (run := Run.find(result["run_id"])).log({"best": result["best"]})
    return result | {"job_file": _write_job(run, job.trial(result["best"]).model_dump(mode="json"))}


def _write_job(run: Run, job: dict[str, Any]) -> str:
    return run.attach("winner.yaml", yaml.safe_dump(job, sort_keys=False, allow_unicode=True))


@contextmanager
def _showing(campaign: Campaign) -> Iterator[None]:
    """In a terminal, a live table of the running and the best trials; elsewhere, a line for each that ends."""

    def cells(trial: Trial) -> list[str]:
        progress, rung = max(trial.curve.items(), default=(0, None))
        score = rung if trial.score is None else trial.score
        state = f"{trial.state} {progress}%" if trial.state in ("running", "pruned") else trial.state
        fresh = " ".join(f"{score:.3f}" for score in trial.fresh_scores)
        return [
            str(trial.number),
            *map(shown, trial.values.values()),
            state,
            "" if score is None else f"{score:.3f}",
            fresh,
        ]

    header = ["trial", *campaign.space.parameters, "state", campaign.job.metric, "fresh seeds"]

    def table() -> Table:
        trials = sorted(
            campaign.trials, key=lambda trial: (trial.state != "running", -(trial.score or 0), -trial.number)
        )
        ended = sum(trial.state != "running" for trial in trials)
        drawn = Table(
            *header, box=None, caption=f"{ended} ended in {campaign.journal.elapsed:.0f} s", caption_justify="left"
        )
        for trial in trials[:15]:
            drawn.add_row(*map(Text, cells(trial)))
        return drawn

    if console.is_terminal:
        with Live(console=console, get_renderable=table, refresh_per_second=2, redirect_stdout=False):
            yield
    else:
        campaign.on_change = lambda trial: notice(
            ", ".join(f"{name} {cell}" for name, cell in zip(header, cells(trial), strict=True) if cell)
        )
        yield
