"""The default model's settings are fitted to the images."""

import pytest
import torch

from duoscope.config.jobs.train import TrainSettings
from duoscope.networks.training.augmentation import DRAWS, augment
from duoscope.workflows.jobs import make_job
from duoscope.workflows.train.prepare import TrainingData
from tests.networks.synthetic import tissue, write_classes

ENCODER = "test_resnet.r160_in1k"
PAPERS_SETTINGS = {"class_weights": True, "epochs": 5, "augment_strength": 1, "average_weights": False}


def chosen(rows, settings=(), one_shape=True):
    job = TrainSettings.parse({"network": {"encoder": ENCODER}, **dict(settings)})
    job = job.with_defaults(rows, one_shape=one_shape)
    values = job.loss.model_dump() | job.train.model_dump()
    return {key: values[key] for key in PAPERS_SETTINGS}


def test_the_recipe_follows_the_number_and_shapes_of_the_images():
    assert chosen(2000) == {"class_weights": "mild", "epochs": 7, "augment_strength": 0.3, "average_weights": True}
    assert chosen(2000, one_shape=False)["augment_strength"] == 1
    assert chosen(500) == PAPERS_SETTINGS | {"class_weights": "mild", "epochs": 10}


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "inception"},
        {"start_from": "parent"},
        {"loss": {"class_weights": True}, "train": {"epochs": 5, "augment_strength": 1, "average_weights": False}},
    ],
)
def test_it_leaves_the_papers_models_fine_tuning_and_explicit_settings_alone(settings):
    assert chosen(2000, settings) == PAPERS_SETTINGS


@pytest.mark.parametrize(
    ("side", "settings", "expected"),
    [(28, {}, 112), (48, {}, 160), (28, {"network.height": 64}, 64), (28, {"model": "inception"}, 160)],
)
def test_thumbnails_are_enlarged_less(side, settings, expected, weights, tmp_path):
    folder = write_classes(tmp_path, dict.fromkeys("ab", lambda random: tissue(random, side)), count=10)
    values = {"kind": "train", "name": "n", "data": str(folder), "weights": weights, "network.encoder": ENCODER}
    job = make_job(values | settings)
    architecture = TrainingData(job).prepare(job).plan.architecture
    assert (architecture.height, architecture.width) == (expected, expected)


def test_gentle_augmentation_keeps_a_bands_thickness_and_adds_no_noise():
    scans = torch.zeros(200, 1, 64, 64)
    scans[:, :, 22:42] = 255
    draws = torch.rand(200, DRAWS, generator=torch.Generator().manual_seed(0))

    def changed(strength):
        return augment(scans, draws, share=1, mirror=False, vary_brightness=False, strength=strength)

    gentle = changed(0.3)
    thickness = gentle[:, 0, :, 32].sum(dim=1) / 255
    assert 17 < thickness.min() < 18 and 23 < thickness.max() < 25
    assert not gentle[:, 0, :4, 32].any()
    assert changed(1)[:, 0, :4, 32].any()
