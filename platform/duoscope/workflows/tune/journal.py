"""A campaign's trials on disk and in MLflow, whole at whatever point it is killed."""

import time
from collections.abc import Iterable

from duoscope.results.trial import Trial
from duoscope.storage.job_storage import Folder
from duoscope.tracking.runs import Run

_LONGEST_TAG = 4000


class Journal:
    """The files are the truth. Each is written before MLflow hears of it, and telling MLflow twice does no harm."""

    def __init__(self, folder: Folder, parent: Run, metric: str) -> None:
        self.folder = folder
        self.metric = metric
        found = map(Trial.model_validate_json, folder.contents("trial-"))
        self.trials = sorted(found, key=lambda trial: trial.number)
        self._began = time.monotonic() - max((trial.ended for trial in self.trials), default=0)
        self._parent = parent
        children = parent.children()
        self._runs = {name: run for name, (run, _) in children.items()}
        closed = {name for name, (_, running) in children.items() if not running}
        for trial in self.trials:
            if trial.rechecks or _run_name(trial) not in closed:  # MLflow may have missed its last change
                self._publish_settings(trial)
                self._publish_state(trial)

    @property
    def elapsed(self) -> float:
        """The campaign's running time in seconds, with that before any kill."""
        return time.monotonic() - self._began

    def record(self, trial: Trial) -> None:
        """Add a new trial, or save what has changed in one."""
        self.folder.write(f"trial-{trial.number}.json", trial.model_dump_json().encode())
        if trial.number == len(self.trials):
            self.trials.append(trial)
            self._publish_settings(trial)
        self._publish_state(trial)

    def weights(self, trial: Trial) -> Folder:
        return self.folder / f"weights-{trial.number}"

    def keep_weights_of(self, finalists: Iterable[Trial]) -> None:
        """Remove the weights of every other trial that has ended."""
        kept = {trial.number for trial in finalists}
        stored = self.folder.names("weights-")
        for trial in self.trials:
            if trial.has_ended and trial.number not in kept and self.weights(trial).name in stored:
                self.weights(trial).remove()

    def _run_of(self, trial: Trial) -> Run:
        name = _run_name(trial)
        if name not in self._runs:
            self._runs[name] = self._parent.child(name)
        return self._runs[name]

    def _publish_settings(self, trial: Trial) -> None:
        self._run_of(trial).log(trial.values)

    def _publish_state(self, trial: Trial) -> None:
        run = self._run_of(trial)
        run.tag("duoscope.state", trial.state)
        if not trial.has_ended:
            return
        series = {
            "rung_score": trial.curve,
            "ended": {0: trial.ended},
            f"val.{self.metric}": {} if trial.score is None else {0: trial.score},
            f"recheck.{self.metric}": {seed: score for seed, score in trial.rechecks.items() if score is not None},
        }
        run.log_series(series)
        if trial.error:
            run.tag("duoscope.error", trial.error[:_LONGEST_TAG])
        run.end("FAILED" if trial.state == "failed" else "FINISHED")


def _run_name(trial: Trial) -> str:
    return "trial 0 (baseline)" if trial.is_baseline else f"trial {trial.number}"
