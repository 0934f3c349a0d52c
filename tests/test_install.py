"""The package as users get it, away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_from_another_folder(source, tmp_path):
    pip = [sys.executable, "-m", "pip"]
    bare = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        run(*pip, "wheel", *bare, "--wheel-dir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    run(*pip, "install", *bare, "--target", site := tmp_path / "site", package)

    (elsewhere := tmp_path / "elsewhere").mkdir()
    options = {"cwd": elsewhere, "env": os.environ | {"PYTHONPATH": str(site), "DUOSCOPE_HOME": str(tmp_path / "home")}}
    assert run(sys.executable, "-c", "import duoscope; print(duoscope.__file__)", **options).startswith(str(site))
    result = json.loads(run(site / "bin" / "duoscope", "demo", "--json", **options))
    assert result["classified"][0]["label"] == result["example"]["label"]
    assert result["search"]["hits"][0]["id"] == result["example"]["id"]
    assert Path(result["report"]).is_file()
