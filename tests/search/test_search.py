import numpy as np
import pytest
from PIL import Image

from duoscope import DuoscopeError
from duoscope.search.fusion import rank
from tests.support import read_rows


@pytest.mark.parametrize("fusion", ["mlr", "equal"])
def test_an_indexed_item_finds_itself_then_its_class(pipeline, phantoms, fusion):
    row = read_rows(phantoms)[10]
    hits = pipeline.search(row["caption"], row["image"], 5, fusion)["hits"]
    assert hits[0]["id"] == row["id"]
    assert {hit["label"] for hit in hits} == {row["label"]}
    assert [hit["score"] for hit in hits] == sorted((hit["score"] for hit in hits), reverse=True)
    assert all(sum(hit["contributions"].values()) == pytest.approx(hit["score"]) for hit in hits)


@pytest.mark.parametrize(("text", "case"), [(None, "image"), ("cyst", "both")])
def test_algorithm_1_takes_the_weights_of_the_predicted_class(pipeline, phantoms, text, case):
    for row in read_rows(phantoms)[:8:2]:
        found = pipeline.search(text, row["image"], fusion="mlr")
        weights = pipeline.ensemble.combiners["mlr", case].weights[pipeline.classes.index(row["label"])]
        assert found["query"]["label"] == row["label"]
        assert found["weights"] == pytest.approx(
            dict(zip(pipeline.ensemble.members("mlr", case), weights / weights.sum(), strict=True))
        )


def test_an_unfamiliar_query_takes_the_weights_averaged_over_the_classes(pipeline):
    squares = Image.fromarray((np.indices((200, 200)) // 5).sum(axis=0).astype(np.uint8) % 2 * 255).convert("RGB")
    found = pipeline.search(image=squares, fusion="mlr")
    weights = pipeline.ensemble.combiners["mlr", "image"].weights.mean(axis=0)
    assert (found["query"]["label"], found["query"]["unfamiliar"]) == (None, True)
    assert list(found["weights"].values()) == pytest.approx(weights / weights.sum())


def test_several_examples_average_their_class_probabilities(pipeline, phantoms):
    images = [row["image"] for row in read_rows(phantoms)[:3:2]]
    alone = [list(answer["probabilities"].values()) for answer in pipeline.classify(images)]
    together = pipeline.search(image=images)["query"]["probabilities"]
    assert list(together.values()) == pytest.approx(np.mean(alone, axis=0), abs=1e-5)


def test_text_finds_exactly_the_captions_with_its_word(pipeline, phantoms):
    hits = pipeline.search("the CYSTS", k=1000)["hits"]
    assert {hit["id"] for hit in hits} == {row["id"] for row in read_rows(phantoms) if row["finding"] == "cyst"}
    assert pipeline.search("zebra")["hits"] == []


def test_ties_go_to_the_earlier_item():
    scores = np.array([0.5, 1, 0.5, 0.5, 1], np.float32)
    assert rank({"f": scores}, {"f": 1.0}, 3, np.ones(5, bool)).rows.tolist() == [1, 4, 0]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"text": " "}, "nothing to search"),
        ({"image": "no.png"}, "no.png: the file is missing"),
        ({"text": "a", "fusion": "mrl"}, "'mlr'"),
    ],
)
def test_a_bad_query_is_explained(pipeline, query, message):
    with pytest.raises(DuoscopeError, match=message):
        pipeline.search(**query)
