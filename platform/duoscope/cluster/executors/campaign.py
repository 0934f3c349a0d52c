"""The `Campaign` interface: a search that asks an executor for trials, and is told how each went."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from duoscope.errors import DuoscopeError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    """A trial's score part of the way through."""

    percent: int
    score: float


@dataclass(frozen=True)
class Result:
    """What a trial found: a number, or lists of them."""

    value: Any


@dataclass(frozen=True)
class Failure:
    """Why a trial has no result."""

    cause: str


class TrialWork(Protocol):
    """One evaluation of an objective. On Ray, it is pickled and runs in another process."""

    def run(self, shared: Any) -> Iterator[Progress | Result]:
        """Yield any `Progress`, and last the `Result`. `shared` is the object that the trial's request names."""


@dataclass(frozen=True)
class TrialRequest:
    #: What the campaign knows the trial by.
    name: str
    work: TrialWork
    #: The key in `Campaign.shared` of the object that the work is given, if any.
    shared_key: str | None = None


class Campaign(ABC):
    """Decides which trials run. It stays in the job's own process, and keeps whatever must outlast a kill."""

    def __init__(self) -> None:
        #: Large objects that many trials read. Each is sent to a worker once, and not with every trial.
        self.shared: dict[str, Any] = {}

    @abstractmethod
    def ask(self) -> TrialRequest | None:
        """The next trial, or None to wait for a running one to end. With none running, None ends the search."""

    def on_progress(self, name: str, progress: Progress) -> bool:
        """Whether the trial is to go on. If not, it is pruned."""
        return True

    @abstractmethod
    def on_end(self, name: str, outcome: Result | Failure | None) -> None:
        """Called once for each trial. The outcome of a pruned trial is None."""


def trial_events(work: TrialWork, shared: Any) -> Iterator[Progress | Result | Failure]:
    """Run a trial. An error becomes its `Failure`, so that the campaign decides whether to go on."""
    try:
        yield from work.run(shared)
    except Exception as error:
        yield failure_of(error)


def failure_of(error: Exception) -> Failure:
    """The error in one line. Its traceback goes to the log."""
    _log.info("A trial failed", exc_info=error)
    if isinstance(error, DuoscopeError):
        return Failure(str(error))
    return Failure(f"{type(error).__name__}: {error}")
