import numpy as np
import pytest
from PIL import Image

import duoscope
from duoscope import DuoscopeError
from duoscope.search.ranking.class_terms import named_classes
from tests.support import read_rows, write_rows


@pytest.mark.parametrize("fusion", ["blend", "mlr", "equal"])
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


def test_a_modality_in_the_text_puts_its_class_first_and_drops_no_match(pipeline):
    found = pipeline.search("cyst on ultrasound", k=1000)
    labels = [hit["label"] for hit in found["hits"]]
    assert found["classes"] == {"CT": 0, "MC": 0, "US": 1, "XR": 0}
    assert set(labels[: labels.count("US")]) == {"US"} < set(labels)
    assert len(labels) == len(pipeline.search("cyst", k=1000)["hits"])
    assert {hit["label"] for hit in pipeline.search("x-ray", k=1000)["hits"]} == {"XR"}
    assert pipeline.search("zebra CT")["hits"] == []


@pytest.mark.parametrize(
    ("text", "classes", "named", "keywords"),
    [
        ("liver abscess ct", ["CT", "MR"], ["CT"], "liver abscess"),
        ("MRI or computed  tomography of gas", ["CT", "MR"], ["CT", "MR"], "or of gas"),
        ("CT AND an MRI image", ["CT", "MR"], ["CT", "MR"], "CT MRI"),
        ("ultrasound images of cysts", ["CT", "US"], ["US"], "of cysts"),
        ("PET/CT node", ["CT", "PT"], ["PT"], "node"),
        ("show us the pH", ["US", "PH"], [], "show us the pH"),
        ("a photo", ["PH", "healthy"], [], "a photo"),
        ("large drusen", ["DRUSEN", "NORMAL"], ["DRUSEN"], "large drusen"),
        ("not normal", ["DRUSEN", "NORMAL"], [], "not normal"),
        ("grade 1 (a+", ["1", "a+"], [], "grade 1 (a+"),
    ],
)
def test_which_words_name_a_class(text, classes, named, keywords):
    found, rest, _ = named_classes(text, classes)
    assert [classes[number] for number in np.flatnonzero(found)] == named
    assert rest.split() == keywords.split()


def test_a_word_with_an_image_ranks_every_match_above_the_rest_and_its_class_first(pipeline, phantoms):
    rows = read_rows(phantoms)
    found = pipeline.search("nodule", rows[4]["image"], k=1000)
    kinds = [("nodule" in hit["caption"], hit["label"] == rows[4]["label"]) for hit in found["hits"]]
    assert kinds == sorted(kinds, reverse=True)
    assert found["query"]["probabilities"] == pytest.approx(pipeline.classify(rows[4]["image"])[0]["probabilities"])


def test_an_items_id_is_the_query_of_its_image_and_caption_without_itself(pipeline, phantoms):
    row = read_rows(phantoms)[10]
    itself, *others = pipeline.search(row["caption"], row["image"], 6, "equal")["hits"]
    assert itself["id"] == row["id"]
    assert [hit["id"] for hit in pipeline.search(item=row["id"], k=5, fusion="equal")["hits"]] == [
        hit["id"] for hit in others
    ]


@pytest.mark.parametrize("fusion", ["blend", "mlr"])
def test_feedback_moves_the_ranking_by_image_and_by_text(pipeline, phantoms, fusion):
    def places(**feedback):
        hits = pipeline.search("synthetic", k=1000, fusion=fusion, **feedback)["hits"]
        assert not set(feedback.get("disliked", ())) & {hit["id"] for hit in hits}
        ranks = {hit["id"]: place for place, hit in enumerate(hits)}
        others = [row for row in rows[3:] if row["id"] in ranks]
        return np.mean([ranks[row["id"]] for row in others if row["label"] == rows[2]["label"]])

    rows = read_rows(phantoms)
    liked, neutral = places(liked=[rows[2]["id"]]), places(liked=[rows[0]["id"]])
    assert liked < 20 < neutral
    by_words = pipeline.search("synthetic", k=1000, fusion=fusion, liked=rows[2]["id"])["hits"]
    by_words.sort(key=lambda hit: -hit["contributions"]["text"])
    assert by_words[0]["caption"] == rows[2]["caption"]
    assert places(liked=[rows[0]["id"]], disliked=[rows[2]["id"]]) > neutral


def test_groups_and_near_duplicates_collapse_to_their_best_hit(built, phantoms, tmp_path):
    rows = read_rows(phantoms)[:16]
    Image.open(rows[6]["image"]).resize((160, 160)).save(tmp_path / "copy.jpg", quality=80)
    rows.append(rows[6] | {"id": "copy", "image": str(tmp_path / "copy.jpg"), "group": "another"})
    model = duoscope.load(duoscope.index("phantoms:1", write_rows(tmp_path / "items.csv", rows), "copies")["model"])

    def ids(**options):
        return [hit["id"] for hit in model.search(image=rows[6]["image"], **{"k": 99} | options)["hits"]]

    assert ids(collapse="duplicates") == [item for item in ids() if item != "copy"]
    groups = {row["id"]: row["group"] for row in rows}
    best = [next(item for item in ids() if groups[item] == group) for group in dict.fromkeys(map(groups.get, ids()))]
    assert ids(collapse="group") == best
    assert ids(collapse="group", k=2, offset=5) == best[5:7]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"text": " "}, "nothing to search"),
        ({"image": "no.png"}, "no.png: the file is missing"),
        ({"text": "a", "fusion": "mrl"}, "'mlr'"),
        ({"text": "a", "where": "fidning=cyst"}, "Did you mean 'finding'"),
        ({"text": "a", "where": "image=a.png"}, "no column 'image'"),
        ({"text": "a", "where": {"class": "CTT"}}, "Did you mean 'CT'"),
        ({"text": "a", "where": "cyst"}, "not a condition"),
        ({"item": "nobody"}, "no item 'nobody'"),
        ({"disliked": "phantom-0001"}, "nothing to search"),
        ({"liked": "phantom-0001", "disliked": "phantom-0001"}, "both liked and disliked"),
    ],
)
def test_a_bad_query_is_explained(pipeline, query, message):
    with pytest.raises(DuoscopeError, match=message):
        pipeline.search(**query)
