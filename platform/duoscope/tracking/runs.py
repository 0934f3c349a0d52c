"""MLflow runs, addressed by id and logged to in batches."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from mlflow.entities import Metric, Param, RunInfo, ViewType
from mlflow.entities import Run as RunRecord
from mlflow.exceptions import MlflowException

from duoscope.data.privacy.paths import hide_paths, without_folders
from duoscope.errors import DuoscopeError
from duoscope.host.workspace import locked, workspace
from duoscope.tracking import artifacts
from duoscope.tracking.addresses import artifacts_folder, local_folder
from duoscope.tracking.store import (
    current_address,
    every_page,
    flush,
    is_absent,
    is_in_workspace,
    reading,
    tracking_uri,
    writing,
)

#: MLflow's limits, in characters.
_LONGEST_KEY = 250
_LONGEST_VALUE = 6000


@dataclass(frozen=True)
class Run:
    """One job's record: its settings, metrics and files."""

    id: str
    experiment: str
    #: The address of its files.
    artifacts: str

    @classmethod
    def of(cls, info: RunInfo) -> Self:
        return cls(info.run_id, info.experiment_id, current_address(info.artifact_uri))

    @classmethod
    def start(cls, experiment: str, name: str, tags: Mapping[str, str]) -> Self:
        with writing() as store:
            return cls.of(store.create_run(experiment, run_name=name, tags=dict(tags)).info)

    @classmethod
    def find(cls, run_id: str) -> Self:
        with reading() as store:
            return cls.of(store.get_run(run_id).info)

    @classmethod
    def reopen(cls, run_id: str) -> Self | None:
        """The run, marked as running again; or None if it has been deleted."""
        record = find_record(run_id)
        if record is None or record.info.lifecycle_stage != "active":
            return None
        with writing() as store:
            store.update_run(run_id, "RUNNING")
        return cls.of(record.info)

    @property
    def address(self) -> str | None:
        """Its page in the MLflow server's UI, if there is a server."""
        server = urlsplit(tracking_uri())
        if not server.scheme.startswith("http"):
            return None
        host = server.netloc.rpartition("@")[2]  # without any credentials
        return f"{server.scheme}://{host}{server.path.rstrip('/')}/#/experiments/{self.experiment}/runs/{self.id}"

    def steps(self, metric: str) -> set[int]:
        """The steps at which `metric` has been logged."""
        with reading() as store:
            return {entry.step for entry in store.get_metric_history(self.id, metric)}

    def child(self, name: str) -> Self:
        return self.start(self.experiment, name, {"mlflow.parentRunId": self.id})

    def children(self) -> dict[str, tuple[Self, bool]]:
        """By name, each child and whether it has yet to end by itself."""
        with reading() as store:
            found = every_page(partial(store.search_runs, [self.experiment], f"tags.mlflow.parentRunId = '{self.id}'"))
        return {run.info.run_name: (self.of(run.info), run.info.status in ("RUNNING", "KILLED")) for run in found}

    def log_series(self, series: Mapping[str, Mapping[int, float]]) -> None:
        """Log each metric's values by step, all at one time stamp, so that logging them again adds nothing."""
        with writing() as store:
            started = store.get_run(self.id).info.start_time
            metrics = []
            for key, values in series.items():
                metrics += [Metric(key, value, started, step) for step, value in values.items()]
            store.log_batch(self.id, metrics=metrics)

    def log(
        self, params: Mapping[str, Any] | None = None, metrics: Mapping[str, Any] | None = None, step: int = 0
    ) -> None:
        """Both may be trees, whose keys are joined with dots. Of `metrics`, only the numbers are kept."""
        now = int(time.time() * 1000)
        settings = flatten(hide_paths(params or {}))
        numbers = {key: value for key, value in flatten(metrics or {}).items() if isinstance(value, int | float)}
        with writing() as store:
            store.log_batch(
                self.id,
                metrics=[Metric(_valid_key(key), float(value), now, step) for key, value in numbers.items()],
                params=[Param(_valid_key(key), str(value)[:_LONGEST_VALUE]) for key, value in settings.items()],
            )

    def tag(self, key: str, value: str) -> None:
        with writing() as store:
            store.set_tag(self.id, key, without_folders(value))

    def attach(self, name: str, text: str) -> str:
        """Store a text file with the run. Returns where a person can open it."""
        artifacts.write_text(self.artifacts, name, text)
        folder = local_folder(self.artifacts)
        if folder:
            return str(folder / name)
        if os.environ.get("DUOSCOPE_JOB_ID") and self.address:  # nobody sits at a cluster's head
            return f"{self.address}/artifacts/{name}"
        copy = workspace("reports", self.id) / name
        copy.write_text(text, encoding="utf-8")
        return str(copy)

    def attached(self, name: str) -> str | None:
        """The text of a file that was attached, if there is one."""
        return artifacts.read_text(self.artifacts, name)

    def end(self, status: str = "FINISHED") -> None:
        with writing() as store:
            store.set_terminated(self.id, status)

    @contextmanager
    def active(self) -> Iterator[Self]:
        """End the run with the block, in the state that the block ends in."""
        try:
            yield self
        except BaseException as error:
            # A full disk or an outage fails here too, and the job's own error says more.
            with suppress(DuoscopeError):
                self._abort(killed=not isinstance(error, Exception))
            raise
        self.end()
        flush()

    def _abort(self, *, killed: bool) -> None:
        if killed:
            for child, is_unfinished in self.children().values():
                if is_unfinished:
                    child.end("KILLED")
        self.end("KILLED" if killed else "FAILED")
        flush()


def find_record(run_id: str) -> RunRecord | None:
    """All that the store has on a run, even a deleted one; or None if it does not know the run."""
    with reading() as store:
        try:
            return store.get_run(run_id)
        except MlflowException as error:
            if not is_absent(error):
                raise
            return None


class JobRun(NamedTuple):
    model: str
    run: Run
    running: bool


def job_runs() -> Iterator[JobRun]:
    """Every job's run, with the deleted ones, whose files MLflow keeps."""
    found = []
    with reading() as store:
        for experiment in every_page(partial(store.search_experiments, ViewType.ALL)):
            of_jobs = "params.data_fingerprint != ''"
            for record in every_page(partial(store.search_runs, [experiment.experiment_id], of_jobs, ViewType.ALL)):
                running = record.info.status == "RUNNING" and record.info.lifecycle_stage == "active"
                found.append(JobRun(experiment.name, Run.of(record.info), running))
    return iter(found)


def experiment_for(model: str) -> str:
    """The id of the experiment that holds a model's runs."""
    with writing() as store, locked("experiments"):
        experiment = store.get_experiment_by_name(model)
        if experiment is None:
            # MLflow's default is relative to the working folder.
            location = (artifacts_folder() / model).as_uri() if is_in_workspace() else None
            try:
                return store.create_experiment(model, location)
            except MlflowException:
                experiment = store.get_experiment_by_name(model)  # another machine may just have made it
                if experiment is None:
                    raise
        if experiment.lifecycle_stage == "deleted":
            store.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _valid_key(key: str) -> str:
    return "".join(letter if letter.isalnum() or letter in "_-." else "_" for letter in key)[:_LONGEST_KEY]
