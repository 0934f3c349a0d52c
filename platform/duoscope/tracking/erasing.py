"""Deleting metrics whose names identify a patient. MLflow has no call for it, so only the workspace's store can."""

import sqlite3
from collections.abc import Collection

from duoscope.tracking import database
from duoscope.tracking.runs import Run
from duoscope.tracking.store import flush, reading


def metric_names(run: Run) -> list[str]:
    with reading() as store:
        return list(store.get_run(run.id).data.metrics)


def delete_metrics(run: Run, names: Collection[str]) -> None:
    """Delete metrics from the workspace's store. Their bytes may stay in its file until `compact_store`."""
    rows = [(run.id, name) for name in names]
    try:
        with database.connect(database.database_file()) as connection, connection:
            connection.executemany("DELETE FROM metrics WHERE run_uuid = ? AND key = ?", rows)
            connection.executemany("DELETE FROM latest_metrics WHERE run_uuid = ? AND key = ?", rows)
    except sqlite3.Error as error:
        raise database.explained(error) from error


def compact_store() -> None:
    """Write the workspace's store anew, so that neither it nor its log has a byte of what was deleted."""
    flush()
    try:
        with database.connect(database.database_file()) as connection:
            connection.execute("VACUUM")
    except sqlite3.Error as error:
        raise database.explained(error) from error
    flush()
