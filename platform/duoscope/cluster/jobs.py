"""Ray's Jobs API. A submission is the package and one JSON file, and nothing else of this machine."""

import asyncio
import itertools
import json
import os
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NotRequired, TypedDict

from duoscope.cluster.ray_internals import dashboard_ray_version
from duoscope.cluster.runtime import NO_TELEMETRY
from duoscope.config.settings import preset_folder
from duoscope.errors import DuoscopeError, redacted
from duoscope.host.environment import environment
from duoscope.host.logs import logging_to_file

#: The variable that tells a submitted job its own id.
JOB_ID = "DUOSCOPE_JOB_ID"
_SUBMISSION = "submission.json"
#: Starts the lines of a job's log that are meant for the submitter's program.
_REPORT_PREFIX = "duoscope: "
#: A lost connection is tried again each second, this many times in a row.
_MOST_RECONNECTIONS = 30


class JobStatus(TypedDict):
    job_id: str
    kind: str | None
    name: str | None
    #: `pending`, `running`, `succeeded`, `failed` or `stopped`.
    status: str
    exit_status: int | None
    started: str
    #: The rest are what the job has reported so far.
    run_id: str | None
    run_url: NotRequired[str]
    result: NotRequired[dict[str, Any]]
    error: NotRequired[str]


def report_to_submitter(**facts: Any) -> None:
    """From within a job, add to what `Cluster.status` returns."""
    print(_REPORT_PREFIX + json.dumps(facts), flush=True)


def is_report(line: str) -> bool:
    """Whether `report_to_submitter` wrote this line of a log."""
    return line.startswith(_REPORT_PREFIX + "{")


