"""A campaign's trials on disk and in MLflow, whole at whatever point it is killed."""

import time

from duoscope.results.trial import Trial
from duoscope.storage.job_storage import Folder
from duoscope.tracking.runs import Run


class Journal:
    """The files are the truth. Each is written before MLflow hears of it, and telling MLflow twice does no harm."""

    def __init__(self, folder: Folder, parent: Run, metric: str) -> None:
        self.folder, self.parent, self.metric = folder, parent, metric
        found = map(Trial.model_validate_json, folder.contents("trial-"))
        self.trials = sorted(found, key=lambda trial: trial.number)
        self._began = time.monotonic() - max((trial.ended for trial in self.trials), default=0)
        children = parent.children()
        self._runs = {name: run for name, (run, _) in children.items()}
        for trial in self.trials:
            if trial.rechecks or children.get(self._name(trial), (None, True))[1]:
                self._publish(trial)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def weights(self, trial: Trial) -> Folder:
        return self.folder / f"weights-{trial.number}"

    def record(self, trial: Trial) -> None:
        self.folder.write(f"trial-{trial.number}.json", trial.model_dump_json().encode())
        if trial.number == len(self.trials):
            self.trials.append(trial)
        self._publish(trial)

    def _name(self, trial: Trial) -> str:
        return f"trial {trial.number}" if trial.number else "trial 0 (baseline)"

    def _publish(self, trial: Trial) -> None:
        if (name := self._name(trial)) not in self._runs:
            self._runs[name] = self.parent.child(name)
        run = self._runs[name]
        run.log(trial.values)
        run.tag("duoscope.state", trial.state)
        if trial.state != "running":
            final = {} if trial.score is None else {0: trial.score}
            rechecks = {seed: score for seed, score in trial.rechecks.items() if score is not None}
            run.log_series(
                {
                    "rung_score": trial.curve,
                    "ended": {0: trial.ended},
                    f"val.{self.metric}": final,
                    f"recheck.{self.metric}": rechecks,
                }
            )
            if trial.error:
                run.tag("duoscope.error", trial.error[:4000])
            run.end("FAILED" if trial.state == "failed" else "FINISHED")
