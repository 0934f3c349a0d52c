"""What `evaluate`, `embed` and `--out` make of a user's labels and files, with a small pipeline on phantoms."""

from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet
from typer.testing import CliRunner

import duoscope
from duoscope import DuoscopeError
from duoscope.cli.main import app
from duoscope.config.jobs.evaluate import Evaluation
from duoscope.data.images.phantoms import write_phantoms
from duoscope.data.privacy.catalogue import with_sources
from duoscope.evaluation.retrieval import class_topics
from tests.support import read_rows, write_rows

SVM = {"C": [1], "gamma": [0.5], "folds": 2}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Its last test row has a class that no training row has."""
    folder = tmp_path_factory.mktemp("small")
    rows = read_rows(write_phantoms(folder, 40, seed=3))
    for number, row in enumerate(rows):
        row.update(group=f"patient {number // 2}", split="train" if number < 32 else "test")
    rows[-1]["label"] = "RARE"
    return duoscope.build(write_rows(folder / "rows.csv", rows), "small", features="cld,text", svm=SVM)


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("others"), 12, seed=4)


def run(*arguments):
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_a_class_that_only_the_test_rows_have_is_noted_and_stops_nothing(built):
    for found in (built, duoscope.evaluate(built["model"])):
        assert found["classification"]["unknown_labels"] == {"RARE": 1}
        assert "no class for RARE, so 1 of the 8 test rows" in Path(found["report"]).read_text()


def test_a_same_class_topic_cannot_find_its_own_patient(built):
    pipeline = duoscope.load(built["model"])
    rows = with_sources(pipeline.index.items).take(np.array([32]))
    assert rows["group"] == ["patient 16"]
    [topic], _ = class_topics(pipeline, rows, pipeline.indexed_vectors(np.array([32])))
    assert np.flatnonzero(~topic.allowed).tolist() == [32, 33]


def test_labels_that_partly_differ_stop_evaluate_until_each_is_mapped_or_declared(built, others, tmp_path):
    rows = read_rows(others)
    renamed = [row | {"label": {"XR": "X", "CT": "H35.3"}.get(row["label"], row["label"])} for row in rows]
    data = write_rows(tmp_path / "site.csv", renamed)
    with pytest.raises(DuoscopeError, match=r"(?s)--label H35.3=CLASS or --unknown H35.3.*--label X=XR"):
        duoscope.evaluate(built["model"], data)
    with pytest.raises(DuoscopeError, match=r"'H35\.3'"):
        duoscope.evaluate(built["model"], data, labels={"X": "XR"})

    as_named = duoscope.evaluate(built["model"], others)["classification"]
    mapped = duoscope.evaluate(built["model"], data, labels={"x": "XR", "H35.3": "CT"})["classification"]
    assert mapped == as_named
    declared = duoscope.evaluate(built["model"], data, labels=["X=XR"], unknown=["H35.3"])["classification"]
    assert declared["unknown_labels"] == {"H35.3": as_named["per_class"]["CT"]["rows"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": "XR=XRAY"}, "not a class. Did you mean 'XR'"),
        ({"labels": "XRR=CT"}, "no label 'XRR' to map"),
        ({"labels": "XR"}, "as LABEL=CLASS"),
        ({"unknown": "XR"}, "it is one of its classes"),
        ({"by": "findings"}, "Did you mean 'finding'"),
    ],
)
def test_a_mistaken_setting_is_named(built, others, settings, message):
    with pytest.raises(DuoscopeError, match=message):
        duoscope.evaluate(built["model"], others, **settings)


def test_a_label_may_hold_a_sign():
    assert Evaluation.parse({"labels": ["grade>=3=severe"]}).labels == {"grade>=3": "severe"}


def test_out_keeps_the_users_files_and_replaces_its_own(built, others, tmp_path):
    topics = write_rows(tmp_path / "topics.csv", [{"id": 1, "text": read_rows(others)[0]["finding"]}])
    labels = write_rows(tmp_path / "labels.csv", [{"id": "a", "label": "CT"}])
    image = tmp_path / "x.png"
    image.write_bytes(b"pixels")
    before = [path.read_bytes() for path in (topics, labels, image)]
    commands = {
        "run.txt": (["search", built["model"], "--topics", topics], topics),
        "answers.csv": (["classify", built["model"], others], labels),
        "answers.parquet": (["classify", built["model"], others], image),
        "vectors.parquet": (["embed", built["model"], others], image),
    }
    for name, (command, users_file) in commands.items():
        with pytest.raises(DuoscopeError, match=users_file.name):
            run(*command, "--out", users_file)
        run(*command, "--out", tmp_path / name)
        run(*command, "--out", tmp_path / name)
    assert [path.read_bytes() for path in (topics, labels, image)] == before

    run("embed", built["model"], others, "--out", tmp_path / "answers.parquet", "--force")
    assert parquet.read_schema(tmp_path / "answers.parquet").names == ["id", "cld", "text"]
    run("classify", built["model"], others, "--out", labels, "--force")
    assert labels.read_text().startswith("id,label,unfamiliar")