class Cluster:
    """A cluster, through its dashboard.

    Its token comes from RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token, as for Ray's own commands.
    """

    def __init__(self, address: str | None) -> None:
        given = address or os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS") or ""
        if not given.startswith(("http://", "https://")) or redacted(given) != given:
            raise DuoscopeError("Give the cluster's dashboard as --address http://HEAD:8265, with no password in it.")
        self.address = given.rstrip("/")
        with environment(NO_TELEMETRY | {"RAY_API_SERVER_ADDRESS": self.address}):  # which Ray prefers to its argument
            from ray.job_submission import JobSubmissionClient

            with self._request():
                self._client = JobSubmissionClient(self.address)

    @contextmanager
    def _request(self) -> Iterator[None]:
        """Turn the ways in which a call of the dashboard fails into messages."""
        from ray.exceptions import AuthenticationError

        try:
            with logging_to_file("ray", "ray.dashboard.modules.dashboard_sdk"):
                yield
        except AuthenticationError:
            raise DuoscopeError(f"{self.address} wants the cluster's token. Set RAY_AUTH_TOKEN to it.") from None
        except OSError:
            raise DuoscopeError(f"No Ray dashboard answers at {self.address}. Check it, or the tunnel.") from None
        except RuntimeError as error:
            raise DuoscopeError(f"{self.address}: {str(error).strip().splitlines()[-1]}") from None

    def ray_version(self) -> str:
        with self._request():
            return dashboard_ray_version(self._client)

    def submit(self, submission: Mapping[str, Any], metadata: Mapping[str, str]) -> str:
        """Start `python -m duoscope.cli.submitted` on the head, with this copy of the package on every node."""
        job = f"duoscope-{metadata['kind']}-{secrets.token_hex(4)}"
        # Ray Train gives back its reservation on SIGINT only, and three seconds are too few to close a run.
        stopping = {"RAY_JOB_STOP_SIGNAL": "SIGINT", "RAY_JOB_STOP_WAIT_TIME_S": "60"}
        variables = NO_TELEMETRY | stopping | {JOB_ID: job, "PYTHONUNBUFFERED": "1"}
        with TemporaryDirectory() as scratch, self._request():
            package = _copy_package(Path(scratch, "duoscope"))
            working_folder = Path(scratch, "job")
            working_folder.mkdir()
            (working_folder / _SUBMISSION).write_text(json.dumps(submission))
            return self._client.submit_job(
                entrypoint=f"exec python -m duoscope.cli.submitted {_SUBMISSION}",
                submission_id=job,
                runtime_env={"working_dir": str(working_folder), "py_modules": [str(package)], "env_vars": variables},
                metadata={f"duoscope.{key}": value for key, value in metadata.items()},
            )

    def _has_ended(self, job: str) -> bool:
        with self._request():
            return self._client.get_job_status(job).is_terminal()

    def log(self, job: str) -> list[str]:
        """The log's lines so far."""
        with self._request():
            text = self._client.get_job_logs(job)
        return text.removesuffix("\n").split("\n") if text else []

    def follow(self, job: str) -> Iterator[str]:
        """Each line of the log once, as it comes, until the job ends. A short loss of the connection is borne."""
        seen = 0
        failures = 0
        while True:
            try:
                # A new stream starts at the first line.
                for line in itertools.islice(self._streamed_lines(job), seen, None):
                    seen += 1
                    yield line
                ended = self._has_ended(job)
                missed = self.log(job)[seen:] if ended else self.log(job)[seen:-1]  # the last may be unfinished
                seen += len(missed)
                yield from missed
                if ended:
                    return
                failures = 0
            except DuoscopeError:
                failures += 1
                if not seen or failures > _MOST_RECONNECTIONS:
                    raise
            time.sleep(1)

    def _streamed_lines(self, job: str) -> Iterator[str]:
        """The log's whole lines, until the job ends or the stream breaks."""
        unfinished = ""
        for text in _with_pauses(self._client.tail_job_logs(job)):
            # Ray keeps the stream open for seconds after the job has ended, so ask whenever it is silent.
            if not text and self._has_ended(job):
                return
            *lines, unfinished = (unfinished + text).split("\n")
            yield from lines

    def status(self, job: str) -> JobStatus:
        with self._request():
            details = self._client.get_job_info(job)
        metadata = details.metadata or {}
        started = datetime.fromtimestamp((details.start_time or 0) / 1000, UTC)
        status = JobStatus(
            job_id=str(details.submission_id),
            kind=metadata.get("duoscope.kind"),
            name=metadata.get("duoscope.name"),
            status=details.status.value.lower(),
            exit_status=details.driver_exit_code,
            started=started.isoformat(timespec="seconds"),
            run_id=None,
        )
        for line in filter(is_report, self.log(job)):
            status.update(json.loads(line.removeprefix(_REPORT_PREFIX)))
        return status

    def jobs(self) -> list[str]:
        """The ids of Duoscope's own jobs, oldest first, without its checks."""
        with self._request():
            found = sorted(self._client.list_jobs(), key=lambda job: job.start_time or 0)
        kinds = {str(job.submission_id): (job.metadata or {}).get("duoscope.kind") for job in found}
        return [job for job, kind in kinds.items() if kind not in (None, "check")]

    def stop(self, job: str) -> None:
        """Stop a job, and wait until it has ended."""
        with self._request():
            self._client.stop_job(job)
        for _ in self.follow(job):
            pass

    def forget(self, job: str) -> None:
        """Remove a job that has ended from the cluster's list."""
        with self._request():
            self._client.delete_job(job)


def _copy_package(target: Path) -> Path:
    """With the shipped search spaces, which in a checkout lie outside the package."""
    shutil.copytree(Path(__file__).parents[1], target, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    spaces = target / "presets" / "tune_spaces"
    spaces.mkdir(parents=True, exist_ok=True)
    for preset in preset_folder("tune_spaces").glob("*.yaml"):
        shutil.copyfile(preset, spaces / preset.name)
    return target


def _with_pauses(stream: AsyncIterator[str]) -> Iterator[str]:
    """The stream's texts, and an empty one for each second of silence. It ends when the stream ends or breaks."""
    from aiohttp import ClientError

    with asyncio.Runner() as runner, suppress(StopAsyncIteration, ClientError, OSError, RuntimeError):
        while True:
            receiving = asyncio.ensure_future(anext(stream), loop=runner.get_loop())
            while not receiving.done():
                runner.run(asyncio.wait([receiving], timeout=1))
                if not receiving.done():
                    yield ""
            yield receiving.result()
