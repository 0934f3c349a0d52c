"""Ray's Jobs API. A submission is the package and one JSON file, and nothing else of this machine."""

import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from duoscope.cluster.runtime import QUIET, environment
from duoscope.config.settings import preset_folder
from duoscope.errors import DuoscopeError, redacted
from duoscope.host.progress import log_to_file

SUBMISSION, JOB_ID = "submission.json", "DUOSCOPE_JOB_ID"
#: Starts the lines of a job's log that are meant for the submitter's program.
MARK = "duoscope: "


def report_to_submitter(**facts: Any) -> None:
    """From within a job, to `Cluster.status`."""
    print(MARK + json.dumps(facts), flush=True)


class Cluster:
    """Its token comes from RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token, as for Ray's own commands."""

    def __init__(self, address: str | None) -> None:
        given = address or os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS") or ""
        if not given.startswith(("http://", "https://")) or redacted(given) != given:
            raise DuoscopeError("Give the cluster's dashboard as --address http://HEAD:8265, with no password in it.")
        self.address = given.rstrip("/")
        with environment(QUIET | {"RAY_API_SERVER_ADDRESS": self.address}):  # which Ray prefers to its argument
            from ray.job_submission import JobSubmissionClient

            log_to_file("ray", "ray.dashboard.modules.dashboard_sdk")
            with self._asking():
                self._client = JobSubmissionClient(self.address)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise DuoscopeError(f"{self.address} wants the cluster's token. Set RAY_AUTH_TOKEN to it.") from None
        except OSError:
            raise DuoscopeError(f"No Ray dashboard answers at {self.address}. Check it, or the tunnel.") from None
        except RuntimeError as error:
            raise DuoscopeError(f"{self.address}: {str(error).strip().splitlines()[-1]}") from None

    def ray_version(self) -> str:
        with self._asking():
            return self._client._do_request("GET", "/api/version").json()["ray_version"]

    def submit(self, submission: Mapping[str, Any], about: Mapping[str, str]) -> str:
        """Start `python -m duoscope.cli.submitted` on the head, with this copy of the package on every node."""
        job = f"duoscope-{about['kind']}-{secrets.token_hex(4)}"
        with TemporaryDirectory() as scratch, self._asking():
            package, folder = Path(scratch, "duoscope"), Path(scratch, "job")
            shutil.copytree(Path(__file__).parents[1], package, ignore=shutil.ignore_patterns("__pycache__", ".*"))
            (spaces := package / "presets" / "tune_spaces").mkdir(parents=True, exist_ok=True)
            for preset in preset_folder("tune_spaces").glob("*.yaml"):
                shutil.copyfile(preset, spaces / preset.name)
            folder.mkdir()
            (folder / SUBMISSION).write_text(json.dumps(submission))
            # Ray Train gives back its reservation on SIGINT only, and three seconds are too few to close a run.
            stopping = {"RAY_JOB_STOP_SIGNAL": "SIGINT", "RAY_JOB_STOP_WAIT_TIME_S": "60"}
            variables = QUIET | stopping | {JOB_ID: job, "PYTHONUNBUFFERED": "1"}
            return self._client.submit_job(
                entrypoint=f"exec python -m duoscope.cli.submitted {SUBMISSION}",
                submission_id=job,
                runtime_env={"working_dir": str(folder), "py_modules": [str(package)], "env_vars": variables},
                metadata={f"duoscope.{key}": value for key, value in about.items()},
            )

    def _details(self, job: str) -> Any:
        with self._asking():
            return self._client.get_job_info(job)

    def follow(self, job: str, *, wait: bool = True) -> Iterator[str]:
        """The log's lines so far, and with `wait`, the rest as they come. A short loss of the connection is borne."""
        seen, failures = 0, 0
        while True:
            try:
                ended = self._details(job).status.is_terminal() or not wait
                with self._asking():
                    lines = self._client.get_job_logs(job).splitlines(keepends=True)
            except DuoscopeError:
                if not seen or (failures := failures + 1) > 30:
                    raise
            else:
                whole = lines if ended or not lines or lines[-1].endswith("\n") else lines[:-1]
                yield from (line.rstrip("\n") for line in whole[seen:])
                seen, failures = len(whole), 0
                if ended:
                    return
            time.sleep(1 + seen / 1000)  # each look fetches the whole log

    def status(self, job: str) -> dict[str, Any]:
        """With whatever the job has told its submitter: its `run_id`, and at its end its `result` or `error`."""
        details, told = self._details(job), dict[str, Any]()
        for line in self.follow(job, wait=False):
            if line.startswith(MARK + "{"):
                told |= json.loads(line.removeprefix(MARK))
        return _summary(details) | told

    def jobs(self) -> list[str]:
        """Duoscope's own, oldest first, without its checks."""
        with self._asking():
            found = sorted(self._client.list_jobs(), key=lambda job: job.start_time or 0)
        kinds = {str(job.submission_id): (job.metadata or {}).get("duoscope.kind", "check") for job in found}
        return [job for job, kind in kinds.items() if kind != "check"]

    def stop(self, job: str) -> None:
        """Returns once it has ended."""
        with self._asking():
            self._client.stop_job(job)
        for _ in self.follow(job):
            pass

    def forget(self, job: str) -> None:
        with self._asking():
            self._client.delete_job(job)


def _summary(details: Any) -> dict[str, Any]:
    about = details.metadata or {}
    return {
        "job_id": details.submission_id,
        "kind": about.get("duoscope.kind"),
        "name": about.get("duoscope.name"),
        "status": details.status.value.lower(),
        "exit_status": details.driver_exit_code,
        "started": datetime.fromtimestamp((details.start_time or 0) / 1000, UTC).isoformat(timespec="seconds"),
        "run_id": None,
    }
