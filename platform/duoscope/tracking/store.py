"""The MLflow store: the user's server, or SQLite in the workspace."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from typing import Any
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient

from duoscope.host.progress import log_to_file
from duoscope.host.workspace import atomically, workspace


def is_in_workspace() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri() -> str:
    return (
        f"sqlite:///{quote(str(workspace() / 'mlflow.db'))}" if is_in_workspace() else os.environ["MLFLOW_TRACKING_URI"]
    )


def store_lock() -> FileLock:
    """Held over the steps that MLflow does not make atomic between processes."""
    return FileLock(workspace() / "mlflow.lock")


def client() -> MlflowClient:
    return _connect(tracking_uri())


def every_page(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        yield from (page := search(page_token=page.token))


@cache
def _connect(uri: str) -> MlflowClient:
    log_to_file("mlflow", "alembic")
    with store_lock():
        if is_in_workspace() and not (workspace() / "mlflow.db").exists():
            _create_store()
        connection = MlflowClient(uri, uri)
        if is_in_workspace():
            connection.search_registered_models(max_results=1)  # the registry checks its tables on first use
    return connection


def _create_store() -> None:
    """Make the tables in a scratch file: MLflow cannot recover from a kill half-way through its migrations."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with atomically(workspace() / "mlflow.db") as scratch:
        SqlAlchemyStore(f"sqlite:///{quote(str(scratch))}", workspace("artifacts").as_uri()).engine.dispose()
        with closing(sqlite3.connect(scratch)) as database:
            database.execute("PRAGMA journal_mode=WAL")  # readers and a writer then do not block each other
