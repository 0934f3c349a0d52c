"""What every use of Ray Tune here shares: no files in the user's home, and no output but ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from ray import tune
from ray.tune.logger import JsonLoggerCallback

from duoscope.cluster.runtime import environment, quietly


@contextmanager
def quiet_tune(callback: tune.Callback, concurrency: int) -> Iterator[tune.RunConfig]:
    """Results reach the driver through `callback`, so Tune's own folder is scratch."""
    switches = {
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Ctrl-C must end the job, not just the search
        "TUNE_GLOBAL_CHECKPOINT_S": "3600",
        "TUNE_MAX_PENDING_TRIALS_PG": str(concurrency),
    }
    with (
        environment(switches),
        TemporaryDirectory(prefix="duoscope-tune-", ignore_cleanup_errors=True) as scratch,
        quietly("ray.tune"),
    ):
        yield tune.RunConfig(
            name="trials",
            storage_path=scratch,
            verbose=0,
            callbacks=[callback, JsonLoggerCallback()],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            failure_config=tune.FailureConfig(max_failures=2),
        )
