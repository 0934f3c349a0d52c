"""`submit`: a job on a cluster, once a short job there has shown that it can run."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from duoscope.cluster.jobs import Cluster, JobStatus, is_report
from duoscope.cluster.nodes import shareable_settings
from duoscope.config.settings import read_yaml
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice, step
from duoscope.workflows.cluster.checks import CheckResult, refuse, versions
from duoscope.workflows.jobs import AnyJob


class Submission(TypedDict):
    """What is sent to the cluster's head, as JSON."""

    #: The job's settings. `doctor` sends none.
    job: dict[str, Any] | None
    #: The job's space files, by the names that its settings now give them.
    spaces: dict[str, Any]
    #: Environment variables, which count only where the head does not set them itself.
    defaults: dict[str, str]
    #: If present, the job is only checked. These are the options of `doctor`.
    check: NotRequired[dict[str, bool]]


def make_submission(job: "AnyJob | None", defaults: Mapping[str, str] = {}) -> Submission:
    """A space file is part of the job, so it goes along. No other file does."""
    submission = Submission(job=None, spaces={}, defaults=shareable_settings() | dict(defaults))
    if job is None:
        return submission
    settings: dict[str, Any] = job.model_dump(mode="json", exclude_unset=True) | {"kind": job.kind}
    # A `tune` names a space, and so may a `build`, by itself or as the trial of a `tune`.
    for section in (settings, settings.get("svm"), settings.get("job", {}).get("svm")):
        if section and Path(section.get("space", "")).is_file():
            name = f"space-{len(submission['spaces'])}.yaml"
            submission["spaces"][name] = read_yaml(Path(section["space"]))
            section["space"] = name
    submission["job"] = settings
    return submission


def check(cluster: Cluster, submission: Submission, *, gpu: bool = False) -> list[CheckResult]:
    """What stands in the way of the submission's job, or without one, `doctor`'s results on the cluster."""
    their_ray = cluster.ray_version()
    our_ray = version("ray")
    if their_ray.split(".")[:2] != our_ray.split(".")[:2]:
        detail = f"the cluster has {their_ray}, and this machine {our_ray}"
        return [CheckResult("Ray", detail, f"Run Ray {our_ray} on both.")]

    with step("Checking the cluster"):
        status, log = _run_briefly(cluster, {**submission, "check": {"gpu": gpu}})
    if "result" not in status:
        cause = status.get("error") or (log[-1] if log else "it did not start")
        mend = "Every node needs Duoscope's libraries in its `python`: use Duoscope's image."
        return [CheckResult("head", cause, mend)]

    results = [CheckResult(**finding) for finding in status["result"]["findings"]]
    their_python = status["result"]["versions"]["Python"]
    our_python = versions()["Python"]
    if their_python != our_python:
        detail = f"the cluster has {their_python}, and this machine {our_python}"
        results.append(CheckResult("Python", detail, "Use the same on both."))
    return results


def _run_briefly(cluster: Cluster, submission: Submission) -> tuple[JobStatus, list[str]]:
    """Run a check to its end, and leave no trace of it in the cluster's list. Returns its status and its log."""
    job_id = cluster.submit(submission, {"kind": "check"})
    try:
        log = list(cluster.follow(job_id))
    except KeyboardInterrupt:
        cluster.stop(job_id)
        raise
    status = cluster.status(job_id)
    cluster.forget(job_id)
    return status, log


def submit(job: AnyJob, address: str | None, defaults: Mapping[str, str] = {}, *, wait: bool = True) -> dict[str, Any]:
    """The job's status, with its result once it has ended. Interrupting this leaves the job running."""
    cluster = Cluster(address)
    submission = make_submission(job, defaults)
    refuse(check(cluster, submission))
    settings = job.model_dump()
    job_id = cluster.submit(submission, {"kind": job.kind, "name": settings.get("name") or settings["model"]})
    notice(f"Submitted {job_id}. To stop it: duoscope jobs stop {job_id} --address {cluster.address}")
    if wait:
        try:
            for line in user_log(cluster, job_id, follow=True):
                notice(line)
        except KeyboardInterrupt:
            notice(f"{job_id} is still running.")
            raise
    return _flattened(cluster.status(job_id))


def user_log(cluster: Cluster, job_id: str, *, follow: bool) -> Iterator[str]:
    """The log, without the lines that are meant for programs."""
    lines = cluster.follow(job_id) if follow else cluster.log(job_id)
    return (line for line in lines if not is_report(line))


def stop(job_id: str, address: str | None) -> dict[str, Any]:
    """Stop one of Duoscope's jobs. Returns its status once it has ended."""
    cluster = Cluster(address)
    if job_id not in cluster.jobs():
        raise DuoscopeError(f"{cluster.address} has no job '{job_id}'. See `duoscope jobs list`.")
    cluster.stop(job_id)
    return _flattened(cluster.status(job_id))


def _flattened(status: JobStatus) -> dict[str, Any]:
    """The keys of the job's result, and beside them those of its status that have a value."""
    known = {key: value for key, value in status.items() if key != "result" and value is not None}
    return status.get("result", {}) | known
