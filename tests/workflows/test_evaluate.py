import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.data.images.phantoms import write_phantoms
from duoscope.data.privacy.catalogue import with_sources
from duoscope.data.topics import read_judgments
from duoscope.evaluation.trec import TrecEvaluator
from tests.support import command_json, read_rows, write_rows


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("others"), 24, seed=1)


def test_the_models_own_test_rows_give_the_builds_figures(built):
    found = duoscope.evaluate("phantoms:1")
    assert found["classification"]["confusion"] == built["classification"]["confusion"]
    assert found["retrieval"]["map"] == pytest.approx(built["retrieval"]["map"])


def test_rows_that_the_model_was_fitted_on_are_left_out_and_counted(pipeline, others, tmp_path):
    items = with_sources(pipeline.index.items)
    train = items.where(items.in_split("train"))
    new = read_rows(others)
    new[0]["group"] = train["group"][0]
    new[1]["image"] = train["image"][5]
    found = duoscope.evaluate("phantoms:1", write_rows(tmp_path / "new.csv", new), by="finding")
    assert (found["left_out"], found["classification"]["rows"]) == (2, 22)
    assert sum(value["rows"] for value in found["classification"]["by"]["finding"].values()) == 22
    with pytest.raises(DuoscopeError, match="fitted on the images or groups of all 2"):
        duoscope.evaluate("phantoms:1", write_rows(tmp_path / "seen.csv", new[:2]))


def test_a_written_run_scores_what_evaluate_reports(built, phantoms, others, tmp_path):
    rows, examples = read_rows(phantoms), read_rows(others)[:6]
    topics = [{"id": n, "text": row["finding"], "images": row["image"]} for n, row in enumerate(examples)]
    (tmp_path / "qrels.txt").write_text(
        "".join(
            f"{n} 0 {row['id']} {int(row['label'] == example['label'])}\n"
            for n, example in enumerate(examples)
            for row in rows
            if row["finding"] == example["finding"]
        )
    )
    write_rows(tmp_path / "topics.csv", topics)
    found = command_json("evaluate", "phantoms:1", "--topics", "topics.csv", "--qrels", "qrels.txt", cwd=tmp_path)
    command_json("search", "phantoms:1", "--topics", "topics.csv", "--out", "run.txt", cwd=tmp_path)
    run = {}
    for topic, _, item, _, score, _ in map(str.split, (tmp_path / "run.txt").read_text().splitlines()):
        run.setdefault(topic, {})[item] = float(score)
    scores = TrecEvaluator(read_judgments(tmp_path / "qrels.txt")).by_topic(run)
    assert found["retrieval"]["map"] == pytest.approx(scores["map"].mean())
    assert found["retrieval"]["map"] > found["retrieval"]["systems"]["text"]["map"]
    assert [row["blend"] for row in found["retrieval"]["by_topic"]] == pytest.approx(scores["map"])
    against_text = found["retrieval"]["comparisons"]["text"]
    assert (against_text["wins"], against_text["losses"]) == (6, 0)
    assert against_text["p"] >= 0.25, "six topics of three words are three cases"


def test_index_puts_the_same_classifiers_over_another_collection(pipeline, others, tmp_path):
    rows = [row | {"id": f"new {row['id']}", "label": ""} for row in read_rows(others)]
    rows[3]["caption"] = "A zebra"
    result = duoscope.index("phantoms:1", write_rows(tmp_path / "new.csv", rows), "reindexed")
    model = duoscope.load("reindexed")
    assert (result["model"], result["items"]) == ("reindexed:1", 24)
    assert model.classify(rows[0]["image"]) == [pipeline.classify(rows[0]["image"])[0] | {"model": "reindexed:1"}]
    [hit] = model.search("zebra")["hits"]
    assert (hit["id"], hit["label"], hit["predicted"]) == (rows[3]["id"], None, "XR")
