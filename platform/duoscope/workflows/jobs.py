"""From a job file, or from arguments, to a job; and from a job to its workflow."""

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from duoscope.config.settings import Settings, assign, find_preset, read_yaml, with_data_path
from duoscope.data.privacy.paths import restore_paths
from duoscope.errors import DuoscopeError, suggest
from duoscope.host.workspace import job_lock

if TYPE_CHECKING:
    from duoscope.config.jobs.build import BuildJob
    from duoscope.config.jobs.index import IndexJob
    from duoscope.config.jobs.serve import ServeJob
    from duoscope.config.jobs.train import CompareJob, TrainJob
    from duoscope.config.jobs.tune import TuneJob
    from duoscope.results.jobs import BuildResult, CompareResult, TrainResult, TuneResult
    from duoscope.results.registry import IndexResult

AnyJob: TypeAlias = "BuildJob | TrainJob | TuneJob | IndexJob | CompareJob | ServeJob"
JobResult: TypeAlias = "BuildResult | TrainResult | TuneResult | IndexResult | CompareResult"


class JobKind(NamedTuple):
    """Each is a `module:name`, so that a command imports only the job that it runs."""

    settings: str
    #: None for a server, which the command line starts itself.
    workflow: str | None


KINDS = {
    "build": JobKind("duoscope.config.jobs.build:BuildJob", "duoscope.workflows.build.build:build"),
    "train": JobKind("duoscope.config.jobs.train:TrainJob", "duoscope.workflows.train.train:train"),
    "tune": JobKind("duoscope.config.jobs.tune:TuneJob", "duoscope.workflows.tune.tune:tune"),
    "index": JobKind("duoscope.config.jobs.index:IndexJob", "duoscope.workflows.build.index:index"),
    "serve": JobKind("duoscope.config.jobs.serve:ServeJob", None),
    "compare": JobKind("duoscope.config.jobs.train:CompareJob", "duoscope.workflows.train.compare:compare"),
}


def make_job(changes: Mapping[str, Any], file: str | Path | None = None) -> AnyJob:
    """The job of a file or preset, if one is given, with `changes` applied. Their keys may be dotted."""
    path = find_preset(file, "jobs") if file else None
    written = assign({}, with_data_path(read_yaml(path))) if path else {}
    kind = str(changes.get("kind") or written.get("kind") or "build")
    if kind not in KINDS:
        raise DuoscopeError(f"{path or 'Settings'}: there is no kind of job '{kind}'. {suggest(kind, KINDS)}")
    settings = resolve_name(KINDS[kind].settings)
    if path:
        written = settings.anchor(written, path.parent)
    values = assign(written, with_data_path(changes))
    return settings.parse(restore_paths(values), path)


def settings_by_kind() -> dict[str, type[Settings]]:
    return {name: resolve_name(kind.settings) for name, kind in KINDS.items()}


def run_job(job: AnyJob) -> JobResult:
    from duoscope.workflows.cluster.preflight import checked_cluster

    workflow = KINDS[job.kind].workflow
    if workflow is None:
        raise DuoscopeError("A server has no result to return. Start it with `duoscope run` or `duoscope submit`.")
    with job_lock(), checked_cluster(job):
        return resolve_name(workflow)(job)
