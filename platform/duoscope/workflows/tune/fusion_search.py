"""Tuning the default fusion on a user's judged topics. A third of them is held out, to say whether it helped."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from duoscope.cluster.executors.campaign import Result
from duoscope.cluster.executors.local import ONE_AT_A_TIME, LocalExecutor
from duoscope.config.jobs.build import BuildJob
from duoscope.config.jobs.tune import TuneJob
from duoscope.config.search import BlendSettings
from duoscope.config.space import Space
from duoscope.data.topics import Judgments, Topic, trec_name
from duoscope.errors import DuoscopeError
from duoscope.evaluation.report.document import Section, Table, number
from duoscope.evaluation.retrieval import Runs, ask_topics, families
from duoscope.evaluation.significance import paired_p
from duoscope.evaluation.trec import TrecEvaluator
from duoscope.host.progress import step
from duoscope.models.pipeline import Pipeline
from duoscope.results.trial import CampaignSummary, Trial, shown
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.build.prepare import JudgedTopics
from duoscope.workflows.tune.campaign import UNLIMITED, SearchPlan, SettingsCampaign
from duoscope.workflows.tune.journal import Journal

_USUAL_TRIALS = 60
_FEWEST_FAMILIES = 6


class _TopicScorer:
    """Scores fusions on some judged topics, whose queries are encoded once."""

    def __init__(self, pipeline: Pipeline, runs: Runs, judged: JudgedTopics) -> None:
        topics, judgments = judged
        self.queries = list(ask_topics(pipeline, topics))
        self._runs = runs
        self._evaluator = TrecEvaluator(judgments)

    def average_precisions(self, blend: BlendSettings) -> np.ndarray:
        """(topics,)"""
        hits = {topic.id: self._runs.hits(topic.query.blend(blend), None) for topic in self.queries}
        return self._evaluator.by_topic(hits)["map"]


@dataclass
class _FusionTrial:
    """The objective: a fusion's mean average precision."""

    scorer: _TopicScorer
    blend: BlendSettings

    def run(self, shared: None) -> Iterator[Result]:
        yield Result(float(self.scorer.average_precisions(self.blend).mean()))


class FusionSearch:
    """The step that `tune` adds to a build, between making the index and evaluating it."""

    #: For the job's result, once it has run.
    summary: CampaignSummary

    def __init__(self, job: TuneJob, space: Space) -> None:
        self.job = job
        self.space = space
        #: For the report, once it has run.
        self.sections: list[Section] = []

    def split(self, judged: JudgedTopics | None) -> tuple[JudgedTopics, JudgedTopics]:
        """The topics to choose on, and those to report on. Topics with the same words stay together."""
        if judged is None:
            raise DuoscopeError("Tuning the fusion needs judged topics. Give --topics and --qrels.")
        topics, judgments = judged
        family_of_each = families([(topic.id, topic.text) for topic in topics])
        shuffled = sorted(set(family_of_each), key=lambda family: fingerprint(self.job.data.split_seed, family))
        if len(shuffled) < _FEWEST_FAMILIES:
            raise DuoscopeError(f"Tuning the fusion needs at least {_FEWEST_FAMILIES} judged topics with other words.")
        held_out_families = set(shuffled[::3])
        chosen_on: list[Topic] = []
        held_out: list[Topic] = []
        for topic, family in zip(topics, family_of_each, strict=True):
            part = held_out if family in held_out_families else chosen_on
            part.append(topic)
        return _with_judgments(chosen_on, judgments), _with_judgments(held_out, judgments)

    def run(self, pipeline: Pipeline, judged: JudgedTopics | None, run: Run, folder: Folder) -> JudgedTopics:
        """Give `pipeline` the best settings. Returns the held-out topics."""
        chosen_on, held_out = self.split(judged)
        runs = Runs(pipeline.index)
        scorer = _TopicScorer(pipeline, runs, chosen_on)
        campaign = SettingsCampaign(
            self._plan(pipeline.blend),
            lambda trial_run: _FusionTrial(scorer, self._blend_of(trial_run.trial)),
            Journal(folder, run, "map"),
        )
        with step("Tuning the fusion"):  # a trial takes less time than sending the index to a worker would
            LocalExecutor().run_trials(campaign, ONE_AT_A_TIME)
        self._summarise(campaign, _TopicScorer(pipeline, runs, held_out), len(chosen_on[0]))
        pipeline.blend = self._blend_of(campaign.winner())
        return held_out

    def _plan(self, blend: BlendSettings) -> SearchPlan:
        points = list(self.space.grid_points())
        most_trials = self.job.trials or (UNLIMITED if self.job.minutes else _USUAL_TRIALS)
        if self.space.is_grid:
            most_trials = min(most_trials, 1 + len(points))
        return SearchPlan(
            space=self.space,
            baseline={key: getattr(blend, key.removeprefix("fusion.")) for key in self.space.parameters},
            grid_points=points,
            seed=self.job.seed,
            most_trials=most_trials,
            minutes=self.job.minutes,
        )

    def _blend_of(self, trial: Trial) -> BlendSettings:
        job = self.job.trial(trial.values)
        assert isinstance(job, BuildJob)
        return job.fusion

    def _summarise(self, campaign: SettingsCampaign, held_out: _TopicScorer, topics_chosen_on: int) -> None:
        """Compare the winner with the baseline on the held-out topics."""
        baseline = campaign.trials[0]
        winner = campaign.winner()
        before = held_out.average_precisions(self._blend_of(baseline))
        after = held_out.average_precisions(self._blend_of(winner))
        p = paired_p(after - before, families([(topic.id, topic.query.evidence.text) for topic in held_out.queries]))
        verdict = (
            f"MAP {after.mean():.3f} against the baseline's {before.mean():.3f} "
            f"on {len(held_out.queries)} held-out topics (p = {p:.3f})."
        )
        rows = [
            [name, *map(shown, trial.values.values()), number(trial.score), number(precisions.mean())]
            for name, trial, precisions in (("Baseline", baseline, before), ("Best", winner, after))
        ]
        table = Table(["", *self.space.parameters, f"MAP on {topics_chosen_on} topics", "Held out"], rows)
        count = len(campaign.trials)
        self.sections = [Section("Fusion", f"The best of {count} trials has {verdict}", [table])]
        self.summary = CampaignSummary(best=winner.values, trials=count, score=winner.score, verdict=verdict)


def _with_judgments(topics: list[Topic], judgments: Judgments) -> JudgedTopics:
    names = [trec_name(topic.id) for topic in topics]
    return topics, {name: judgments[name] for name in names}
