import sys
from pathlib import Path

import pytest

from tests.support import command, read_rows, write_rows


def imported_by(*arguments, monkeypatch, status=0):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = command(*arguments)
    assert done.returncode == status, done.stderr[-2000:]
    lines = done.stderr.splitlines()
    modules = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time")}
    assert "duoscope" in modules
    return modules


def test_help_and_usage_errors_import_nothing_heavy(monkeypatch):
    heavy = {"torch", "ray", "mlflow", "numpy"}
    assert imported_by("--help", monkeypatch=monkeypatch).isdisjoint(heavy)
    assert imported_by("build", monkeypatch=monkeypatch, status=2).isdisjoint(heavy)


def test_asking_imports_neither_ray_nor_torch(built, phantoms, monkeypatch):
    assert imported_by("search", "phantoms:1", "--text", "cyst", monkeypatch=monkeypatch).isdisjoint({"ray", "torch"})
    assert imported_by("inspect", phantoms, monkeypatch=monkeypatch).isdisjoint({"ray", "torch", "mlflow"})
    image = read_rows(phantoms)[0]["image"]
    assert imported_by("classify", "phantoms:1", image, monkeypatch=monkeypatch).isdisjoint({"ray", "torch"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["build", "nowhere.csv", "--name", "n"], "nowhere.csv does not exist"),
        (["build", "a.csv", "--name", "a b"], "cannot name a model"),
        (["build", "a.csv", "--name", "n", "--set", "svm.fold=3"], "Did you mean 'folds'"),
        (["search", "phantom", "--text", "cyst"], "Did you mean 'phantoms'"),
        (["classify", "./not/a/model", "a.png"], "is not a Duoscope model"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(built, arguments, message):
    done = command(*arguments, "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_a_bad_image_stops_the_build_before_ray_starts(tmp_path, phantoms):
    rows = read_rows(phantoms)
    rows[40]["image"] = "gone.png"
    done = command("build", write_rows(tmp_path / "items.csv", rows), "--name", "n", "--features", "paper")
    assert done.returncode == 2
    assert "row 42 (phantom-0040)" in done.stderr
    assert "Starting Ray" not in done.stderr


def test_users_text_cannot_steer_the_terminal(tmp_path):
    write_rows(tmp_path / "items.csv", [{"caption": "a", "label": "[bold]\x1b]0x\x07"}])
    shown = command("inspect", tmp_path / "items.csv").stdout
    assert "[bold]" in shown
    assert "\x1b" not in shown


def test_the_source_root_does_not_shadow_the_standard_library():
    assert "platform" in sys.stdlib_module_names
    assert not (Path(__file__).parents[2] / "platform" / "__init__.py").exists()
