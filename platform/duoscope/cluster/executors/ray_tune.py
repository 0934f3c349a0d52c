"""A campaign's trials on Ray Tune: a `Searcher` asks the campaign for them, and a `Stopper` prunes them.

Tune places the trials, reuses their actors and notices lost ones. The campaign keeps its own record for resuming,
so Tune's folder is scratch.
"""

import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import tune
from ray.tune.logger import JsonLoggerCallback
from ray.tune.search import Searcher

from duoscope.cluster.executors.campaign import Campaign, Failure, Progress, Result, TrialRequest
from duoscope.cluster.executors.ray_trial_actor import PackedTrial, TrialActor, TrialPacker, event_of
from duoscope.cluster.placement import Placement
from duoscope.cluster.runtime import quietly
from duoscope.host.environment import environment
from duoscope.host.signals import DeferredErrors

#: A trial fails once its process has been lost this many times.
MOST_LOSSES = 4


def run_on_tune(campaign: Campaign, placement: Placement) -> None:
    """`Executor.run_trials` on the running Ray.

    An exception that passes through Tune leaves its actors holding their CPUs, and on a Ray that lives on, the next
    job would wait for ever. So an error or a Ctrl-C is held back while Tune stops in its own way, and raised after.
    """
    shared = {key: ray.put(value) for key, value in campaign.shared.items()}
    trainable: Any = tune.with_parameters(TrialActor, shared=shared)
    trainable = tune.with_resources(trainable, tune.PlacementGroupFactory([dict(placement.trial)]))
    switches = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C must end the job, not just the search
        "TUNE_GLOBAL_CHECKPOINT_S": "86400",
        "TUNE_MAX_PENDING_TRIALS_PG": str(placement.concurrency),
    }
    with (
        environment(switches),
        TemporaryDirectory(prefix="duoscope-tune-", ignore_cleanup_errors=True) as scratch,
        quietly("ray.tune"),
        closing(TrialPacker()) as packer,
        DeferredErrors() as errors,
        _registered(_TrialTracker(campaign, placement, packer, errors)) as key,
    ):
        tuning = tune.TuneConfig(
            search_alg=_CampaignSearcher(key),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        )
        running = tune.RunConfig(
            name="trials",
            storage_path=scratch,
            verbose=0,
            stop=_CampaignStopper(key),
            callbacks=[JsonLoggerCallback()],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        )
        tune.Tuner(trainable, tune_config=tuning, run_config=running).fit()


@dataclass
class _RunningTrial:
    name: str
    packed: PackedTrial
    outcome: Result | Failure | None = None


class _TrialTracker:
    """Matches Tune's trial ids with the campaign's trials, and runs a trial again if its actor is lost.

    Tune's own retries would miss an actor that is lost between two trials.
    """

    def __init__(self, campaign: Campaign, placement: Placement, packer: TrialPacker, errors: DeferredErrors) -> None:
        self.errors = errors
        self.running: dict[str, _RunningTrial] = {}
        self._campaign = campaign
        self._most_running = placement.concurrency + placement.queued
        self._packer = packer
        self._lost: list[_RunningTrial] = []
        self._losses: Counter[str] = Counter()

    def start(self, trial_id: str) -> PackedTrial | None:
        """The trial that is to run under this id, if one can start now."""
        if len(self.running) >= self._most_running:
            return None
        trial = self._lost.pop() if self._lost else self._pack(self._campaign.ask())
        if trial is None:
            return None
        self.running[trial_id] = trial
        return trial.packed

    def _pack(self, request: TrialRequest | None) -> _RunningTrial | None:
        return None if request is None else _RunningTrial(request.name, self._packer.pack(request))

    def report(self, trial_id: str, event: Progress | Result | Failure) -> bool:
        """Whether the trial goes on."""
        trial = self.running[trial_id]
        if isinstance(event, Progress):
            return self._campaign.on_progress(trial.name, event)
        trial.outcome = event
        return False

    def end(self, trial_id: str, *, lost: bool) -> None:
        trial = self.running.pop(trial_id)
        if lost:
            self._losses[trial.name] += 1
            if self._losses[trial.name] < MOST_LOSSES:
                self._lost.append(trial)
                return
            trial.outcome = Failure(f"Its process was lost {MOST_LOSSES} times; it may have run out of memory.")
        self._packer.discard(trial.packed)
        self._campaign.on_end(trial.name, trial.outcome)


#: Tune pickles its searcher and its stopper, and a campaign holds open runs and files. So they hold a key to this.
_trackers: dict[str, _TrialTracker] = {}


@contextmanager
def _registered(tracker: _TrialTracker) -> Iterator[str]:
    key = uuid.uuid4().hex
    _trackers[key] = tracker
    try:
        yield key
    finally:
        del _trackers[key]


class _CampaignSearcher(Searcher):
    def __init__(self, key: str) -> None:
        super().__init__()
        self._key = key

    def suggest(self, trial_id: str) -> Any:
        tracker = _trackers[self._key]
        packed = tracker.errors.call(lambda: tracker.start(trial_id))
        if packed is not None:
            return {"trial": packed}
        return None if tracker.running and not tracker.errors.pending else self.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        tracker = _trackers[self._key]
        tracker.errors.call(lambda: tracker.end(trial_id, lost=error))


class _CampaignStopper(tune.Stopper):
    def __init__(self, key: str) -> None:
        self._key = key

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        tracker = _trackers[self._key]
        goes_on = tracker.errors.call(lambda: tracker.report(trial_id, event_of(result)))
        return not goes_on

    def stop_all(self) -> bool:
        return _trackers[self._key].errors.pending
