"""MLflow runs, addressed by id and logged to in batches."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self
from urllib.parse import urlsplit

from mlflow.entities import Metric, Param, RunInfo, ViewType
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from duoscope.host.workspace import workspace
from duoscope.tracking.store import client, every_page, is_in_workspace, store_lock, tracking_uri


@dataclass(frozen=True)
class Run:
    id: str
    experiment: str
    artifacts: str

    @classmethod
    def of(cls, info: RunInfo) -> Self:
        return cls(info.run_id, info.experiment_id, info.artifact_uri)

    @classmethod
    def start(cls, experiment: str, name: str, tags: Mapping[str, str]) -> Self:
        return cls.of(client().create_run(experiment, run_name=name, tags=dict(tags)).info)

    @classmethod
    def find(cls, run_id: str) -> Self:
        return cls.of(client().get_run(run_id).info)

    @classmethod
    def reopen(cls, run_id: str) -> Self | None:
        """The run, marked as running again; or None if it has been deleted."""
        try:
            info = client().get_run(run_id).info
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        if info.lifecycle_stage != "active":
            return None
        client().update_run(run_id, "RUNNING")
        return cls.of(info)

    @property
    def address(self) -> str | None:
        """Its page in the MLflow server's UI."""
        server = urlsplit(tracking_uri())
        base = f"{server.scheme}://{server.netloc.rpartition('@')[2]}{server.path.rstrip('/')}"
        return f"{base}/#/experiments/{self.experiment}/runs/{self.id}" if server.scheme.startswith("http") else None

    def steps(self, metric: str) -> set[int]:
        return {entry.step for entry in client().get_metric_history(self.id, metric)}

    def child(self, name: str) -> Self:
        return self.start(self.experiment, name, {"mlflow.parentRunId": self.id})

    def children(self) -> dict[str, tuple[Self, bool]]:
        """By name, each child and whether it has yet to end by itself."""
        found = every_page(partial(client().search_runs, [self.experiment], f"tags.mlflow.parentRunId = '{self.id}'"))
        return {run.info.run_name: (self.of(run.info), run.info.status in ("RUNNING", "KILLED")) for run in found}

    def log_series(self, series: Mapping[str, Mapping[int, float]]) -> None:
        """Each metric's values by step, all at one time stamp, so that logging them again adds nothing."""
        started = client().get_run(self.id).info.start_time
        metrics = [
            Metric(key, value, started, step) for key, values in series.items() for step, value in values.items()
        ]
        client().log_batch(self.id, metrics=metrics)

    def log(
        self, params: Mapping[str, Any] | None = None, metrics: Mapping[str, Any] | None = None, step: int = 0
    ) -> None:
        """Both may be trees, whose keys are joined with dots. Of `metrics`, only the numbers are kept."""
        now = int(time.time() * 1000)
        numbers = {key: value for key, value in flatten(metrics or {}).items() if isinstance(value, int | float)}
        client().log_batch(
            self.id,
            metrics=[Metric(_valid_key(key), float(value), now, step) for key, value in numbers.items()],
            params=[Param(_valid_key(key), str(value)[:6000]) for key, value in flatten(params or {}).items()],
        )

    def tag(self, key: str, value: str) -> None:
        client().set_tag(self.id, key, value)

    def attach(self, name: str, text: str) -> str:
        """Store a text file with the run. Returns where a person can open it."""
        client().log_text(self.id, text, name)
        if folder := local_folder(self.artifacts):
            return str(folder / name)
        if os.environ.get("DUOSCOPE_JOB_ID") and self.address:  # nobody sits at a cluster's head
            return f"{self.address}/artifacts/{name}"
        copy = workspace("reports", self.id) / name
        copy.write_text(text, encoding="utf-8")
        return str(copy)

    def attached(self, name: str) -> str | None:
        if name not in (entry.path for entry in client().list_artifacts(self.id)):
            return None
        with TemporaryDirectory() as folder:
            return Path(client().download_artifacts(self.id, name, folder)).read_text(encoding="utf-8")

    def end(self, status: str = "FINISHED") -> None:
        client().set_terminated(self.id, status)

    @contextmanager
    def active(self) -> Iterator[Self]:
        """End the run with the block, in the state that the block ends in."""
        try:
            yield self
        except BaseException as error:
            if not isinstance(error, Exception):
                for child in (child for child, unfinished in self.children().values() if unfinished):
                    child.end("KILLED")
            self.end("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        self.end()


def local_folder(uri: str) -> Path | None:
    return Path(local_file_uri_to_path(uri)) if is_local_uri(uri, is_tracking_or_registry_uri=False) else None


def job_runs() -> Iterator[tuple[str, Run, bool]]:
    """Each job's model name, its run, and whether it is running. With the deleted ones, whose files MLflow keeps."""
    for experiment in every_page(partial(client().search_experiments, ViewType.ALL)):
        search = partial(
            client().search_runs, [experiment.experiment_id], "params.data_fingerprint != ''", ViewType.ALL
        )
        for info in (run.info for run in every_page(search)):
            yield experiment.name, Run.of(info), (info.status, info.lifecycle_stage) == ("RUNNING", "active")


def experiment_for(model: str) -> str:
    """The id of the experiment that holds a model's runs."""
    connection = client()
    with store_lock():
        experiment = connection.get_experiment_by_name(model)
        if experiment is None:
            # MLflow's default is relative to the working folder.
            location = workspace("artifacts", model).as_uri() if is_in_workspace() else None
            return connection.create_experiment(model, location)
        if experiment.lifecycle_stage == "deleted":
            connection.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _valid_key(key: str) -> str:
    return "".join(letter if letter.isalnum() or letter in "_-." else "_" for letter in key)[:250]
