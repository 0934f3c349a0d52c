"""Pipelines of several findings and of grades, on synthetic pictures: their answers, volumes, filters and searches."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from typer.testing import CliRunner

import duoscope
from duoscope import DuoscopeError
from duoscope.cli.main import app
from duoscope.tracking.pyfunc import Predictor
from tests.support import QUICK, assert_alike, served, write_rows

GRADES = ["none", "mild", "severe"]
COUNT = 120


def picture(findings=(), grade="none", seed=0):
    """A grey slope, with a red spot, a blue spot, and a white band that is as wide as the grade is high."""
    random = np.random.default_rng(seed)
    levels = np.linspace(50, 130, 48)[:, None, None] + random.normal(0, 4, (48, 48, 3)) + random.uniform(-8, 8)
    image = Image.fromarray(levels.astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for finding in findings:
        left = {"red": 2, "blue": 28}[finding]
        draw.ellipse([left, 2, left + 18, 20], finding)
    if grade != "none":
        draw.rectangle([0, 32, 22 * GRADES.index(grade), 47], "white")
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def volume(frames):
    images = [Image.open(io.BytesIO(frame)) for frame in frames]
    file = io.BytesIO()
    images[0].save(file, "TIFF", save_all=True, append_images=images[1:])
    return file.getvalue()


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """No picture shows the finding `old`: only the age tells it."""
    folder = tmp_path_factory.mktemp("tasks")
    random = np.random.default_rng(0)
    rows = []
    for number in range(COUNT):
        spots = [name for name in ("blue", "red") if random.random() < 0.4]
        grade = GRADES[number % 3]
        age = int(random.choice([30, 80]) + random.integers(10))
        path = folder / f"{number}.png"
        path.write_bytes(picture(spots, grade, number))
        findings = sorted([*spots, "old"] if age > 60 else spots) or ["normal"]
        rows.append({"id": f"item{number}", "image": str(path), "findings": findings, "grade": grade, "age": age})
    return rows


def manifest(rows, name, label):
    records = [{"id": row["id"], "image": row["image"], "label": label(row), "age": row["age"]} for row in rows]
    return write_rows(Path(rows[0]["image"]).with_name(name), records)


@pytest.fixture(scope="module")
def findings_manifest(rows):
    return manifest(rows, "findings.csv", lambda row: "|".join(row["findings"]))


@pytest.fixture(scope="module")
def built_findings(home, findings_manifest):
    return duoscope.build(findings_manifest, "findings", task="multilabel", features="cld,columns/age", **QUICK)


@pytest.fixture(scope="module")
def findings(built_findings):
    return duoscope.load(built_findings["model"])


@pytest.fixture(scope="module")
def grades(home, rows):
    data = manifest(rows, "grades.csv", lambda row: row["grade"])
    return duoscope.load(duoscope.build(data, "grades", task="ordinal", order=GRADES, features="cld", **QUICK)["model"])


def test_an_answer_has_every_finding_and_probabilities_that_stand_alone(findings):
    [answer] = findings.classify(picture(["red", "blue"], seed=999), columns={"age": 33})
    assert (answer["label"], sorted(answer["labels"])) == (None, ["blue", "red"])
    assert sum(answer["probabilities"].values()) > 1.5
    [blank] = findings.classify(Image.new("RGB", (48, 48)))
    assert (blank["labels"], blank["unfamiliar"]) == (None, True)


def test_a_column_decides_what_no_picture_shows_and_may_be_missing(findings, built_findings, findings_manifest, rows):
    def probability_of_old(**columns):
        return findings.classify(picture(["red"], seed=999), columns=columns)[0]["probabilities"]["old"]

    assert probability_of_old(age=35) < 0.2 < probability_of_old() < 0.8 < probability_of_old(Age="85")
    assert probability_of_old(age="") == probability_of_old()
    with pytest.raises(DuoscopeError, match="Did you mean 'age'"):
        probability_of_old(agee=3)

    for given in (findings_manifest, pd.read_csv(findings_manifest)):
        answers = findings.classify(given)
        assert [answer["probabilities"]["old"] > 0.5 for answer in answers] == [row["age"] > 60 for row in rows]
    assert built_findings["classification"]["macro_auroc"] > 0.95
    for data in (None, findings_manifest):
        assert duoscope.evaluate("findings", data)["classification"]["macro_auroc"] > 0.95


def test_a_graded_answer_has_its_expected_grade(grades):
    assert grades.classes == GRADES
    for position, answer in enumerate(grades.classify([picture(grade=grade, seed=999) for grade in GRADES])):
        assert answer["label"] == GRADES[position]
        assert answer["grade"] == pytest.approx(np.dot(list(answer["probabilities"].values()), [0, 1, 2]))


def test_a_volume_has_each_finding_that_several_frames_show(findings):
    frames = [picture(seed=seed) for seed in range(200, 230)]
    frames[3:6] = [picture(["red"], seed=seed) for seed in range(3)]
    frames[20] = picture(["blue"])
    whole = findings.classify(volume(frames), columns={"age": 33})[-1]
    assert (whole["labels"], list(whole["findings"])) == (["red"], ["red"])

    frames[21:23] = [picture(["blue"], seed=seed) for seed in (1, 2)]
    whole = findings.classify(volume(frames), columns={"age": 33})[-1]
    assert sorted(whole["labels"]) == ["blue", "red"]
    assert whole["findings"]["blue"] == [f"image-1#frame={number}" for number in (21, 22, 23)]
    assert len(whole["frames"]) == 6


def test_a_volumes_grade_is_the_worst_that_several_frames_reach(grades):
    def label_of(*counts):
        frames = [
            picture(grade=grade, seed=n) for grade, count in zip(GRADES, counts, strict=True) for n in range(count)
        ]
        return grades.classify(volume(frames))[-1]["label"]

    assert [label_of(12, 8, 3), label_of(12, 8, 1), label_of(20, 0, 1)] == ["severe", "mild", "none"]


def found(model, where):
    return {hit["id"] for hit in model.search(image=picture(), k=COUNT, where=where)["hits"]}


def test_a_filter_asks_for_one_of_an_items_findings(findings, rows):
    def having(*names):
        return {row["id"] for row in rows if set(names) <= set(row["findings"])}

    assert found(findings, "class=Red") == found(findings, "label=red") == having("red")
    assert found(findings, ["class=red", "class=blue"]) == having("red") | having("blue")
    assert found(findings, "class=red|blue") == having("red", "blue")
    assert found(findings, "class!=red") == having() - having("red")
    assert findings.describe()["filters"]["class"] == ["blue", "normal", "old", "red"]
    with pytest.raises(DuoscopeError, match="no order"):
        found(findings, "class>red")


def test_a_finding_that_the_label_leaves_unknown_is_taken_from_the_model(findings, rows):
    unsure = [row for row in rows if "blue" in row["findings"]][:12]
    data = manifest(unsure, "unsure.csv", lambda row: "blue|?red")
    model = duoscope.load(duoscope.index(findings.name, data, "unsure", task="multilabel")["model"])
    assert set() < found(model, "class=red") == {row["id"] for row in unsure if "red" in row["findings"]}
    assert found(model, "label=red") == found(model, "class=(none)") == set()
    assert {hit["label"] for hit in model.search(image=picture())["hits"]} == {"blue"}


def test_a_filter_compares_grades_in_their_order(grades, rows):
    assert found(grades, "class>=mild") == {row["id"] for row in rows if row["grade"] != "none"}
    assert found(grades, "class<severe") == {row["id"] for row in rows if row["grade"] != "severe"}
    assert grades.describe()["filters"]["class"] == GRADES


@pytest.mark.parametrize("fusion", ["blend", "mlr"])
def test_a_search_finds_the_items_with_the_querys_findings(findings, fusion):
    result = findings.search(image=picture(["red", "blue"], seed=999), k=5, fusion=fusion)
    assert {"blue", "red"} <= set(result["query"]["labels"])
    for hit in result["hits"]:
        assert {"blue", "red"} <= set(hit["label"].split("|")) & set(hit["predicted"].split("|"))


@pytest.fixture(params=[("findings", {"age": "85"}), ("grades", {})], ids=["multilabel", "ordinal"])
def question(request, tmp_path):
    """A model, a picture's file, the values of the columns that the model reads, and Python's answer."""
    name, columns = request.param
    model = request.getfixturevalue(name)
    path = tmp_path / "query.png"
    path.write_bytes(picture(["red"], "mild", seed=999))
    [answer] = model.classify(path, columns=columns)
    return model, path, columns, answer


def test_the_command_line_and_pyfunc_answer_as_python_does(question):
    model, path, columns, expected = question
    arguments = ["classify", model.name, str(path), *(f"--column={name}={value}" for name, value in columns.items())]
    assert_alike(json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout), [expected])
    for_people = ", ".join(expected["labels"]) if "labels" in expected else f"mild (expected {expected['grade']:.2f})"
    assert for_people in CliRunner().invoke(app, arguments).stdout

    [row] = Predictor(model.files.folder).predict(pd.DataFrame([{"image": str(path), **columns}])).to_dict("records")
    assert_alike(row, {key: expected[key] for key in expected.keys() - {"id", "model"}})


@pytest.mark.services
def test_http_answers_as_python_does(question):
    model, path, columns, expected = question
    files = {"image": (str(path), path.read_bytes())}
    fields = {"column": [f"{name}={value}" for name, value in columns.items()]}
    with served(model.name, "--replicas", 1) as client:
        [answer] = client.post("/v1/classify", files=files, data=fields).json()
        searched = client.post("/v1/search", files=files).json()
    assert_alike(answer | {"id": ""}, expected | {"id": ""})
    assert_alike(searched, model.search(image=path))
