"""`train --from` learns a new site and keeps what its parent knew."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.data.images.phantoms import draw_phantom
from tests.networks.synthetic import TINY, marked, share_called, write_classes
from tests.support import write_rows

OLD = {"upper": marked(6, 8, 10, 200), "lower": marked(32, 8, 10, 200), "middle": marked(19, 8, 10, 200)}


def at_new_site(draw):
    """The new site's device draws a bright marker just where the class `lower` has its lesion."""

    def with_marker(random):
        pixels = draw(random)
        pixels[30:44, 6:20] = 240
        pixels[44:] = 140
        return pixels

    return with_marker


SITE = {
    "UPPER": at_new_site(OLD["upper"]),
    "middle": at_new_site(OLD["middle"]),
    "wide": at_new_site(marked(12, 22, 20, 200)),
}


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    """An exported network whose training images are gone."""
    folder = tmp_path_factory.mktemp("parent")
    images = write_classes(folder / "images", OLD, count=50)
    loop = {"epochs": 6, "batch": 8, "learning_rate": 3e-3}
    duoscope.train(images, "parent", train=loop, **TINY | {"network.hidden": 128})
    shutil.rmtree(images)
    (folder / "export").mkdir()
    duoscope.load("parent").save(folder / "export")
    return folder / "export"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("site"), SITE, count=14, seed=1)


@pytest.fixture(scope="module")
def child(parent, site):
    duoscope.train(site, "child", start_from=str(parent))
    return duoscope.load("child")


def test_it_keeps_the_parents_classes_and_what_it_knew_of_them(child):
    assert child.classes == ["lower", "middle", "upper", "wide"]
    for label, draw in OLD.items():
        assert share_called(child, draw, label) >= 0.9


def test_it_learns_the_new_site_and_its_new_class(parent, child):
    assert share_called(duoscope.load(parent, threshold=1000), SITE["middle"], "middle") < 0.5
    for label, draw in SITE.items():
        assert share_called(child, draw, label.lower()) >= 0.9


def test_it_refuses_what_the_parent_refused(parent, child):
    shadowed = marked(4, 4, 24, 0)
    assert share_called(duoscope.load(parent), shadowed, None) == 1
    assert share_called(child, shadowed, None) == 1


def test_it_keeps_the_parents_calibration_when_it_has_few_val_rows(parent, child):
    assert child.temperature == duoscope.load(parent).temperature


def test_a_second_fine_tuning_on_one_new_class_keeps_both_earlier_sites(child, tmp_path):
    cavity = marked(14, 36, 12, 0)
    images = sorted(write_classes(tmp_path, {"cavity": cavity}, count=20, seed=2).glob("*/*.png"))
    manifest = write_rows(tmp_path / "site.csv", [{"image": image, "label": "cavity"} for image in images])
    duoscope.train(manifest, "grandchild", start_from="child")
    grandchild = duoscope.load("grandchild")
    for label, draw in [("cavity", cavity), ("lower", OLD["lower"]), ("wide", SITE["wide"])]:
        assert share_called(grandchild, draw, label) >= 0.8


def test_the_parents_classes_can_be_dropped_on_purpose(parent, site):
    loop = {"epochs": 10, "batch": 8, "learning_rate": 3e-3}
    result = duoscope.train(site, "other-task", start_from=str(parent), keep_parent=False, train=loop)
    assert duoscope.load("other-task").classes == ["UPPER", "middle", "wide"]
    assert result["classification"]["forced_accuracy"] == 1


def test_a_network_of_the_first_release_can_be_the_parent(tmp_path):
    def phantom(label):
        return lambda random: np.asarray(draw_phantom(label, "cyst", random).resize((64, 64)))

    stored = Path(__file__).parents[1] / "stored/format-1/network"
    site = write_classes(tmp_path, {label: phantom(label) for label in ("CT", "US")}, count=10)
    duoscope.train(site, "from-stored", start_from=str(stored), train={"epochs": 3})
    assert duoscope.load("from-stored").classes == ["CT", "MC", "US", "XR"]


def test_a_parent_that_was_stored_without_a_memory_keeps_its_classes_too(parent, tmp_path):
    earlier = duoscope.load(parent)
    earlier.aids = dict
    (tmp_path / "earlier").mkdir()
    earlier.save(tmp_path / "earlier")
    site = write_classes(tmp_path / "site", {label: SITE[label] for label in ("UPPER", "middle")}, count=14)
    duoscope.train(site, "from-earlier", start_from=str(tmp_path / "earlier"))
    model = duoscope.load("from-earlier")
    assert share_called(model, SITE["middle"], "middle") >= 0.9
    assert share_called(model, OLD["lower"], "lower") >= 0.9


def test_with_many_val_rows_it_is_calibrated_anew(parent, tmp_path):
    # A third of the `upper` labels are wrong, so the parent's confidence is far too high for them.
    def either(random):
        return OLD["upper" if random.random() < 0.67 else "lower"](random)

    site = write_classes(tmp_path, {"upper": either, "middle": OLD["middle"]}, count=70, seed=5)
    untrained = {"data.val": 0.8, "data.test": 0.05, "train.epochs": 1, "train.learning_rate": 1e-12}
    duoscope.train(site, "recalibrated", start_from=str(parent), **untrained)
    assert duoscope.load("recalibrated").temperature > 1.5 * duoscope.load(parent).temperature


def test_the_parents_architecture_cannot_be_changed(parent, site):
    with pytest.raises(DuoscopeError, match=r"network\.hidden is 128 in .*cannot change it to 64"):
        duoscope.train(site, "wrong", start_from=str(parent), network={"hidden": 64})


def test_a_comparison_gives_each_variant_its_own_parent_and_data(parent, tmp_path):
    data = write_classes(tmp_path / "right", OLD, count=10, seed=3)
    wrong = dict(zip(OLD, [OLD["lower"], OLD["middle"], OLD["upper"]], strict=True))
    mislabelled = write_classes(tmp_path / "wrong", wrong, count=10, seed=4)
    variants = {
        "From nothing": TINY,
        "Fine-tuned": {"start_from": str(parent)},
        "Mislabelled": {"start_from": str(parent), "data": {"path": str(mislabelled)}},
    }
    # The rate is too low to learn anything, so a variant can score only by what its parent knew.
    loop = {"epochs": 1, "learning_rate": 1e-12}
    result = duoscope.run(None, kind="compare", name="parents", data=data, seeds=[0], variants=variants, train=loop)
    accuracy = {variant: scores["accuracy"]["mean"] for variant, scores in result["variants"].items()}
    assert accuracy["From nothing"] < 0.7
    assert (accuracy["Fine-tuned"], accuracy["Mislabelled"]) == (1, 0)
    assert "each was scored on its own test rows" in Path(result["report"]).read_text()
