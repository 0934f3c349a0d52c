"""`submit`: a job on a cluster, once a short job there has shown that it can run."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from duoscope.cluster.jobs import MARK, Cluster
from duoscope.cluster.nodes import shareable_settings
from duoscope.config.settings import read_yaml
from duoscope.errors import DuoscopeError
from duoscope.host.progress import notice, step
from duoscope.workflows.cluster.checks import CheckResult, refuse, versions


def submission(job: Any, defaults: Mapping[str, str] = {}) -> dict[str, Any]:
    """`defaults` are environment variables, which count only where the cluster's head does not set them itself.

    A space file is part of the job, so it goes along. No other file does.
    """
    settings = job.model_dump(mode="json", exclude_unset=True) | {"kind": job.kind} if job else None
    spaces: dict[str, Any] = {}
    for holder in (settings, (settings or {}).get("svm"), (settings or {}).get("job", {}).get("svm")):
        if holder and Path(space := holder.get("space", "")).is_file():
            holder["space"] = f"space-{len(spaces)}.yaml"
            spaces[holder["space"]] = read_yaml(Path(space))
    return {"job": settings, "spaces": spaces, "defaults": shareable_settings() | dict(defaults)}


def check(cluster: Cluster, sent: Mapping[str, Any], *, gpu: bool = False) -> list[CheckResult]:
    """What stands in the way of the job in `sent`, or without one, `doctor`'s findings on the cluster."""
    if (theirs := cluster.ray_version()).split(".")[:2] != (ours := version("ray")).split(".")[:2]:
        return [CheckResult("Ray", f"the cluster has {theirs}, and this machine {ours}", f"Run Ray {ours} on both.")]
    with step("Checking the cluster"):
        job = cluster.submit({**sent, "check": {"gpu": gpu}}, {"kind": "check"})
        try:
            log = list(cluster.follow(job))
        except KeyboardInterrupt:
            cluster.stop(job)
            raise
        status = cluster.status(job)
        cluster.forget(job)
    if "result" not in status:
        cause = status.get("error") or (log[-1] if log else "it did not start")
        return [
            CheckResult("head", cause, "Every node needs Duoscope's libraries in its `python`: use Duoscope's image.")
        ]
    found = [CheckResult(**finding) for finding in status["result"]["findings"]]
    if (theirs := status["result"]["versions"]["Python"]) != (ours := versions()["Python"]):
        found.append(
            CheckResult("Python", f"the cluster has {theirs}, and this machine {ours}", "Use the same on both.")
        )
    return found


def submit(job: Any, address: str | None, defaults: Mapping[str, str] = {}, *, wait: bool = True) -> dict[str, Any]:
    """The job's status, with its result once it has ended. Interrupting this leaves the job running."""
    cluster, sent = Cluster(address), submission(job, defaults)
    refuse(check(cluster, sent))
    name = cluster.submit(sent, {"kind": job.kind, "name": getattr(job, "name", None) or job.model})
    notice(f"Submitted {name}. To stop it: duoscope jobs stop {name} --address {cluster.address}")
    if wait:
        try:
            for line in readable(cluster, name, wait=True):
                notice(line)
        except KeyboardInterrupt:
            notice(f"{name} is still running.")
            raise
    return with_result(cluster.status(name))


def readable(cluster: Cluster, job: str, *, wait: bool) -> Iterator[str]:
    """The log, without the lines that are meant for programs."""
    return (line for line in cluster.follow(job, wait=wait) if not line.startswith(MARK + "{"))


def with_result(status: dict[str, Any]) -> dict[str, Any]:
    return {**status.pop("result", {}), **{key: value for key, value in status.items() if value is not None}}


def stop(job: str, address: str | None) -> dict[str, Any]:
    cluster = Cluster(address)
    if job not in cluster.jobs():
        raise DuoscopeError(f"{cluster.address} has no job '{job}'. See `duoscope jobs list`.")
    cluster.stop(job)
    return with_result(cluster.status(job))
