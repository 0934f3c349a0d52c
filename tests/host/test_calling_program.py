"""The library leaves the process of the program that calls it as it was."""

import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from duoscope.host.environment import environment
from duoscope.host.logs import logging_to_file
from tests.support import read_rows, write_rows


def changes_made_by(calls, folder, phantoms):
    """In a new process, where every library is yet to be imported."""
    rows = read_rows(phantoms)[:40]
    write_rows(folder / "items.csv", rows)
    shutil.copy(rows[0]["image"], folder / "scan.png")
    variables = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("calling_program.py"), folder, *calls],
        env=variables | {"DUOSCOPE_HOME": str(folder / "workspace")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.services
def test_no_call_changes_the_programs_settings(tmp_path, phantoms):
    in_place = ["inspect", "build", "classify", "search", "evaluate", "embed", "train", "classify with a network"]
    assert changes_made_by([*in_place, "train on Ray", "tune"], tmp_path, phantoms) == {}
    assert "optuna" in (tmp_path / "workspace/logs/duoscope.log").read_text()
    # And with the libraries first imported by a model, not by a job.
    assert changes_made_by(["classify", "search", "classify with a network"], tmp_path, phantoms) == {}


def test_overlapping_blocks_give_a_variable_back_when_the_last_ends(monkeypatch):
    monkeypatch.setenv("DUOSCOPE_TEST_VARIABLE", "own")
    first = environment({"DUOSCOPE_TEST_VARIABLE": "first"})
    first.__enter__()
    with environment({"DUOSCOPE_TEST_VARIABLE": "second"}):
        first.__exit__(None, None, None)
        assert os.environ["DUOSCOPE_TEST_VARIABLE"] == "second"
    assert os.environ["DUOSCOPE_TEST_VARIABLE"] == "own"


def test_a_library_logs_to_the_workspace_only_within_the_block(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path))
    with logging_to_file("library"):
        logging.getLogger("library").warning("within")
    logging.getLogger("library").warning("afterwards")
    assert caplog.messages == ["afterwards"]
    assert (tmp_path / "logs/duoscope.log").read_text().endswith("library WARNING within\n")


@pytest.mark.parametrize("obstacle", ["logs", "logs/duoscope.log/file"])
def test_a_log_that_cannot_be_written_is_dropped_in_silence(tmp_path, monkeypatch, capsys, obstacle):
    (tmp_path / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / obstacle).touch()
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path))
    with logging_to_file("library"):
        logging.getLogger("library").warning("lost")
    assert capsys.readouterr().err == ""
