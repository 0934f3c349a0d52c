"""No default of training may erase what tells the classes apart."""

import pytest

import duoscope
from duoscope.config.jobs.train import TrainSettings
from tests.networks.synthetic import TINY, marked, share_called, tissue, write_classes

# A red and a blue of one brightness, which is that of the tissue.
RED = (165, 0, 0)
BLUE = (0, 35, 255)
CASES = {
    "side": {"left": marked(18, 6, 12, 200), "right": marked(18, 30, 12, 200)},
    "border": {"lesion": marked(18, 0, 10, 255), "cavity": marked(18, 0, 12, 0)},
    "jet": {"towards": marked(22, 22, 4, RED), "away": marked(22, 22, 4, BLUE)},
    "brightness": {"dark": lambda random: tissue(random, level=60), "bright": lambda random: tissue(random, level=150)},
}


@pytest.mark.parametrize("case", CASES)
def test_the_defaults_learn_a_class_that_differs_only_in(case, tmp_path):
    # Augmentation is the default with an encoder, which would take far longer to train.
    loop = {"augment": True, "epochs": 12, "batch": 8, "learning_rate": 3e-3}
    duoscope.train(write_classes(tmp_path, CASES[case]), f"defaults-{case}", train=loop, **TINY)
    model = duoscope.load(f"defaults-{case}")
    for label, draw in CASES[case].items():
        assert share_called(model, draw, label) >= 0.9


@pytest.mark.parametrize(("rows", "patience"), [(64, 25), (529, 6)])
def test_an_encoder_gets_a_hundred_updates_before_it_can_stop_early(rows, patience):
    settings = TrainSettings.parse({"network": {"encoder": "resnet18"}})
    assert settings.with_defaults(rows).train.patience == patience
