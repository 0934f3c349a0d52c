import csv

import numpy as np
import pytest
from PIL import Image

from duoscope.data.images.decode import Preprocessing
from duoscope.features.base import Picture
from duoscope.features.registry import feature_class

LENGTHS = {"cld": 33, "ehd": 80, "cedd": 144, "fcth": 192}


def feature(name):
    return feature_class(name)(name)


def describe(name, image):
    return feature(name).extract([Picture(image.convert("RGB"))])[0].astype(int)


def stripes(width):
    return Image.fromarray(np.tile((np.arange(160) // width % 2 * 255).astype(np.uint8), (160, 1)))


@pytest.mark.parametrize("name", LENGTHS)
def test_values_agree_with_the_reference_library(outside_data, name):
    folder = outside_data / "descriptors"
    with (folder / "expected.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["descriptor"] == name]
    ours = np.array([describe(name, Preprocessing().decode(folder / row["image"])) for row in rows])
    differences = np.abs(ours - np.array([row["values"].split() for row in rows], dtype=int))
    assert len(rows) >= 10
    assert (differences == 0).mean() >= 0.98
    assert differences.max() <= 1


@pytest.mark.parametrize(
    ("name", "image", "full"),
    [
        ("cedd", Image.new("RGB", (160, 160), "black"), [2]),
        ("fcth", Image.new("RGB", (160, 160), "white"), [0]),
        ("cedd", Image.new("RGB", (160, 160), "red"), [4]),
        ("cedd", stripes(2), [73]),
        ("ehd", stripes(2), list(range(0, 80, 5))),
        ("fcth", stripes(1), [49]),  # clipped, where the reference overflows
    ],
)
def test_plain_images_fill_the_bins_that_the_rules_say(name, image, full):
    assert describe(name, image).tolist() == [7 * (place in full) for place in range(LENGTHS[name])]


def test_cedd_sees_the_bottom_right_of_any_size():
    image = Image.new("RGB", (159, 159))
    image.paste("red", (100, 100, 159, 159))
    assert describe("cedd", image)[4] > 0


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 1024), (39, 40), (1024, 1), (81, 79)])
@pytest.mark.parametrize("name", LENGTHS)
def test_any_size_gives_a_whole_descriptor(name, size):
    noise = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), dtype=np.uint8)
    values = describe(name, Image.fromarray(noise))
    assert values.shape == (LENGTHS[name],)
    assert values.max() <= (63 if name == "cld" else 7)


def test_distances_are_the_published_ones():
    def score(name, *images):
        vectors = np.array([describe(name, image) for image in images], np.uint8)
        return feature(name).scorer(vectors)(vectors[:1])[0]

    black, white = (Image.new("RGB", (160, 160), colour) for colour in ("black", "white"))
    assert score("cld", black, white) == pytest.approx([0, -np.sqrt(2) * 59])
    assert score("cedd", black, white) == pytest.approx([1, 0])
    # One kind of edge goes from the lowest centre to the highest in 16 local, 5 x 1 global and 13 semi-global bins.
    assert score("ehd", black, stripes(2)) == pytest.approx([0, -34 * (0.530128 - 0.010867)])
