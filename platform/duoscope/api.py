"""The Python API. Each function makes the same job as its command, and returns what `--json` prints.

Any job setting is a keyword argument: `build("figures.csv", name="figures", svm={"folds": 5})`.
"""

from pathlib import Path
from typing import Any

from duoscope.config.jobs.base import DataSettings
from duoscope.config.settings import assign

Result = dict[str, Any]


def build(data: str | Path, name: str, **settings: Any) -> Result:
    """Fit, evaluate and register a pipeline: features, SVMs, MLR weights and a search index."""
    return run(None, kind="build", name=name, **_with_data(data, settings))


def train(data: str | Path, name: str, **settings: Any) -> Result:
    """Train, calibrate, evaluate and register a network: `train("scans", "retina", model="dual-stream")`."""
    return run(None, kind="train", name=name, **_with_data(data, settings))


def tune(data: str | Path, name: str, space: str | Path, **settings: Any) -> Result:
    """Search a space of settings, and register the best: `tune("scans", "retina", "dual-stream-loss", trials=24)`."""
    return run(None, kind="tune", name=name, space=str(space), **_with_data(data, settings))


def run(job: str | Path | None, /, **settings: Any) -> Result:
    """Run a job file or preset, with `settings` in place of its own."""
    from duoscope.workflows.jobs import make_job, run_job

    return run_job(make_job(settings, job))


def inspect(data: str | Path, **settings: Any) -> Result:
    """What would be read from `data`, and every problem. `settings` are those of a job's `data`."""
    from duoscope.workflows.apply.inspect import inspect

    return inspect(DataSettings.parse(assign({"path": data}, settings)))


def index(model: str | Path, data: str | Path | None = None, name: str | None = None, **settings: Any) -> Result:
    """A new version with `model`'s classifiers: over `data`, or with `append=True` or `remove=ids`, over its own."""
    model = model.absolute() if isinstance(model, Path) else model
    return run(None, kind="index", model=str(model), name=name, **_with_data(data, settings) if data else settings)


def embed(model: str | Path, data: str | Path, out: str | Path, *, force: bool = False, **settings: Any) -> Any:
    """Write the vectors of `data`'s items to the Parquet file `out`. `settings` are those of a job's `data`."""
    from duoscope.workflows.apply.embed import embed

    return embed(model, DataSettings.parse(assign({"path": data}, settings)), Path(out), force=force)


def evaluate(model: str | Path, data: str | Path | None = None, **settings: Any) -> Result:
    """Metrics and a report on `data`'s test rows, or on the model's own, and on `topics` with their `qrels`."""
    from duoscope.config.jobs.evaluate import Evaluation

    evaluation = Evaluation.parse(_with_data(data, settings) if data else assign({}, settings))
    from duoscope.workflows.apply.evaluate import evaluate

    return evaluate(model, evaluation)


def load(model: str | Path, threshold: float | None = None) -> Any:
    """Open `NAME`, `NAME:3`, `NAME@alias` or an exported folder, to `classify` and `search` with it."""
    from duoscope.workflows.registry.resolve import load

    return load(model, threshold)


def _with_data(data: str | Path, settings: dict[str, Any]) -> dict[str, Any]:
    # `data` names the path here, so its other settings are given by their own names.
    own = {key: settings[key] for key in DataSettings.model_fields if key in settings}
    return assign({"data": {"path": data, **own}}, {key: settings[key] for key in settings.keys() - own.keys()})
