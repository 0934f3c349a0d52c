"""The MLflow store: the user's server, or SQLite in the workspace. Every call of MLflow is in one of its blocks."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

from duoscope.errors import DuoscopeError, redacted
from duoscope.host.workspace import DiskError, home, is_read_only, locked
from duoscope.tracking import database, quiet_mlflow
from duoscope.tracking.addresses import relocated
from duoscope.tracking.database import StoreError

Entity = TypeVar("Entity")
_SQLITE = "sqlite:///"


def is_in_workspace() -> bool:
    """Whether the store is the workspace's own. A user of MLflow's tools may have named that one in the variable."""
    given = os.environ.get("MLFLOW_TRACKING_URI", "")
    if given.startswith(_SQLITE):
        return Path(unquote(given.removeprefix(_SQLITE))).resolve() == database.database_file().resolve()
    return not given


def tracking_uri() -> str:
    return database.uri_of(database.database_file()) if is_in_workspace() else os.environ["MLFLOW_TRACKING_URI"]


def current_address(stored: str) -> str:
    """Where the files are now that the store has at the address `stored`."""
    return relocated(stored) if is_in_workspace() else stored


@contextmanager
def reading() -> Iterator[MlflowClient]:
    """A client for the block. A failure of MLflow's that the block does not handle becomes a `StoreError`."""
    with _calling_mlflow():
        yield _workspace_store(home()).open() if is_in_workspace() else _server(tracking_uri())


@contextmanager
def writing() -> Iterator[MlflowClient]:
    """As `reading`, but refused if the workspace's store cannot be written."""
    with _calling_mlflow():
        yield _workspace_store(home()).open(to_write=True) if is_in_workspace() else _server(tracking_uri())


def client() -> MlflowClient:
    """MLflow's own client, with its own errors."""
    with reading() as store:
        return store


def flush() -> None:
    """After a job or a change of the registry: leave the workspace fit to be copied."""
    if is_in_workspace():
        with _calling_mlflow():
            _workspace_store(home()).close()
            database.checkpoint()


def every_page(search: Callable[..., PagedList[Entity]]) -> list[Entity]:
    page = search()
    found = list(page)
    while page.token:
        page = search(page_token=page.token)
        found += page
    return found


def is_absent(error: MlflowException) -> bool:
    """Whether the store answered that there is no such thing. An unknown alias is an invalid value to MLflow."""
    return error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")


@contextmanager
def _calling_mlflow() -> Iterator[None]:
    try:
        with quiet_mlflow():
            yield
    except DuoscopeError:
        raise
    except Exception as error:
        message = _explained(error)
        if message is None:
            raise
        raise message from error


def _explained(error: Exception) -> DuoscopeError | None:
    """MLflow and SQLAlchemy wrap what went wrong in errors of their own."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, sqlite3.Error) and is_in_workspace():
            return database.explained(cause)
        cause = cause.__cause__
    if isinstance(error, OSError) and error.errno:
        return DiskError.of(error)
    if isinstance(error, MlflowException | OSError):  # a failed HTTP request is an OSError too
        return StoreError(redacted(f"The MLflow store at {tracking_uri()} failed: {error}"))
    return None


@cache
def _server(uri: str) -> MlflowClient:
    # The URI may name a database, whose tables the first client makes.
    with nullcontext() if is_read_only() else locked("store"):
        return MlflowClient(uri, uri)


class _WorkspaceStore:
    """This process's client of `mlflow.db`. It starts afresh when the file changes, since it may have been restored."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._clients: dict[Path, MlflowClient] = {}
        self._client: MlflowClient | None = None
        self._state: list[database.FileState] = []
        self._why_unwritable: str | None = None

    def open(self, *, to_write: bool = False) -> MlflowClient:
        with self._lock:
            is_outdated = self._state != self._current_state()
            if self._client is None or is_outdated or (to_write and self._why_unwritable):
                self._client = self._reopen()
            if to_write and self._why_unwritable:
                raise StoreError(self._why_unwritable)
            return self._client

    def close(self) -> None:
        with self._lock:
            self._client = None
            for client in self._clients.values():
                # MLflow has no public way to let go of a database.
                stores: list[Any] = [client._tracking_client.store, client._get_registry_client().store]
                for store in stores:
                    store.engine.dispose()

    def _current_state(self) -> list[database.FileState]:
        """A snapshot also goes out of date when others add to the store's log."""
        file = database.database_file()
        watched = [file, database.write_ahead_log(file)] if self._why_unwritable else [file]
        return [database.state_of(path) for path in watched]

    def _reopen(self) -> MlflowClient:
        self.close()
        database.create_if_absent()
        file = database.database_file()
        self._why_unwritable = database.check(relocate=file not in self._clients)
        self._state = self._current_state()
        if self._why_unwritable:
            file = database.snapshot()
        if file not in self._clients:
            # A newer MLflow migrates the tables now, which two processes must not do at once.
            with nullcontext() if self._why_unwritable else locked("store"):
                client = MlflowClient(database.uri_of(file), database.uri_of(file))
                client.search_registered_models(max_results=1)  # the registry checks its tables on first use
            self._clients[file] = client
        return self._clients[file]


@cache
def _workspace_store(for_workspace: Path) -> _WorkspaceStore:
    return _WorkspaceStore()
