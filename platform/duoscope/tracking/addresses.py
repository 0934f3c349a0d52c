"""The addresses of runs' files. MLflow stores them whole, but a workspace may be copied, moved or restored.

In a workspace, a run's files are always in `artifacts/EXPERIMENT/RUN_ID/artifacts`. So the end of an address says
where they are now, whatever path the workspace had when the address was stored.
"""

import re
import sqlite3
from pathlib import Path

from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from duoscope.host.workspace import home

_OF_RUN = re.compile(r"file://.*/artifacts/(?P<end>[^/]+/[0-9a-f]{32}/artifacts(/model)?)")
_OF_EXPERIMENT = re.compile(r"file://.*/artifacts/(?P<end>[^/]+)")

#: An experiment that a user made with a location of their own is left as it is.
_OWN_EXPERIMENTS = """
    SELECT experiment_id FROM experiments WHERE artifact_location LIKE '%/artifacts/' || experiment_id
    UNION SELECT experiment_id FROM runs JOIN tags USING (run_uuid) WHERE key = 'duoscope.kind'
"""
_OWN_RUNS = f"SELECT run_uuid FROM runs WHERE experiment_id IN ({_OWN_EXPERIMENTS})"

#: Each table and column that holds addresses, their form, and the rows that are the workspace's own.
_COLUMNS = (
    ("experiments", "artifact_location", _OF_EXPERIMENT, f"experiment_id IN ({_OWN_EXPERIMENTS})"),
    ("runs", "artifact_uri", _OF_RUN, f"experiment_id IN ({_OWN_EXPERIMENTS})"),
    ("model_versions", "source", _OF_RUN, f"run_id IN ({_OWN_RUNS})"),
    ("model_versions", "storage_location", _OF_RUN, f"run_id IN ({_OWN_RUNS})"),
)


def artifacts_folder() -> Path:
    """Links are resolved, so that one workspace has one address however its path is spelt."""
    return home().resolve() / "artifacts"


def local_folder(address: str) -> Path | None:
    """The folder that an address stands for, or None if its files are on a server."""
    if is_local_uri(address, is_tracking_or_registry_uri=False):
        return Path(local_file_uri_to_path(address))
    return None


def relocated(address: str, form: re.Pattern[str] = _OF_RUN) -> str:
    """An address from the workspace's store, as it is where the workspace is now."""
    found = form.fullmatch(address)
    return f"{artifacts_folder().as_uri()}/{found['end']}" if found else address


def relocate_store(database: sqlite3.Connection) -> None:
    """Bring the stored addresses up to date, for MLflow's own tools: its UI, and `mlflow.pyfunc.load_model`."""
    changes = []
    here = f"{artifacts_folder().as_uri()}/"
    for table, column, form, is_own in _COLUMNS:
        elsewhere = f"SELECT {column}, rowid FROM {table} WHERE instr({column}, ?) != 1 AND {is_own}"
        for address, row in database.execute(elsewhere, [here]).fetchall():
            if form.fullmatch(address):
                changes.append((f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [relocated(address, form), row]))
    with database:
        for statement, values in changes:
            database.execute(statement, values)
