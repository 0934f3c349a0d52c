"""The package as users get it, away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP, BARE = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(package, tmp_path):
    """Returns a function that runs the installed command."""
    run(*PIP, "install", *BARE, "--target", site := tmp_path / "site", package)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    options = {"cwd": elsewhere, "env": os.environ | {"PYTHONPATH": str(site), "DUOSCOPE_HOME": str(tmp_path / "home")}}
    assert run(sys.executable, "-c", "import duoscope; print(duoscope.__file__)", **options).startswith(str(site))
    return lambda *arguments: json.loads(run(site / "bin" / "duoscope", *arguments, "--json", **options))


@pytest.mark.services
def test_a_wheel_runs_the_demo_from_another_folder(tmp_path):
    run(*PIP, "wheel", *BARE, "--wheel-dir", tmp_path, ROOT)
    result = install(next(tmp_path.glob("*.whl")), tmp_path)("demo")
    assert result["classified"][0]["label"] == result["example"]["label"]
    assert result["search"]["hits"][0]["id"] == result["example"]["id"]
    assert Path(result["report"]).is_file()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_a_copy_from_git_has_its_presets_and_templates(phantoms, tmp_path):
    result = install(f"git+{ROOT.as_uri()}", tmp_path)("run", "retrieval", phantoms, "--set", "features=text")
    assert result["model"] == "retrieval:1"
    assert Path(result["report"]).is_file()
