"""From a job file, or from arguments, to a job; and from a job to its workflow."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from duoscope.config.settings import Settings, assign, find_preset, read_yaml
from duoscope.data.privacy.paths import restore_paths
from duoscope.errors import DuoscopeError, suggest
from duoscope.host.workspace import job_lock

#: Each kind of job's settings, and its workflow. The command line starts a server itself.
KINDS = {
    "build": ("duoscope.config.jobs.build:BuildJob", "duoscope.workflows.build.build:build"),
    "train": ("duoscope.config.jobs.train:TrainJob", "duoscope.workflows.train.train:train"),
    "tune": ("duoscope.config.jobs.tune:TuneJob", "duoscope.workflows.tune.tune:tune"),
    "index": ("duoscope.config.jobs.index:IndexJob", "duoscope.workflows.build.index:index"),
    "serve": ("duoscope.config.jobs.serve:ServeJob", ""),
    "compare": ("duoscope.config.jobs.train:CompareJob", "duoscope.workflows.train.compare:compare"),
}


def make_job(changes: Mapping[str, Any], file: str | Path | None = None) -> Any:
    """The job of a file or preset, if one is given, with `changes` applied. Their keys may be dotted."""
    path = find_preset(file, "jobs") if file else None
    written = assign({}, _expanded(read_yaml(path))) if path else {}
    kind = str(changes.get("kind") or written.get("kind") or "build")
    if kind not in KINDS:
        raise DuoscopeError(f"{path or 'Settings'}: there is no kind of job '{kind}'. {suggest(kind, KINDS)}")
    settings: type[Settings] = resolve_name(KINDS[kind][0])
    if path:
        written = settings.anchor(written, path.parent)
    return settings.parse(restore_paths(assign(written, _expanded(changes))), path)


def _expanded(values: Mapping[str, Any]) -> dict[str, Any]:
    """`data: PATH` is short for `data: {path: PATH}`."""
    return {
        "data.path" if key == "data" and isinstance(value, str | Path) else key: value for key, value in values.items()
    }


@job_lock()
def run_job(job: Any) -> dict[str, Any]:
    from duoscope.cluster.runtime import is_embedded, is_running, runtime

    if job.kind == "serve":
        raise DuoscopeError("A server has no result to return. Start it with `duoscope run` or `duoscope submit`.")
    if is_embedded() or is_running():
        return resolve_name(KINDS[job.kind][1])(job)
    from duoscope.workflows.cluster.checks import refuse
    from duoscope.workflows.cluster.preflight import check_job

    with runtime():
        refuse(check_job(job, submitted=False))
        return resolve_name(KINDS[job.kind][1])(job)
