"""What every kind of model offers."""

import pickle
from pathlib import Path

import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.config.search import SearchOptions
from duoscope.data.inputs import gather_items
from duoscope.features import feature_set
from tests.support import assert_alike

STORED = Path(__file__).parents[1] / "stored" / "format-2"
QUERY = STORED / "query.png"


@pytest.fixture(scope="module")
def network():
    return duoscope.load(STORED / "network")


@pytest.fixture(params=["diagnosing", "network"])
def model(request):
    return request.getfixturevalue(request.param)


def test_copies_classify_as_the_model_does(model, tmp_path):
    model.without_index().save(tmp_path, model.files)
    expected = model.classify(QUERY)[0]["probabilities"]
    for copy in (duoscope.load(tmp_path), pickle.loads(pickle.dumps(model.for_workers()))):
        assert_alike(copy.classify(QUERY)[0]["probabilities"], expected)
    assert not duoscope.load(tmp_path).indexed_items


def test_a_network_refuses_to_search_and_says_how_to_get_an_index(network):
    assert network.indexed_items is None
    with pytest.raises(DuoscopeError, match="--features network/"):
        network.search("cyst")


def test_requests_share_one_pass_and_each_has_its_own_answer_or_error(diagnosing, monkeypatch):
    expected = [
        diagnosing.classify(QUERY),
        diagnosing.search("cyst", QUERY, fusion="mlr"),
        diagnosing.classify(text="stained section"),
        diagnosing.search(item="phantom-0001"),
    ]
    requests = [
        diagnosing.decode(diagnosing.example_items("cyst", QUERY), SearchOptions(where=["nonsense=1"])),
        diagnosing.decode(gather_items([QUERY], None)),
        diagnosing.decode(diagnosing.example_items("cyst", QUERY), SearchOptions(fusion="mlr")),
        diagnosing.decode(gather_items([], "stained section")),
        diagnosing.decode([], SearchOptions(item="phantom-0001")),
    ]
    feature = diagnosing.feature("cld")
    extract = feature.extract
    batch_sizes = []

    def counting(pictures):
        batch_sizes.append(len(pictures))
        return extract(pictures)

    monkeypatch.setattr(feature, "extract", counting)
    refused, *answers = diagnosing.answer_all(requests)
    assert batch_sizes == [3]
    assert isinstance(refused, DuoscopeError)
    assert_alike(answers, expected, 1e-4)


def test_a_text_search_loads_no_image_feature(monkeypatch):
    loaded = []
    load_feature = feature_set.load_feature

    def watched(reader, place):
        feature = load_feature(reader, place)
        loaded.append(feature.name)
        return feature

    monkeypatch.setattr(feature_set, "load_feature", watched)
    assert duoscope.load(STORED / "pipeline").search("cyst")["hits"]
    assert loaded == ["text"]
