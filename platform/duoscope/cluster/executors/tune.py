"""Ray Tune over work that the driver hands out and hears back from. Tune's own folder is scratch."""

import traceback
from collections import Counter
from collections.abc import Callable, Hashable
from tempfile import TemporaryDirectory
from typing import Any

from ray import tune
from ray.tune.execution.tune_controller import TuneController
from ray.tune.logger import JsonLoggerCallback
from ray.tune.schedulers import TrialScheduler
from ray.tune.search import Searcher

from duoscope.cluster.runtime import environment, quietly

MOST_LOSSES = 4


class Dispatcher(Searcher):
    """A searcher that lives and dies with the driver: what must outlast a kill is kept by its callers.

    It also hands out again the work of a lost actor. Tune's own retries skip an actor that is lost between two trials.
    """

    def __init__(self) -> None:
        super().__init__()
        self._losses: Counter[Hashable] = Counter()

    def may_retry(self, work: Hashable) -> bool:
        self._losses[work] += 1
        return self._losses[work] < MOST_LOSSES

    def save(self, checkpoint_path: str) -> None:
        pass

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "") -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return Searcher, ()  # Tune pickles its settings, for a restore that we never ask for


def run_trials(
    trainable: type[tune.Trainable] | Callable[..., Any],
    dispatcher: Dispatcher,
    concurrency: int,
    scheduler: TrialScheduler | None = None,
) -> tune.ResultGrid:
    """Run trials on reused actors until the dispatcher has no more."""
    switches = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C must end the job, not just the search
        "TUNE_GLOBAL_CHECKPOINT_S": "86400",
        "TUNE_MAX_PENDING_TRIALS_PG": str(concurrency),
    }
    with (
        environment(switches),
        TemporaryDirectory(prefix="duoscope-tune-", ignore_cleanup_errors=True) as scratch,
        quietly("ray.tune"),
    ):
        tuning = tune.TuneConfig(
            search_alg=dispatcher,
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        )
        running = tune.RunConfig(
            name="trials",
            storage_path=scratch,
            verbose=0,
            callbacks=[JsonLoggerCallback()],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        )
        try:
            return tune.Tuner(trainable, tune_config=tuning, run_config=running).fit()
        except BaseException as error:
            _release_actors(error)
            raise


def _release_actors(error: BaseException) -> None:
    """Tune leaves its actors running when it is broken off. On a Ray that lives on, the next job would wait for ever.

    It has no call for this, and its controller can be reached only through the traceback.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if isinstance(controller := frame.f_locals.get("self"), TuneController):
            controller._actor_manager.cleanup()
            return
