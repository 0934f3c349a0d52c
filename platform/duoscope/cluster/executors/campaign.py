"""A campaign's trials on Ray Tune, pruned by ASHA."""

import copy
import traceback
import uuid
from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from duoscope.cluster.executors.tune import MOST_LOSSES, Dispatcher, run_trials
from duoscope.cluster.nodes import beside_the_driver
from duoscope.cluster.placement import Placement
from duoscope.errors import DuoscopeError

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

    def move_on(self) -> bool:
        """Called once all trials so far have ended. Returns whether `next` now has more."""

    def update(self, name: str, update: Update) -> None: ...

    def end(self, name: str, error: str | None) -> None:
        """A trial that ends with neither a final score nor an error was pruned."""


def run_campaign(agenda: Agenda, placement: Placement, earlier: Iterable[Mapping[int, float]]) -> None:
    """`earlier` holds the scores, by progress, of the trials from before a kill. ASHA takes them into account."""
    scheduler = _Asha("progress", "score", "max", max_t=101, grace_period=RUNGS[0], reduction_factor=_KEEP_ONE_IN)
    for number, curve in enumerate(earlier):
        stand_in: Any = SimpleNamespace(trial_id=f"earlier-{number}", config={"prunable": False})
        scheduler.on_trial_add(None, stand_in)  # type: ignore[arg-type]
        for progress, score in sorted(curve.items()):
            scheduler.on_trial_result(None, stand_in, {"progress": progress, "score": score})
    trainable = tune.with_resources(_Trial, tune.PlacementGroupFactory([dict(placement.trial)]))
    handout = _Handout(agenda, placement.concurrency)
    try:
        run_trials(trainable, handout, placement.concurrency, scheduler)
    finally:
        ray.kill(handout.shelf)


class _Asha(ASHAScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if result["progress"] >= 100:  # the costly part is done
            return self.CONTINUE
        verdict = super().on_trial_result(tune_controller, trial, result)
        return verdict if trial.config["prunable"] else self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        self.on_trial_remove(tune_controller, trial)  # a final score belongs to no rung


def _shelf() -> type:
    class Shelf:  # local, so that its process need not import this module, and with it Tune
        def __init__(self) -> None:
            self.held: dict[str, list[Any]] = {}

        def put(self, key: str, references: list[Any]) -> None:
            self.held[key] = references

        def get(self, key: str) -> list[Any]:
            return self.held[key]

    return Shelf


class _Handout(Dispatcher):
    def __init__(self, agenda: Agenda, concurrency: int) -> None:
        super().__init__()
        self.agenda, self.concurrency, self.name = agenda, concurrency, uuid.uuid4().hex
        self.running: dict[str, dict[str, Any]] = {}
        self.lost: list[dict[str, Any]] = []
        # Trials fetch their work from here: Tune keeps every config, and with it any object that it refers to.
        self.shelf: Any = ray.remote(_shelf()).options(name=self.name, **beside_the_driver()).remote()

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self.concurrency:
            return None
        if self.lost:
            config = self.lost.pop()
        elif chosen := self.agenda.next():
            config = {"shelf": self.name, "work": chosen[0], "prunable": chosen[2]}
            ray.get(self.shelf.put.remote(chosen[0], [ray.put(chosen[1])]))
        elif self.running:
            return None
        else:
            return self.suggest(trial_id) if self.agenda.move_on() else self.FINISHED
        self.running[trial_id] = config
        return dict(config)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if not result.get("error"):
            update = Update(None if result["final"] else result["progress"], result["score"])
            self.agenda.update(self.running[trial_id]["work"], update)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if result:
            self.on_trial_result(trial_id, result)
        config = self.running.pop(trial_id)
        if error and self.may_retry(config["work"]):
            self.lost.append(config)
            return
        self.shelf.put.remote(config["work"], [])
        lost = f"Its process was lost {MOST_LOSSES} times; it may have run out of memory."
        self.agenda.end(config["work"], lost if error else result.get("error"))


class _Trial(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self._updates: Iterator[Update] | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._updates = None
        return True

    def _work(self) -> Work:
        held: Any = ray.get(ray.get_actor(self.config["shelf"]).get.remote(self.config["work"]))
        return copy.deepcopy(ray.get(held[0]))  # Ray's own arrays cannot be written to

    def step(self) -> dict[str, Any]:
        try:
            self._updates = self._updates or self._work().run()
            progress, score = next(self._updates)
        except Exception as error:  # the campaign goes on, and so does this actor
            traceback.print_exc()
            cause = str(error) if isinstance(error, DuoscopeError) else f"{type(error).__name__}: {error}"
            return {"progress": 100, "score": 0.0, "error": cause, "done": True}
        final = progress is None
        return {"progress": 100 if final else progress, "score": score, "final": final, "done": final}
