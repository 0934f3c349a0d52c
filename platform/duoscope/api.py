"""The Python API. Each function makes the same job as its command, and returns what `--json` prints.

Any job setting is a keyword argument: `build("figures.csv", name="figures", svm={"folds": 5})`.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from duoscope.config.jobs.base import DataSettings
from duoscope.config.settings import assign
from duoscope.host.isolation import keeping_host_settings
from duoscope.host.workspace import disk_errors
from duoscope.results.inspection import Inspection
from duoscope.results.jobs import BuildResult, TrainResult, TuneResult
from duoscope.results.metrics import EmbedResult, EvaluateResult
from duoscope.results.registry import IndexResult

if TYPE_CHECKING:
    from duoscope.models.base import Model
    from duoscope.workflows.jobs import JobResult


class Table(Protocol):
    """A pandas or Polars DataFrame, or an Arrow table, with a manifest's columns."""

    @property
    def columns(self) -> Any: ...


#: A collection: a folder, a zip or a manifest, on disk or in S3, or a table.
Data = str | Path | Table


def build(data: Data, name: str, **settings: Any) -> BuildResult:
    """Fit, evaluate and register a pipeline: features, SVMs, MLR weights and a search index."""
    return cast(BuildResult, run(None, kind="build", name=name, **_with_data(data, settings)))


def train(data: Data, name: str, **settings: Any) -> TrainResult:
    """Train, calibrate, evaluate and register a network: `train("scans", "retina", model="dual-stream")`."""
    return cast(TrainResult, run(None, kind="train", name=name, **_with_data(data, settings)))


def tune(data: Data, name: str, space: str | Path = "auto", **settings: Any) -> TuneResult:
    """Search a space of settings, and register the best: `tune("scans", "retina", "dual-stream-loss", trials=24)`."""
    return cast(TuneResult, run(None, kind="tune", name=name, space=str(space), **_with_data(data, settings)))


def index(model: str | Path, data: Data | None = None, name: str | None = None, **settings: Any) -> IndexResult:
    """A new version with `model`'s classifiers: over `data`, or with `append=True` or `remove=ids`, over its own."""
    reference = str(model.absolute()) if isinstance(model, Path) else model
    return cast(IndexResult, run(None, kind="index", model=reference, name=name, **_with_data(data, settings)))


@keeping_host_settings()
def run(job: str | Path | None, /, **settings: Any) -> "JobResult":
    """Run a job file or preset, with `settings` in place of its own."""
    from duoscope.workflows.jobs import make_job, run_job

    return run_job(make_job(settings, job))


@keeping_host_settings()
def inspect(data: Data, *, out: str | Path | None = None, force: bool = False, **settings: Any) -> Inspection:
    """How `data` would be read, and every problem. `settings` are those of a job's `data`.

    Args:
        out: Write that reading as a job file. With `force`, it may replace a file that `inspect` did not write.
    """
    from duoscope.workflows.apply.inspect import inspect

    with disk_errors():
        return inspect(_data_settings(data, settings), Path(out) if out else None, force=force)


@keeping_host_settings()
def embed(model: str | Path, data: Data, out: str | Path, *, force: bool = False, **settings: Any) -> EmbedResult:
    """Write the vectors of `data`'s items to the Parquet file `out`. `settings` are those of a job's `data`.

    Args:
        force: Replace a file at `out` that `embed` did not write.
    """
    from duoscope.workflows.apply.embed import embed

    return embed(model, _data_settings(data, settings), Path(out), force=force)


@keeping_host_settings()
def evaluate(model: str | Path, data: Data | None = None, **settings: Any) -> EvaluateResult:
    """Metrics and a report on `data`'s test rows, or on the model's own, and on `topics` with their `qrels`."""
    from duoscope.config.jobs.evaluate import Evaluation

    evaluation = Evaluation.parse(_with_data(data, settings))
    from duoscope.workflows.apply.evaluate import evaluate  # only now, so that a mistake is told at once

    return evaluate(model, evaluation)


@keeping_host_settings()
def load(model: str | Path, threshold: float | None = None) -> "Model":
    """Open `NAME`, `NAME:3`, `NAME@alias` or an exported folder, to `classify` and `search` with it.

    Args:
        threshold: Above 1, fewer images are unfamiliar than by default; below 1, more.
    """
    from duoscope.workflows.registry.resolve import load

    return load(model, threshold)


def _source_of(data: Data) -> dict[str, Any]:
    """The settings that say where the data is. A table is saved in the workspace, where any process can read it."""
    if isinstance(data, str | Path):
        return {"path": data}
    from duoscope.data.tables.in_memory import is_table, table_settings

    with disk_errors():
        return table_settings(data) if is_table(data) else {"path": data}


def _data_settings(data: Data, settings: dict[str, Any]) -> DataSettings:
    return DataSettings.parse(assign(_source_of(data), settings))


def _with_data(data: Data | None, settings: dict[str, Any]) -> dict[str, Any]:
    """A job's settings as a tree. The argument `data` is the path, so the data's settings go by their own names."""
    if data is None:
        return assign({}, settings)
    of_the_data = {key: value for key, value in settings.items() if key in DataSettings.model_fields}
    of_the_job = {key: value for key, value in settings.items() if key not in of_the_data}
    return assign({"data": {**_source_of(data), **of_the_data}}, of_the_job)
