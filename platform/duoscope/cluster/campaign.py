"""A campaign's trials on Ray Tune, pruned by ASHA."""

import pickle
import traceback
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from duoscope.cluster.tuning import Dispatcher, run_trials
from duoscope.errors import DuoscopeError
from duoscope.workspace import workspace

_KEEP_ONE_IN = 4
#: The percentages of a trial's epochs at which ASHA judges it.
RUNGS = (12, 12 * _KEEP_ONE_IN)


class Update(NamedTuple):
    #: The percentage of the epochs that are done; None for the trial's final score.
    progress: int | None
    score: float


class Work(Protocol):
    def run(self) -> Iterator[Update]: ...


class Agenda(Protocol):
    """The driver's side of a campaign. A trial goes by a name."""

    def next(self) -> tuple[str, Work, bool] | None:
        """A trial's name, its work, and whether it may be pruned; or None once no other is to start."""

    def update(self, name: str, update: Update) -> None: ...

    def end(self, name: str, error: str | None) -> None:
        """A trial that ends with neither a final score nor an error was pruned."""


@dataclass(frozen=True)
class Placement:
    concurrency: int
    #: What a trial's own process takes, and what each of its Ray Train workers takes if it has any.
    trial: dict[str, float]
    worker: dict[str, int]


def place_trials(
    nodes: Iterable[Mapping[str, float]], trials: int, workers: int, gpus: float, memory: float
) -> Placement:
    """Run only as many trials at once as fit whole, workers included, so that none waits on another.

    Args:
        nodes: Each node's resources.
        gpus: A one-process trial's share of a GPU, or 0 if it has no use for one.
        memory: The bytes that a process needs.
    """
    nodes = list(nodes)
    on_gpu = gpus > 0 and any(node.get("GPU", 0) >= 1 for node in nodes)
    share = (1 if workers > 1 else gpus) if on_gpu else 0

    def room(cpus: int) -> int:
        fitting = 0
        for node in nodes:
            limits = [node.get("CPU", 0) // cpus, max(node.get("memory", 0) // memory, workers)]
            fitting += int(min(*limits, int(node.get("GPU", 0)) * int(1 / share)) if share else min(limits))
        return fitting // workers

    if not room(1):
        unit = "a GPU and a CPU" if on_gpu else "a CPU"
        raise DuoscopeError(f"A trial has {workers} workers, which need {unit} each, and the cluster has fewer.")
    concurrency = min(room(1), trials)
    cpus = next(cpus for cpus in range(8, 0, -1) if room(cpus) >= concurrency)
    if workers > 1:  # its own process only waits, so it takes no CPU from the workers
        return Placement(concurrency, {"CPU": 0, "memory": 2**20}, {"CPU": cpus} | ({"GPU": 1} if on_gpu else {}))
    return Placement(concurrency, {"CPU": cpus, "GPU": share}, {})


def run_campaign(agenda: Agenda, placement: Placement, earlier: Iterable[Mapping[int, float]]) -> None:
    """`earlier` holds the scores, by progress, of the trials from before a kill. ASHA takes them into account."""
    scheduler = _Asha("progress", "score", "max", max_t=101, grace_period=RUNGS[0], reduction_factor=_KEEP_ONE_IN)
    for number, curve in enumerate(earlier):
        stand_in: Any = SimpleNamespace(trial_id=f"earlier-{number}", config={"prunable": False})
        scheduler.on_trial_add(None, stand_in)  # type: ignore[arg-type]
        for progress, score in sorted(curve.items()):
            scheduler.on_trial_result(None, stand_in, {"progress": progress, "score": score})
    trainable = tune.with_resources(_Trial, tune.PlacementGroupFactory([dict(placement.trial)]))
    with TemporaryDirectory(dir=workspace("scratch")) as folder:
        run_trials(trainable, _Handout(agenda, placement.concurrency, Path(folder)), placement.concurrency, scheduler)


class _Asha(ASHAScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if result["progress"] >= 100:  # the costly part is done
            return self.CONTINUE
        verdict = super().on_trial_result(tune_controller, trial, result)
        return verdict if trial.config["prunable"] else self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        self.on_trial_remove(tune_controller, trial)  # a final score belongs to no rung


class _Handout(Dispatcher):
    def __init__(self, agenda: Agenda, concurrency: int, folder: Path) -> None:
        super().__init__()
        self.agenda, self.concurrency, self.folder = agenda, concurrency, folder
        self.running: dict[str, tuple[str, Path]] = {}

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self.concurrency:
            return None
        if (chosen := self.agenda.next()) is None:
            return self.FINISHED
        name, work, prunable = chosen
        # Through a file: Tune keeps every config, and with it any object that the config refers to.
        self.running[trial_id] = name, self.folder / f"{trial_id}.pickle"
        self.running[trial_id][1].write_bytes(pickle.dumps(work))
        return {"work": str(self.running[trial_id][1]), "prunable": prunable}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if not result.get("error"):
            update = Update(None if result["final"] else result["progress"], result["score"])
            self.agenda.update(self.running[trial_id][0], update)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if result:
            self.on_trial_result(trial_id, result)
        lost = "Its process was lost three times; it may have run out of memory."
        name, file = self.running.pop(trial_id)
        file.unlink()
        self.agenda.end(name, lost if error else result.get("error"))


class _Trial(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self._updates: Iterator[Update] | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._updates = None
        return True

    def step(self) -> dict[str, Any]:
        try:
            self._updates = self._updates or pickle.loads(Path(self.config["work"]).read_bytes()).run()
            progress, score = next(self._updates)
        except Exception as error:  # the campaign goes on, and so does this actor
            traceback.print_exc()
            cause = str(error) if isinstance(error, DuoscopeError) else f"{type(error).__name__}: {error}"
            return {"progress": 100, "score": 0.0, "error": cause, "done": True}
        final = progress is None
        return {"progress": 100 if final else progress, "score": score, "final": final, "done": final}
