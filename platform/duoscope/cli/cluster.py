"""The commands over a cluster."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any

import typer
from typer import Argument, Option

from duoscope.cli import printing
from duoscope.cli.options import JobFile, Json, OtherName, Set, settings
from duoscope.cli.printing import say

Address = Annotated[str | None, Option(help="The cluster's dashboard, such as http://head:8265; or RAY_ADDRESS.")]
JobId = Annotated[str, Argument(help="As `submit` and `jobs list` print it.")]

app = typer.Typer()
jobs = typer.Typer(help="List, follow and stop a cluster's jobs.", no_args_is_help=True)
app.add_typer(jobs, name="jobs")


@app.command()
def submit(
    job: JobFile,
    data: Annotated[str | None, Argument(help="The collection, instead of the file's.")] = None,
    name: OtherName = None,
    address: Address = None,
    wait: Annotated[bool, Option(help="Follow the job, and end with its exit status.")] = True,
    set_: Set = None,
    json: Json = False,
) -> None:
    """Run a job on a cluster. The package and the job are sent, and no data."""
    from duoscope.workflows.cluster.submit import submit
    from duoscope.workflows.jobs import make_job

    made = make_job(settings(set_, data=data, name=name), job)
    defaults = _serving_defaults() if made.kind == "serve" else {}
    status = submit(made, address, defaults, wait=wait)
    printing.show(status, json, printing.results)
    _exit_like_the_job(status)


def _serving_defaults() -> dict[str, str]:
    """A cluster gets the API key's digest, and never the key."""
    from duoscope.serving.guard import DIGEST_VARIABLE, key_digest

    digest = key_digest()
    return {DIGEST_VARIABLE: digest} if digest else {}


def _exit_like_the_job(status: Mapping[str, Any]) -> None:
    if status["status"] == "stopped":
        raise typer.Exit(130)
    if status["status"] == "failed":
        raise typer.Exit(max(status.get("exit_status") or 0, 1))


@jobs.command("list")
def list_jobs(
    address: Address = None,
    last: Annotated[int, Option(min=1, help="How many of the latest.")] = 20,
    json: Json = False,
) -> None:
    """Show Duoscope's jobs on a cluster, with their MLflow runs."""
    from duoscope.cluster.jobs import Cluster

    cluster = Cluster(address)
    keys = ["job_id", "kind", "name", "status", "started", "run_id"]
    rows = []
    for job_id in cluster.jobs()[-last:]:
        status = cluster.status(job_id)
        rows.append({key: status.get(key) for key in keys})
    printing.show(rows, json, lambda rows: printing.table(keys, [list(row.values()) for row in rows]))


@jobs.command()
def logs(
    job: JobId,
    address: Address = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Until it ends, and then end with its status.")] = False,
) -> None:
    """Print a job's log."""
    from duoscope.cluster.jobs import Cluster
    from duoscope.workflows.cluster.submit import user_log

    cluster = Cluster(address)
    for line in user_log(cluster, job, follow=follow):
        say(line)
    if follow:
        _exit_like_the_job(cluster.status(job))


@jobs.command()
def stop(job: JobId, address: Address = None, json: Json = False) -> None:
    """Stop a job, free what it holds, and mark its run as killed. Submitting it again resumes it."""
    from duoscope.workflows.cluster.submit import stop

    printing.show(stop(job, address), json, printing.results)


@app.command()
def doctor(
    address: Annotated[str | None, Option(help="A cluster's dashboard, to check it instead of this machine.")] = None,
    gpu: Annotated[bool, Option("--gpu", help="Also train for a moment on two GPUs.")] = False,
    json: Json = False,
) -> None:
    """Check the set-up, and say how to mend what is wrong. The exit status is 1 if anything is."""
    from duoscope.cluster.jobs import Cluster
    from duoscope.workflows.cluster.doctor import doctor
    from duoscope.workflows.cluster.submit import check, make_submission

    remote = address or os.environ.get("RAY_ADDRESS", "").startswith("http")
    found = check(Cluster(address), make_submission(None), gpu=gpu) if remote else doctor(gpu=gpu)
    result = {"ok": not any(finding.mend for finding in found), "checks": list(map(asdict, found))}
    printing.show(result, json, _print_checks)
    raise typer.Exit(0 if result["ok"] else 1)


def _print_checks(result: dict[str, Any]) -> None:
    for finding in result["checks"]:
        say(f"{'FAIL' if finding['mend'] else 'ok':<6}{finding['check']:<15}{finding['detail']}")
        if finding["mend"]:
            say(f"{'':<21}{finding['mend']}")
