"""The example package of docs/extending.md, found through its entry points as an installed one is."""

import os
import re
import sys
import tomllib
from pathlib import Path

import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.config.jobs.train import TrainJob
from duoscope.features.registry import feature_class
from duoscope.networks.models import network_kind
from duoscope.workflows.registry.export import export
from tests.support import QUICK, read_rows

PAGE = Path(__file__).parents[1] / "docs/extending.md"


def declare(folder, groups):
    """Write what an installer would of a package's entry points."""
    info = folder / "my_package-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: my-package\nVersion: 1.0\n")
    sections = ([f"[{group}]", *map(" = ".join, points.items())] for group, points in groups.items())
    (info / "entry_points.txt").write_text("\n".join(line for section in sections for line in section))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the path of this process and of its children, with the example's files in it."""
    folder = tmp_path / "site"
    for text, name in re.findall(r"^```\w+\n(# (\S+)\n.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    yield folder
    for module in [name for name in sys.modules if name.startswith("my_package")]:
        del sys.modules[module]


@pytest.fixture
def installed(site):
    declare(site, tomllib.loads((site / "pyproject.toml").read_text())["project"]["entry-points"])
    return site


def check_export(name, phantoms, site, folder, entry_point):
    """The exported model answers as the registered one does, until its package is gone."""
    rows = read_rows(phantoms)[:16]
    images = [row["image"] for row in rows]
    export(name, folder)
    answers, exported = (duoscope.load(model).classify(images) for model in (name, folder))
    assert [answer["probabilities"] for answer in answers] == [answer["probabilities"] for answer in exported]
    assert sum(answer["label"] == row["label"] for answer, row in zip(answers, rows, strict=True)) >= 12

    sys.path.remove(str(site))
    with pytest.raises(DuoscopeError, match=f"not installed.*entry point {entry_point}"):
        duoscope.load(folder).classify(images)


def test_the_examples_feature_builds_a_pipeline(installed, phantoms, tmp_path):
    duoscope.build(phantoms, "plugged-feature", features="colour", **QUICK)
    [hit] = duoscope.load("plugged-feature").search(image=read_rows(phantoms)[6]["image"], k=1)["hits"]
    assert hit["id"] == "phantom-0006"
    check_export("plugged-feature", phantoms, installed, tmp_path / "out", "'colour' in the group duoscope.features")


def test_the_examples_network_trains(installed, phantoms, tmp_path):
    sizes = {"network.height": 32, "network.width": 32, "network.latent": 8}
    loop = {"train.epochs": 8, "train.batch": 16, "train.learning_rate": 1e-2}
    duoscope.train(phantoms, "plugged-network", model="small-cnn", **sizes | loop)
    check_export("plugged-network", phantoms, installed, tmp_path / "out", "'small-cnn' in the group duoscope.networks")
    with pytest.raises(DuoscopeError, match="not installed"):
        duoscope.load(tmp_path / "out")


def test_a_plug_ins_name_is_offered_like_a_built_in_one(installed):
    with pytest.raises(DuoscopeError, match="Did you mean 'colour'"):
        feature_class("color")
    with pytest.raises(DuoscopeError, match="Did you mean 'small-cnn'"):
        duoscope.train("scans", "n", model="small_cnn")
    assert "my_package" not in sys.modules
    assert "small-cnn" in TrainJob.model_json_schema()["properties"]["model"]["enum"]


@pytest.mark.parametrize(
    ("group", "find", "base"),
    [
        ("duoscope.features", feature_class, "duoscope.features.base:Feature"),
        ("duoscope.networks", network_kind, "duoscope.networks.models:NetworkKind"),
    ],
)
def test_a_broken_entry_point_is_named_with_its_fault(site, group, find, base):
    faults = {
        "module": ("my_package.gone:Colour", "No module named 'my_package.gone'"),
        "class": ("my_package.colour:Color", "has no attribute 'Color'"),
        "function": ("my_package.colour:unit_rows", f"must be a subclass of {base.partition(':')[2]}"),
        "unfinished": (base, "must define (extract|build)"),
    }
    declare(site, {group: {name: value for name, (value, _) in faults.items()}})
    for name, (value, message) in faults.items():
        with pytest.raises(DuoscopeError, match=f"'{name}' in the group {group} .*{value}.*{message}"):
            find(name)
