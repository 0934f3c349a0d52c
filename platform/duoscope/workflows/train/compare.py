"""`compare`: variants of one training, over several seeds (the OCT paper's Tables 2-4)."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from duoscope.cluster.executors.base import Executor
from duoscope.cluster.executors.choice import choose_executor
from duoscope.cluster.executors.workload import Workload
from duoscope.config.jobs.train import CompareJob, TrainJob
from duoscope.evaluation.report.common_sections import data_section, job_section
from duoscope.evaluation.report.document import Cell, Report, Section, Table
from duoscope.host.progress import notice
from duoscope.results.jobs import CompareResult, Spread
from duoscope.storage.job_storage import Folder
from duoscope.storage.model_format import fingerprint
from duoscope.tracking.runs import Run
from duoscope.workflows.recording import record_results
from duoscope.workflows.registry.resolve import load_network
from duoscope.workflows.resuming import resumable_run
from duoscope.workflows.train.prepare import PreparedTraining, TrainingData
from duoscope.workflows.train.train import finish, fit, training_run

#: The metrics that are compared, and their headings. One that some variant's task or test rows lack is left out.
METRICS = {
    "macro_precision": "Precision",
    "macro_recall": "Recall",
    "macro_f1": "F1",
    "accuracy": "Accuracy",
    "macro_auroc": "AUROC",
    "macro_average_precision": "Average precision",
    "quadratic_kappa": "Quadratic kappa",
    "mean_absolute_error": "Mean absolute error",
}


#: By variant, then by metric.
Scores = dict[str, dict[str, Spread]]


@dataclass
class _Training:
    variant: str
    data: TrainingData
    prepared: PreparedTraining

    @property
    def title(self) -> str:
        return f"{self.variant}, seed {self.prepared.job.seed}"


def compare(job: CompareJob) -> CompareResult:
    """Train every variant with every seed, each in a run of its own below the comparison's. Nothing is registered."""
    variant_data = _read_variants({variant: job.job(variant, job.seeds[0]) for variant in job.variants})
    trainings = [
        _Training(variant, data, data.prepare(job.job(variant, seed)))
        for variant, data in variant_data.items()
        for seed in job.seeds
    ]
    settings = job.model_dump(mode="json")
    collections = [data.collection.fingerprint() for data in variant_data.values()]
    plans = [training.prepared.plan for training in trainings]
    key = fingerprint(settings, collections, [plan.fingerprint() for plan in plans])

    with (
        choose_executor(Workload(trainings=plans)) as executor,
        resumable_run(key, settings, trainings[0].data.collection) as (run, folder),
    ):
        scores = _run_all(trainings, run, folder, executor)
        report = _report(job, variant_data, scores, run)
        return {"run_id": run.id, "report": record_results(run, scores, report), "variants": scores}


def _read_variants(jobs: Mapping[str, TrainJob]) -> dict[str, TrainingData]:
    """Read each variant's data and parent. Those that agree in both are read once."""
    parents = {job.start_from: load_network(job.start_from) for job in jobs.values() if job.start_from}
    read: dict[tuple[object, ...], TrainingData] = {}
    variant_data = {}
    for variant, job in jobs.items():
        key = (job.data.model_dump_json(), job.start_from, job.keep_parent)
        if key not in read:
            read[key] = TrainingData(job, rivals=list(parents.values()))
        variant_data[variant] = read[key]
    return variant_data


def _run_all(trainings: Sequence[_Training], parent: Run, progress: Folder, executor: Executor) -> Scores:
    """Run the trainings whose scores are not yet in the folder `progress`, and summarise them all."""
    results = defaultdict(list)
    for number, training in enumerate(trainings):
        saved = progress.read(f"{number}.json")
        if saved is None:
            notice(f"{training.title} ({number + 1} of {len(trainings)})")
            saved = json.dumps(_run_one(training, parent, executor)).encode()
            progress.write(f"{number}.json", saved)
        results[training.variant].append(json.loads(saved))

    every_result = [result for by_seed in results.values() for result in by_seed]
    shared = [name for name in METRICS if all(result[name] is not None for result in every_result)]
    scores: Scores = {}
    for variant, by_seed in results.items():
        scores[variant] = {name: _spread([result[name] for result in by_seed]) for name in shared}
    return scores


def _run_one(training: _Training, parent: Run, executor: Executor) -> dict[str, object]:
    with training_run(training.data, training.prepared, parent) as (run, folder):
        run.tag("mlflow.runName", training.title)
        trained = fit(training.prepared, run, folder, executor)
        _, metrics, report = finish(training.data, training.prepared, trained, run)
        record_results(run, metrics, report)
    classification: Mapping[str, object] = metrics["classification"] or {}
    return {name: classification.get(name) for name in METRICS}


def _spread(values: list[float]) -> Spread:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "sd": deviation, "values": values}


def _report(job: CompareJob, variant_data: Mapping[str, TrainingData], scores: Scores, run: Run) -> Report:
    # The variants that have each distinct set of rows and splits.
    sharing = defaultdict(list)
    for variant, data in variant_data.items():
        sharing[data.collection.fingerprint()].append(variant)

    notes = [note for data in variant_data.values() for note in data.notes]
    if len(sharing) > 1:
        notes.append("The variants differ in their data or split, and each was scored on its own test rows.")
    sections = [_scores_section(scores, len(job.seeds))]
    for variants in sharing.values():
        section = data_section(variant_data[variants[0]].collection)
        if len(sharing) > 1:
            section = replace(section, title=f"{section.title}: {', '.join(variants)}")
        sections.append(section)
    sections.append(job_section(job.model_dump(mode="json")))

    sources = dict.fromkeys(job.job(variant, 0).data.path.name for variant in job.variants)
    subtitle = f"{len(job.variants) * len(job.seeds)} trainings on {', '.join(sources)}. Run {run.id}."
    return Report(job.name, subtitle, notes=list(dict.fromkeys(notes)), sections=sections)


def _scores_section(scores: Scores, seeds: int) -> Section:
    baseline, *others = scores
    names = list(scores[baseline])
    header = ["Variant", *(METRICS[name] for name in names)]
    rows = [[variant, *(_cell(own[name], ".3f") for name in names)] for variant, own in scores.items()]
    tables = [Table(header, rows)]

    changes = []
    for variant in others:
        cells = [_cell(_change(scores[variant][name], scores[baseline][name]), "+.3f") for name in names]
        changes.append([variant, *cells])
    if changes:
        tables.append(Table(header, changes, f"Change from {baseline}"))
    text = f"Macro averages over the classes. Mean ± standard deviation over {seeds} seeds, which share one split."
    return Section("Held-out scores", text, tables)


def _change(spread: Spread, baseline: Spread) -> Spread:
    """The differences, seed by seed."""
    return _spread(np.subtract(spread["values"], baseline["values"]).tolist())


def _cell(spread: Spread, number_format: str) -> Cell:
    detail = "" if spread["sd"] is None else f"± {spread['sd']:.3f}"
    return Cell(format(spread["mean"], number_format), detail)
