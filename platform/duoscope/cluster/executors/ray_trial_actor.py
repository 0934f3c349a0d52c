"""The actor that runs trials for Ray Tune, and how a trial's work gets to it and its events get back."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import ray
from ray import cloudpickle, tune

from duoscope.cluster.executors.campaign import Failure, Progress, Result, TrialRequest, failure_of, trial_events
from duoscope.cluster.nodes import beside_the_driver

#: Tune keeps every trial's config to the end, and whatever it refers to. Work above this size is kept out of it.
_MOST_BYTES_IN_A_CONFIG = 4096


@dataclass(frozen=True)
class PackedTrial:
    """A trial as Tune's config carries it: with its pickled work, or with the name of the store that has it."""

    name: str
    shared_key: str | None
    pickled: bytes = field(default=b"", repr=False)
    store_name: str | None = None

    def unpack(self) -> Any:
        if self.store_name is None:
            return cloudpickle.loads(self.pickled)
        references: Any = ray.get(ray.get_actor(self.store_name).get.remote(self.name))
        return cloudpickle.loads(ray.get(references[0]))


class TrialPacker:
    """Packs trials in the job's own process. Large work stays in Ray's object store only until its trial ends."""

    def __init__(self) -> None:
        self._store_name = uuid.uuid4().hex
        self._store: Any = None

    def pack(self, request: TrialRequest) -> PackedTrial:
        pickled = cloudpickle.dumps(request.work)
        if len(pickled) <= _MOST_BYTES_IN_A_CONFIG:
            return PackedTrial(request.name, request.shared_key, pickled)
        if self._store is None:
            self._store = _start_work_store(self._store_name)
        ray.get(self._store.put.remote(request.name, [ray.put(pickled)]))
        return PackedTrial(request.name, request.shared_key, store_name=self._store_name)

    def discard(self, packed: PackedTrial) -> None:
        if packed.store_name is not None:
            self._store.put.remote(packed.name, [])

    def close(self) -> None:
        if self._store is not None:
            ray.kill(self._store)


def _start_work_store(name: str) -> Any:
    class WorkStore:  # local, so that its process need not import this module, and with it Tune
        def __init__(self) -> None:
            self.references: dict[str, list[Any]] = {}

        def put(self, trial: str, references: list[Any]) -> None:
            self.references[trial] = references

        def get(self, trial: str) -> list[Any]:
            return self.references[trial]

    return ray.remote(WorkStore).options(name=name, **beside_the_driver()).remote()


class TrialActor(tune.Trainable):
    """Runs one trial after another. Each of Tune's steps takes a trial to its next event."""

    def setup(self, config: dict[str, Any], shared: Any = None) -> None:
        self._events: Iterator[Progress | Result | Failure] | None = None
        # A shared object may cache much, as an SVM's rows do their distances, so only the last two are kept.
        self._shared = lru_cache(2)(lambda key: None if key is None else ray.get(shared[key]))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._events = None
        return True

    def step(self) -> dict[str, Any]:
        if self._events is None:
            packed: PackedTrial = self.config["trial"]
            try:
                self._events = trial_events(packed.unpack(), self._shared(packed.shared_key))
            except Exception as error:  # such as a plug-in that this node lacks
                return _report_of(failure_of(error))
        return _report_of(next(self._events))


_EVENTS: dict[str, Any] = {kind.__name__: kind for kind in (Progress, Result, Failure)}


def _report_of(event: Progress | Result | Failure) -> dict[str, Any]:
    """Tune writes reports as JSON, so an event goes as its class's name and its fields."""
    return {"event": type(event).__name__, "fields": vars(event)}


def event_of(report: dict[str, Any]) -> Progress | Result | Failure:
    return _EVENTS[report["event"]](**report["fields"])
