"""Inputs that show or say nothing get no label."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import duoscope
from duoscope.cluster.executors.extract import fill_cache
from duoscope.config.jobs.base import DataSettings
from duoscope.data.load import load_collection
from duoscope.features.base import Picture
from duoscope.features.structure import STRUCTURE, StructureFloor
from tests.support import QUICK

STORED = Path(__file__).parents[1] / "stored" / "format-2"


def noise(mean, deviation, side=96, seed=0):
    levels = np.random.default_rng(seed).normal(mean, deviation, (side, side))
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def specked():
    image = Image.new("RGB", (200, 200), "white")
    image.putpixel((100, 100), (0, 0, 0))
    return image


BLANKS = [
    *(Image.new("RGB", (120, 90), shade) for shade in ("white", "black", "gray", "pink")),
    specked(),
    noise(128, 2),
    noise(200, 6, side=800),
    noise(128, 70, side=224),
]


@pytest.mark.parametrize("kind", ["pipeline", "network"])
def test_blank_pictures_and_noise_are_unfamiliar_to_a_stored_model(kind):
    *blanks, real = duoscope.load(STORED / kind).classify(*BLANKS, STORED / "query.png")
    assert [(answer["label"], answer["unfamiliar"]) for answer in blanks] == [(None, True)] * len(BLANKS)
    assert not real["unfamiliar"]


def test_a_blank_is_unfamiliar_in_a_search_and_in_a_collection(diagnosing, tmp_path):
    model = duoscope.load(diagnosing.name, threshold=9)  # no distance from the training images is too far
    found = model.search("cyst", BLANKS[2])
    assert found["query"]["unfamiliar"]
    assert found["classes"] is None

    BLANKS[2].save(tmp_path / "a.png")
    Image.open(STORED / "query.png").save(tmp_path / "b.png")
    extraction = model.extraction(load_collection(DataSettings(path=tmp_path)))
    fill_cache(extraction)
    assert model.predict_extraction(extraction).unfamiliar.tolist() == [True, False]


def test_a_model_that_was_trained_on_noise_labels_it_even_without_its_index(home, tmp_path):
    for label, mean in {"dark": 80, "bright": 170}.items():
        (tmp_path / "data" / label).mkdir(parents=True)
        for seed in range(15):
            noise(mean + seed, 20, 32, seed).save(tmp_path / "data" / label / f"{label}{chr(97 + seed)}.png")
    model = duoscope.load(duoscope.build(tmp_path / "data", "noisy", features="cld", **QUICK)["model"])
    model.without_index().save(tmp_path / "bare")
    for one in (model, duoscope.load(tmp_path / "bare")):
        answers = one.classify(noise(85, 20, 32, 99), noise(175, 20, 32, 99), Image.new("L", (32, 32), 85))
        assert [answer["label"] for answer in answers] == ["dark", "bright", None]


def test_a_few_blanks_among_the_training_images_do_not_lower_the_floor(diagnosed_rows):
    images = [*(Image.open(row["image"]) for row in diagnosed_rows[:9]), BLANKS[0]]
    structure = STRUCTURE.extract([Picture(image) for image in images])
    assert StructureFloor.fit(structure, np.zeros(10)).is_blank(structure).tolist() == [False] * 9 + [True]


@pytest.mark.parametrize("text", ["qqq zzz", "of the", "???", "12 345"])
def test_a_text_with_no_known_word_is_unfamiliar(diagnosing, diagnosed_rows, text):
    [alone] = diagnosing.classify(text=text)
    assert (alone["label"], alone["unfamiliar"]) == (None, True)
    assert diagnosing.search(text, fusion="mlr")["query"]["unfamiliar"]

    row = diagnosed_rows[0]
    assert diagnosing.classify(row["image"], text=text)[0]["label"] == row["label"]
    assert diagnosing.classify(text=f"{text} stained section")[0]["label"] == "CNV"
