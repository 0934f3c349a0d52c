"""Manifest columns as a feature."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from duoscope import DuoscopeError
from duoscope.data.collection import Collection
from duoscope.features.columns import ManifestColumns


def collection_of(**columns):
    count = len(next(iter(columns.values())))
    return Collection.of({"id": [str(number) for number in range(count)], **columns}, "items.csv")


def fitted(name, **columns):
    collection = collection_of(**columns)
    feature = ManifestColumns.configure(name, None).checked(collection)
    return feature.fit(feature.extract(collection.table.to_pylist()), 0)


def encode(feature, *rows):
    return feature.encode(feature.extract(rows))


def test_numbers_are_standardised_however_they_are_written():
    feature = fitted("columns/age", Age=["20", "035Y", "006M", "47,5", "90+", ">89"])
    found = encode(feature, *({"Age": age} for age in [20, "35", 0.5, 47.5, "90", " 89 "]))
    expected = StandardScaler().fit_transform(np.array([[20], [35], [0.5], [47.5], [90], [89]]))
    np.testing.assert_allclose(found[:, :1], expected, rtol=1e-5)


def test_a_slip_does_not_flatten_the_other_ages():
    feature = fitted("columns/age", age=[*map(str, np.resize(np.arange(20, 80), 300)), "4110"])
    young, old = encode(feature, {"age": 20}, {"age": 79})[:, 0]
    assert old - young > 3


def test_a_missing_value_is_the_mean_and_is_flagged_only_if_training_had_one():
    feature = fitted("columns/age+sex", age=["30", "50", "NA", None], sex=["F", "f", "M", "M"])
    root = np.sqrt(2)
    np.testing.assert_allclose(encode(feature, {"age": "50", "sex": "F"}), [[1, 0, root, 0, 0]])
    for row in ({}, {"age": float("nan"), "sex": "unknown"}, {"age": "", "sex": "never seen"}):
        np.testing.assert_allclose(encode(feature, row), [[0, 1, root / 2, root / 2, 0]])


def test_the_model_holds_no_category_of_a_single_row():
    feature = fitted("columns/stage+note", stage=["1", "1", "2a", "2a", "3"], note=list("abcde"))
    assert feature.settings["categories"] == {"stage": ["1", "2a"], "note": []}
    assert np.isfinite(encode(feature, {"stage": "3", "note": "a"})).all()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("columns/age+sexx", "no column 'sexx'. Did you mean 'sex'"),
        ("columns/", "no column ''"),
        ("columns/label", "cannot be a feature"),
        ("columns/mrn", "may identify a person"),
        ("columns/blank", "is empty"),
        ("columns/weight", "'7o' is not one"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(name, message):
    numbers = [str(number) for number in range(50, 70)]
    collection = collection_of(age=numbers, sex=["F"] * 20, mrn=numbers, blank=["?"] * 20, weight=[*numbers[1:], "7o"])
    with pytest.raises(DuoscopeError, match=message):
        ManifestColumns.configure(name, None).checked(replace(collection, identifying=("mrn",)))


def test_a_word_in_place_of_a_number_is_refused_when_classifying():
    with pytest.raises(DuoscopeError, match="'age' holds numbers, and 'sixty' is not one"):
        encode(fitted("columns/age", age=["30", "50"]), {"age": "sixty"})
