"""Tuning the default fusion on a user's judged topics. A third of them is held out, to say whether it helped."""

from typing import Any

from duoscope.config.jobs.tune import TuneJob
from duoscope.config.search import BlendSettings
from duoscope.config.space import Space
from duoscope.data.topics import Judgments, Topic, trec_name
from duoscope.errors import DuoscopeError
from duoscope.evaluation.report.document import Section, Table, number
from duoscope.evaluation.retrieval import Runs, TopicQuery, ask_topics, families
from duoscope.evaluation.significance import paired_p
from duoscope.evaluation.trec import TrecEvaluator
from duoscope.host.progress import step
from duoscope.models.pipeline import Pipeline
from duoscope.results.trial import Trial, shown
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.tune.journal import Journal
from duoscope.workflows.tune.sampling import draw

JudgedTopics = tuple[list[Topic], Judgments]
_USUAL_TRIALS, _FEWEST_FAMILIES = 60, 6


class FusionSearch:
    def __init__(self, job: TuneJob, space: Space) -> None:
        self.job, self.space = job, space
        #: For the campaign's result and its report, once it has run.
        self.result: dict[str, Any] = {}
        self.sections: list[Section] = []

    def split(self, judged: JudgedTopics | None) -> tuple[JudgedTopics, JudgedTopics]:
        """The topics to choose on, and those to report on. Topics with the same words stay together."""
        if judged is None:
            raise DuoscopeError("Tuning the fusion needs judged topics. Give --topics and --qrels.")
        topics, judgments = judged
        family = families([(topic.id, topic.text) for topic in topics])
        names = sorted(set(family), key=lambda name: fingerprint(self.job.data.split_seed, name))
        if len(names) < _FEWEST_FAMILIES:
            raise DuoscopeError(f"Tuning the fusion needs at least {_FEWEST_FAMILIES} judged topics with other words.")
        held_out = set(names[::3])

        def part(out: bool) -> JudgedTopics:
            own = [topic for topic, name in zip(topics, family, strict=True) if (name in held_out) == out]
            return own, {trec_name(topic.id): judgments[trec_name(topic.id)] for topic in own}

        return part(False), part(True)

    def run(self, pipeline: Pipeline, judged: JudgedTopics | None, run: Run, folder: Folder) -> JudgedTopics:
        """Give `pipeline` the best settings. Returns the held-out topics."""
        chosen_on, held_out = self.split(judged)
        runs, journal = Runs(pipeline.index), Journal(folder, run, "map")

        def settings(trial: Trial) -> BlendSettings:
            job: Any = self.job.trial(trial.values)
            return job.fusion

        def precisions(asked: list[TopicQuery], evaluator: TrecEvaluator, blend: BlendSettings) -> Any:
            return evaluator.by_topic({one.id: runs.hits(one.query.blend(blend), None) for one in asked})["map"]

        asked, evaluator = list(ask_topics(pipeline, chosen_on[0])), TrecEvaluator(chosen_on[1])
        points = list(self.space.grid_points())
        budget = self.job.trials or (10**9 if self.job.minutes else _USUAL_TRIALS)
        budget = min(budget, 1 + len(points)) if self.space.is_grid else budget
        baseline = {key: getattr(pipeline.blend, key.removeprefix("fusion.")) for key in self.space.parameters}
        with step("Tuning the fusion"):
            while (count := len(journal.trials)) < budget:
                if count and self.job.minutes and journal.elapsed > 60 * self.job.minutes:
                    break
                point = points[(count - 1) % len(points)]
                trial = (
                    draw(self.space, journal.trials, self.job.seed, point)
                    if count
                    else Trial(number=0, values=baseline)
                )
                trial.score = float(precisions(asked, evaluator, settings(trial)).mean())
                trial.state, trial.ended = "complete", journal.elapsed
                journal.record(trial)

        pair = journal.trials[0], max(journal.trials, key=lambda trial: (trial.score, -trial.number))
        asked, evaluator = list(ask_topics(pipeline, held_out[0])), TrecEvaluator(held_out[1])
        before, after = (precisions(asked, evaluator, settings(trial)) for trial in pair)
        p = paired_p(after - before, families([(one.id, one.query.evidence.text) for one in asked]))
        verdict = f"MAP {after.mean():.3f} against the baseline's {before.mean():.3f} on {len(asked)} held-out topics"
        verdict += f" (p = {p:.3f})."
        rows = [
            [name, *map(shown, trial.values.values()), number(trial.score), number(scores.mean())]
            for name, trial, scores in zip(("Baseline", "Best"), pair, (before, after), strict=True)
        ]
        table = Table(["", *self.space.parameters, f"MAP on {len(chosen_on[0])} topics", "Held out"], rows)
        self.sections.append(Section("Fusion", f"The best of {len(journal.trials)} trials has {verdict}", [table]))
        self.result = {
            "best": pair[1].values,
            "trials": len(journal.trials),
            "score": pair[1].score,
            "verdict": verdict,
        }
        pipeline.blend = settings(pair[1])
        return held_out
