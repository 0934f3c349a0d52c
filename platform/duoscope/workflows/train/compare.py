"""`compare`: variants of one training, over several seeds (the OCT paper's Tables 2-4)."""

import json
from typing import Any

import numpy as np

from duoscope.config.jobs.train import CompareJob
from duoscope.evaluation.report.common_sections import data_section, job_section
from duoscope.evaluation.report.document import Cell, Report, Section, Table
from duoscope.host.progress import notice
from duoscope.storage.model_format import fingerprint
from duoscope.workflows.recording import record_results
from duoscope.workflows.resuming import resumable_run
from duoscope.workflows.train.prepare import TrainingData
from duoscope.workflows.train.train import fit, measure, room_for, training_run

METRICS = {"macro_precision": "Precision", "macro_recall": "Recall", "macro_f1": "F1", "accuracy": "Accuracy"}


def compare(job: CompareJob) -> dict[str, Any]:
    jobs = {(variant, seed): job.job(variant, seed) for variant in job.variants for seed in job.seeds}
    study = TrainingData(next(iter(jobs.values())))
    trainings = {key: study.prepare(one) for key, one in jobs.items()}
    described = job.model_dump(mode="json")
    key = fingerprint(described, study.collection.fingerprint(), [one.plan.fingerprint() for one in trainings.values()])
    scores: dict[str, list[dict[str, float]]] = {variant: [] for variant in job.variants}

    with room_for(trainings.values()), resumable_run(key, described, study.collection) as (parent, folder):
        for number, ((variant, seed), prepared) in enumerate(trainings.items()):
            if (done := folder.read(f"{number}.json")) is None:
                notice(f"{variant}, seed {seed} ({number + 1} of {len(trainings)})")
                with training_run(study, prepared, parent) as (run, scratch):
                    run.tag("mlflow.runName", f"{variant}, seed {seed}")
                    _, metrics, report = measure(study, prepared, fit(prepared, run, scratch), run)
                    record_results(run, metrics, report)
                    done = json.dumps({name: metrics["classification"][name] for name in METRICS}).encode()
                    folder.write(f"{number}.json", done)
            scores[variant].append(json.loads(done))

        table = {
            variant: {name: _spread([row[name] for row in rows]) for name in METRICS}
            for variant, rows in scores.items()
        }
        report = Report(
            job.name, f"{len(trainings)} trainings on {job.data.path.name}. Run {parent.id}.", notes=study.notes
        )
        report.sections += [_section(table, job.seeds), data_section(study.collection), job_section(described)]
        return {"run_id": parent.id, "report": record_results(parent, table, report), "variants": table}


def _spread(values: list[float]) -> dict[str, Any]:
    return {
        "mean": float(np.mean(values)),
        "sd": float(np.std(values, ddof=1)) if len(values) > 1 else None,
        "values": values,
    }


def _section(table: dict[str, dict[str, Any]], seeds: list[int]) -> Section:
    (first, baseline), header = next(iter(table.items())), ["Variant", *METRICS.values()]

    def cell(spread: dict[str, Any], form: str) -> Cell:
        return Cell(format(spread["mean"], form), "" if spread["sd"] is None else f"± {spread['sd']:.3f}")

    scores = [[variant, *(cell(row[name], ".3f") for name in METRICS)] for variant, row in table.items()]
    changes = [
        [
            variant,
            *(
                cell(_spread(np.subtract(row[name]["values"], baseline[name]["values"]).tolist()), "+.3f")
                for name in METRICS
            ),
        ]
        for variant, row in list(table.items())[1:]
    ]
    return Section(
        "Held-out scores",
        f"Macro averages over the classes. Mean ± standard deviation over {len(seeds)} seeds, on one split.",
        [Table(header, scores), Table(header, changes, f"Change from {first}")][: 1 + bool(changes)],
    )
