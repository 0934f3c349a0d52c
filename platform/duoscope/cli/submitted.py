"""What `submit` starts on a cluster's head: `python -m duoscope.cli.submitted submission.json`."""

import json
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from duoscope.cli.building import perform
from duoscope.cli.main import stop_gently
from duoscope.cluster.jobs import report_to_submitter
from duoscope.cluster.runtime import runtime
from duoscope.config.settings import Settings
from duoscope.errors import DuoscopeError, redacted
from duoscope.workflows.cluster.checks import versions
from duoscope.workflows.cluster.submit import Submission
from duoscope.workflows.jobs import make_job


def carry_out(submission: Submission) -> Mapping[str, Any]:
    """Run the submission's job, or its check. Returns what the submitter is to be told."""
    for name, value in submission["defaults"].items():
        os.environ.setdefault(name, value)
    for name, space in submission["spaces"].items():
        Path(name).write_text(yaml.safe_dump(space, sort_keys=False), encoding="utf-8")
    job = make_job(submission["job"]) if submission["job"] else None
    if "check" in submission:
        return _check(job, submission["check"])
    from duoscope.tracking.versions import leaving_no_downloads

    assert job
    with runtime(), leaving_no_downloads():  # a purge from another machine would not reach them
        return perform(job)


def _check(job: Settings | None, doctor_options: dict[str, bool]) -> dict[str, Any]:
    from duoscope.workflows.cluster.doctor import doctor
    from duoscope.workflows.cluster.preflight import check_job

    with runtime():
        results = check_job(job, submitted=True) if job else doctor(**doctor_options)
    return {"findings": list(map(asdict, results)), "versions": versions()}


def main() -> int:
    """Returns the exit status."""
    import_module("duoscope.host.startup")
    stop_gently()
    # `jobs stop` sends this, and a Ray that a script started in the background would have us ignore it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    submission = json.loads(Path(sys.argv[1]).read_bytes())
    try:
        # Ray shares the working folder between jobs that have the same submission.
        with TemporaryDirectory() as folder:
            os.chdir(folder)
            report_to_submitter(result=carry_out(submission))
        return 0
    except KeyboardInterrupt:
        return 130
    except DuoscopeError as error:
        print(f"Error: {redacted(str(error))}")
        report_to_submitter(error=redacted(str(error)))
        return 2
    except Exception:
        print(redacted(traceback.format_exc()))
        return 1


if __name__ == "__main__":
    sys.exit(main())
