"""`mlflow.db`, the workspace's SQLite file: making it, checking it, and reading it where it cannot be written."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from duoscope.errors import DuoscopeError
from duoscope.host.workspace import FREE_SPACE, atomically, home, locked, temporary_folder, workspace
from duoscope.tracking.addresses import artifacts_folder, relocate_store

_BUSY_SECONDS = 20

#: A file's inode, size and time of change, or None if it is absent.
FileState = tuple[int, int, int] | None


class StoreError(DuoscopeError):
    """The MLflow store failed, which says nothing of what it holds."""


def database_file() -> Path:
    return home() / "mlflow.db"


def write_ahead_log(file: Path) -> Path:
    """Where SQLite keeps the changes that it has yet to move into `file`."""
    return file.with_name(f"{file.name}-wal")


def uri_of(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def state_of(file: Path) -> FileState:
    try:
        status = file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def connect(file: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(file, timeout=_BUSY_SECONDS))


def create_if_absent() -> None:
    """Make the tables in a scratch file: MLflow cannot recover from a kill half-way through its migrations."""
    if state_of(database_file()):
        return
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with locked("store"):
        if state_of(database_file()):
            return
        with atomically(workspace() / database_file().name) as scratch:
            SqlAlchemyStore(uri_of(scratch), artifacts_folder().as_uri()).engine.dispose()
            with connect(scratch) as database:
                database.execute("PRAGMA journal_mode=WAL")  # readers and a writer then do not block each other
            # SQLite would apply a lost store's log to the new one.
            with suppress(FileNotFoundError):
                write_ahead_log(database_file()).replace(home() / "lost-mlflow.db-wal")


def check(*, relocate: bool) -> str | None:
    """Why the store cannot be written, or None if it can. A damaged one is a `StoreError`."""
    if not (os.access(home(), os.W_OK) and os.access(database_file(), os.W_OK)):
        return f"The workspace {home()} is read-only. Make it writable, or set DUOSCOPE_HOME to a copy of it."
    try:
        with connect(database_file()) as database:
            # An empty file is a valid database, in which MLflow would start a new store without a word.
            database.execute("SELECT count(*) FROM model_versions")
            if relocate:
                relocate_store(database)
    except sqlite3.Error as error:
        if _is_damage(error):
            raise explained(error) from error
        return str(explained(error))
    return None


def snapshot() -> Path:
    """A private copy of the store to read from. SQLite cannot even read one without writing beside it."""
    copy = temporary_folder("store") / database_file().name
    with atomically(copy) as scratch:
        _copy_with_log(database_file(), scratch)
        with connect(scratch) as database:
            database.execute("PRAGMA journal_mode=DELETE")  # takes the log in
            relocate_store(database)
    return copy


def _copy_with_log(source: Path, target: Path) -> None:
    """Another machine or user may be writing. The log only grows until it is moved into the file, which shows."""
    while True:
        before = state_of(source)
        shutil.copyfile(source, target)
        write_ahead_log(target).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(write_ahead_log(source), write_ahead_log(target))
        if state_of(source) == before:
            return


def checkpoint() -> None:
    """Move every change from the log into `mlflow.db`, so that a copy of that one file is whole."""
    with connect(database_file()) as database:
        relocate_store(database)
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _code(error: sqlite3.Error) -> int:
    """SQLite's primary result code."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_damage(error: sqlite3.Error) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "no such table" in str(error)


def explained(error: sqlite3.Error) -> StoreError:
    """SQLite's error, with its mend."""
    file = database_file()
    if _is_damage(error):
        return StoreError(
            f"{file} is damaged or cut short ({error}). Restore it from a backup, or move it away to start a new one. "
            f"The models are not in it: each opens by its folder, {home()}/artifacts/NAME/RUN/artifacts/model."
        )
    if _code(error) == sqlite3.SQLITE_FULL or shutil.disk_usage(home()).free < 2**20:
        return StoreError(f"Cannot write {file}: the disk is full. {FREE_SPACE}")
    return StoreError(f"Cannot use {file}: {error}. Check the disk and the file's permissions, and try again.")
