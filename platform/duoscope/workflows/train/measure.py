"""A trained network's metrics and report, on the test rows, which nothing has read until now."""

from typing import NamedTuple

from duoscope.config.jobs.train import TrainJob
from duoscope.data.collection import Collection
from duoscope.data.privacy.paths import public_name
from duoscope.evaluation.report.common_sections import data_section, job_section
from duoscope.evaluation.report.document import Report
from duoscope.evaluation.report.network_sections import curves_section, reconstruction_section
from duoscope.models.network import Network
from duoscope.networks.training.checkpoint import Epoch, best_validation
from duoscope.results.metrics import HeldOutMetrics
from duoscope.workflows.apply.held_out import assess_network, unseen_rows
from duoscope.workflows.train.prepare import PreparedTraining, TrainingData

_SHIPPED_ATTRIBUTES = (
    "Of the shipped attributes, six and `healthy` are the paper's. The other twenty were written by a "
    "language model, and no clinician has reviewed them."
)


class TrainingMetrics(HeldOutMetrics):
    #: The loss and scores on the val rows, at the epoch whose weights were kept.
    validation: dict[str, float]


class _ScoredRows(NamedTuple):
    rows: Collection
    #: What the report calls them, and what it must say of them.
    described: str
    notes: list[str]


def measure(
    model: Network, data: TrainingData, prepared: PreparedTraining, history: list[Epoch], run_id: str
) -> tuple[TrainingMetrics, Report]:
    """Score `model`, and write the report of its training."""
    job = prepared.job
    plan = prepared.plan
    scored = _rows_to_score(model, data.collection, job)
    encoder = f" with {job.network.encoder}" if job.network.encoder else ""
    subtitle = f"The {job.model} model{encoder}, trained on {job.data.path.name}. Run {run_id}."
    report = Report(job.name, subtitle, notes=[*data.notes, *scored.notes])

    held_out = assess_network(model, report, scored.rows, scored.described)
    report.sections.append(curves_section(history))
    if plan.has_autoencoder:
        report.sections.append(reconstruction_section(model, scored.rows, plan.attributes))
    if plan.attributes and not job.attributes:
        report.notes.append(_SHIPPED_ATTRIBUTES)
    report.sections += [data_section(data.collection), job_section(model.job)]
    return {**held_out, "validation": best_validation(history)}, report


def _rows_to_score(model: Network, collection: Collection, job: TrainJob) -> _ScoredRows:
    """The test rows that neither the model nor its parent was fitted on, or failing those, the val rows."""
    unseen = unseen_rows(model, collection, kept=job.data.leaks == "keep")
    notes = []
    if job.start_from and unseen.left_out and unseen.described == "test rows":
        parent = public_name(job.start_from)
        notes.append(f"{unseen.left_out:,} test rows were left out: {parent} was fitted on their group.")
    if unseen.mask.any():
        return _ScoredRows(collection.where(unseen.mask), unseen.described, notes)
    notes.append("There are no test rows. These figures are on the val rows, which guided training.")
    return _ScoredRows(collection.where(collection.in_split("val")), "val rows", notes)
