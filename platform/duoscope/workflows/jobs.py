"""From a job file, or from arguments, to a job; and from a job to its workflow."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from duoscope.errors import DuoscopeError, suggest
from duoscope.schema.settings import Settings, assign, find_preset, read_yaml
from duoscope.workspace import in_use

#: Each kind of job's settings, and its workflow. The command line starts a server itself.
KINDS = {
    "build": ("duoscope.schema.build:BuildJob", "duoscope.workflows.build:build"),
    "train": ("duoscope.schema.train:TrainJob", "duoscope.workflows.train:train"),
    "tune": ("duoscope.schema.tune:TuneJob", "duoscope.workflows.tune:tune"),
    "index": ("duoscope.schema.index:IndexJob", "duoscope.workflows.index:index"),
    "serve": ("duoscope.schema.serve:ServeJob", ""),
    "compare": ("duoscope.schema.train:CompareJob", "duoscope.workflows.compare:compare"),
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
    return settings.parse(assign(written, _expanded(changes)), path)


def _expanded(values: Mapping[str, Any]) -> dict[str, Any]:
    """`data: PATH` is short for `data: {path: PATH}`."""
    return {
        "data.path" if key == "data" and isinstance(value, str | Path) else key: value for key, value in values.items()
    }


@in_use()
def run_job(job: Any) -> dict[str, Any]:
    from duoscope.cluster.runtime import is_embedded, is_running, runtime

    if job.kind == "serve":
        raise DuoscopeError("A server has no result to return. Start it with `duoscope run` or `duoscope submit`.")
    if is_embedded() or is_running():
        return resolve_name(KINDS[job.kind][1])(job)
    from duoscope.workflows.findings import refuse
    from duoscope.workflows.preflight import check_job

    with runtime():
        refuse(check_job(job, submitted=False))
        return resolve_name(KINDS[job.kind][1])(job)
