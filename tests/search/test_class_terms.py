"""Which short names in a query name a class."""

import numpy as np
import pytest

from duoscope.search.ranking.class_terms import named_classes

MODALITIES = ["CT", "GX", "MC", "MR", "PH", "PT", "US", "XR"]


def named(text, classes):
    found = named_classes(text, classes)[0]
    return [] if found is None else [classes[number] for number in np.flatnonzero(found)]


@pytest.mark.parametrize(
    "text",
    [
        *("Pt with effusion", "PT WITH EFFUSION", "pts with effusion", "Pts", "effusion in this pt", "pt's knee"),
        *("prolonged PT", "PT/INR", "Us", "SHOW US NODULES", "show us images of cysts", "incidence in the US"),
        *("Mr Smith", "mr. smith", "mrs smith", "severe MR", "pH", "Ph of urine", "PH 7.2", "Ct value 35", "plt ct"),
        *("CTS release", "Pet allergy", "5th MC fracture", "Mc Burney"),
    ],
)
def test_shorthand_and_ordinary_words_name_no_modality(text):
    assert named(text, MODALITIES) == []
    assert named_classes(text, MODALITIES)[1] == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("liver abscess ct", ["CT"]),
        ("Ct abdomen", ["CT"]),
        ("chest CTs", ["CT"]),
        ("brain mr", ["MR"]),
        ("Mri knee", ["MR"]),
        ("Mr images of the knee", ["MR"]),
        ("LIVER US", ["US"]),
        ("us scan of a cyst", ["US"]),
        ("PT", ["PT"]),
        ("lymphoma PT", ["PT"]),
        ("lymphoma PET", ["PT"]),
        ("pet scan", ["PT"]),
        ("Pt with effusion on CT", ["CT"]),
    ],
)
def test_a_short_name_that_is_meant_counts(text, expected):
    assert named(text, MODALITIES) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("no effusion", []), ("NO EFFUSION", []), ("NO", ["NO"]), ("Dr Jones", []), ("mild DR", ["DR"]), ("amd", ["AMD"])],
)
def test_so_it_is_with_other_short_classes(text, expected):
    assert named(text, ["AMD", "DR", "NO"]) == expected
