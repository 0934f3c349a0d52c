"""Whether a job can run on the connected cluster. It is told at once, rather than left to wait or to fail late."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from duoscope.cluster.nodes import cluster_size, on_every_node, possible_nodes, this_node, total
from duoscope.cluster.placement import place_workers
from duoscope.config.locations import S3Uri
from duoscope.config.settings import Settings
from duoscope.errors import DuoscopeError
from duoscope.storage.job_storage import Folder
from duoscope.workflows.cluster import checks
from duoscope.workflows.cluster.checks import CheckResult, attempt
from duoscope.workflows.registry.resolve import is_folder

_SECONDS = 120


def check_job(job: Any, *, submitted: bool) -> list[CheckResult]:
    """A `submitted` job's driver is on the head, whose SQLite store nobody else could read."""
    job = job.trial({}) if job.kind == "tune" else job
    serving, several = job.kind == "serve", len(possible_nodes()) > 1
    everywhere = [str(job.data.path)] if getattr(job, "data", None) else []
    everywhere += [str(Path(job.model).absolute())] if serving and is_folder(job.model) else []
    found = [attempt("size", lambda: _fits(job), "Ask for less, or add nodes.")]
    found += map(checks.data_is_there, sorted(_drivers_files(job) - set(everywhere)))
    needs_mlflow = several and (not is_folder(job.model) if serving else submitted)
    return found + check_nodes(everywhere, storage=not serving, mlflow=needs_mlflow)


def _drivers_files(settings: Any) -> set[str]:
    if isinstance(settings, Path | S3Uri):
        return {str(settings)}
    values = [value for _, value in settings] if isinstance(settings, Settings) else []
    return set().union(*map(_drivers_files, values))


def _fits(job: Any) -> str:
    cluster_size()
    nodes = possible_nodes()
    if job.kind == "serve" and (job.replicas or 1) * (job.cpus or 1) > total(nodes, "CPU"):
        raise DuoscopeError(f"{job.replicas} replicas need more than the cluster's {total(nodes, 'CPU')} CPUs")
    if job.kind == "serve" and (job.replicas or 1) * (job.gpus or 0) > total(nodes, "GPU"):
        raise DuoscopeError(f"the replicas need more than the cluster's {total(nodes, 'GPU')} GPUs")
    if (loop := getattr(job, "train", None)) and loop.workers:
        place_workers(loop.workers, loop.batch or 2 * loop.workers)
    return f"up to {len(nodes)} nodes, {total(nodes, 'CPU')} CPUs and {total(nodes, 'GPU')} GPUs"


def check_nodes(locations: Sequence[str], *, storage: bool, mlflow: bool) -> list[CheckResult]:
    """Each finding once, with the nodes that it holds for."""
    found, marked = [], None
    with ExitStack() as stack:
        try:
            marked = stack.enter_context(checks.marked_storage()) if storage else None
        except (DuoscopeError, OSError) as error:
            found.append(CheckResult("storage", str(error), checks.STORAGE_MEND))
        answers = on_every_node(partial(_check_here, list(locations), marked, mlflow, checks.versions()), _SECONDS)
    nodes: dict[tuple[str, str, str | None], list[str]] = {}
    for node, answer in answers:
        if isinstance(answer, Exception):
            answer = [
                CheckResult("node", str(answer).strip().splitlines()[-1], "Check its logs, and Duoscope's libraries.")
            ]
        for finding in answer:
            nodes.setdefault((finding.check, finding.detail, finding.mend), []).append(node["NodeManagerAddress"])
    for (check, detail, mend), where in nodes.items():
        place = "" if len(where) == len(answers) else f" (on {', '.join(where[:5])}{' and more' * (len(where) > 5)})"
        found.append(CheckResult(check, detail + place, mend))
    return found


def _check_here(locations: list[str], marked: Folder | None, mlflow: bool, wanted: dict[str, str]) -> list[CheckResult]:
    found = [checks.libraries(), *map(checks.data_is_there, locations)]
    if (own := checks.versions()) != wanted:
        found.append(CheckResult("versions", f"{own}, and the driver has {wanted}", "Use one image for every node."))
    found += [checks.storage_is_shared(marked)] if marked else []
    found += [checks.mlflow_answers()] if mlflow else []
    return found + ([checks.gpus(declared)] if (declared := this_node().get("GPU")) else [])
