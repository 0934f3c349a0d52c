"""Whether a job can run on the connected cluster. It is told at once, rather than left to wait or to fail late."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from duoscope.cluster.nodes import cluster_size, on_every_node, possible_nodes, this_node, total
from duoscope.cluster.placement import place_workers
from duoscope.cluster.runtime import is_embedded, is_running, runtime
from duoscope.config.jobs.serve import ServeJob
from duoscope.config.jobs.tune import TuneJob
from duoscope.config.locations import S3Uri
from duoscope.config.settings import Settings
from duoscope.errors import DuoscopeError
from duoscope.storage.job_storage import Folder
from duoscope.workflows.cluster import checks
from duoscope.workflows.cluster.checks import CheckResult, refuse, run_check

_SECONDS_FOR_NODES = 120
_MOST_NODES_NAMED = 5


@contextmanager
def checked_cluster(job: Settings) -> Iterator[None]:
    """If the user has named a cluster, stay connected to it in the block, and refuse a job that cannot run there."""
    if is_embedded() or is_running():  # a submitted job is connected, and was checked before it was sent
        yield
        return
    with runtime():
        refuse(check_job(job, submitted=False))
        yield


@contextmanager
def checked_nodes(file: str | None) -> Iterator[None]:
    """If the user has named a cluster, stay connected to it in the block, and refuse nodes that cannot read `file`."""
    if is_embedded() or file is None:
        yield
        return
    with runtime():
        refuse(check_nodes([file], storage=False, mlflow=False))
        yield


def check_job(job: Settings, *, submitted: bool) -> list[CheckResult]:
    """Check the cluster's size, the files that the job reads, and every node.

    A `submitted` job's driver is on the head, whose SQLite store nobody else could read.
    """
    from duoscope.workflows.registry.resolve import is_folder

    if isinstance(job, TuneJob):
        job = job.trial({})
    if isinstance(job, ServeJob):
        read_by_nodes = [str(Path(job.model).absolute())] if is_folder(job.model) else []
        needs_server = not read_by_nodes
    else:
        data = getattr(job, "data", None)
        read_by_nodes = [str(data.path)] if data else []
        needs_server = submitted
    read_by_driver = sorted(_files_in(job) - set(read_by_nodes))
    several_nodes = len(possible_nodes()) > 1
    return [
        run_check("size", partial(_check_size, job), "Ask for less, or add nodes."),
        *map(checks.data_is_there, read_by_driver),
        *check_nodes(read_by_nodes, storage=not isinstance(job, ServeJob), mlflow=several_nodes and needs_server),
    ]


def _files_in(settings: Settings) -> set[str]:
    """Every path and S3 address in the settings, at any depth."""
    found = set()
    for _, value in settings:
        if isinstance(value, Path | S3Uri):
            found.add(str(value))
        elif isinstance(value, Settings):
            found |= _files_in(value)
    return found


def _check_size(job: Settings) -> str:
    cluster_size()  # refuses a cluster that has no CPU
    nodes = possible_nodes()
    cpus = total(nodes, "CPU")
    gpus = total(nodes, "GPU")
    if isinstance(job, ServeJob):
        replicas = job.replicas or 1
        if replicas * (job.cpus or 1) > cpus:
            raise DuoscopeError(f"{replicas} replicas need more than the cluster's {cpus} CPUs")
        if replicas * (job.gpus or 0) > gpus:
            raise DuoscopeError(f"the replicas need more than the cluster's {gpus} GPUs")
    loop = getattr(job, "train", None)
    if loop and loop.workers:
        place_workers(loop.workers, loop.batch or 2 * loop.workers)
    return f"up to {len(nodes)} nodes, {cpus} CPUs and {gpus} GPUs"


def check_nodes(locations: Sequence[str], *, storage: bool, mlflow: bool) -> list[CheckResult]:
    """Check every node's libraries, and that it reaches `locations`, and if asked, the job storage and MLflow."""
    results = []
    marked = None
    with ExitStack() as stack:
        if storage:
            try:
                marked = stack.enter_context(checks.marked_storage())
            except (DuoscopeError, OSError) as error:
                results.append(CheckResult("storage", str(error), checks.STORAGE_MEND))
        check = partial(_check_this_node, list(locations), marked, mlflow, checks.versions())
        answers = on_every_node(check, _SECONDS_FOR_NODES)
    return results + _merged(answers)


def _check_this_node(
    locations: list[str], marked: Folder | None, mlflow: bool, driver_versions: dict[str, str]
) -> list[CheckResult]:
    results = [checks.libraries(), *map(checks.data_is_there, locations)]
    if checks.versions() != driver_versions:
        detail = f"{checks.versions()}, and the driver has {driver_versions}"
        results.append(CheckResult("versions", detail, "Use one image for every node."))
    if marked:
        results.append(checks.storage_is_shared(marked))
    if mlflow:
        results.append(checks.mlflow_answers())
    if this_node().get("GPU"):
        results.append(checks.gpus(declared=True))
    return results


def _merged(answers: list[tuple[str, list[CheckResult] | Exception]]) -> list[CheckResult]:
    """Each result once. One that does not hold for every node names those that it holds for."""
    addresses_by_result = defaultdict(list)
    for address, answer in answers:
        if isinstance(answer, Exception):
            cause = str(answer).strip().splitlines()[-1]
            answer = [CheckResult("node", cause, "Check its logs, and Duoscope's libraries.")]
        for result in answer:
            addresses_by_result[result].append(address)

    merged = []
    for result, addresses in addresses_by_result.items():
        if len(addresses) < len(answers):
            named = ", ".join(addresses[:_MOST_NODES_NAMED])
            more = " and more" if len(addresses) > _MOST_NODES_NAMED else ""
            result = replace(result, detail=f"{result.detail} (on {named}{more})")
        merged.append(result)
    return merged
