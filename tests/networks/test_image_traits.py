import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from duoscope.networks.image_traits import ImageSummary, ImageTraits
from duoscope.workflows.jobs import make_job
from duoscope.workflows.train.prepare import TrainingData
from tests.networks.synthetic import TINY, marked, tissue, write_classes


def traits(*classes, count=4):
    random = np.random.default_rng(0)
    return ImageTraits.of([[ImageSummary.of(Image.fromarray(draw(random))) for _ in range(count)] for draw in classes])


def as_jpeg(draw):
    def compressed(random):
        file = io.BytesIO()
        Image.fromarray(draw(random)).save(file, "JPEG", quality=70)
        return np.asarray(Image.open(file))

    return compressed


def tinted(draw, mid=(150, 122, 100)):
    return lambda random: np.asarray(ImageOps.colorize(Image.fromarray(draw(random)[..., 0]), "black", "white", mid))


def with_noise(random):
    return tissue(random) + random.integers(7, size=(48, 48, 3), dtype=np.uint8)


def with_wedge(random):
    rows, columns = np.indices((48, 48))
    return np.where((3 * rows + columns < random.integers(10, 60))[..., None], 255, tissue(random)).astype(np.uint8)


LESION = marked(18, 18, 10, 230)


@pytest.mark.parametrize(
    ("classes", "coloured"),
    [
        ([tissue, marked(200, 200, 2, (220, 0, 0), side=400)], True),
        ([tissue, as_jpeg(marked(20, 20, 3, (0, 0, 230)))], True),
        (
            [tinted(tissue), lambda random: np.maximum(tinted(tissue)(random), marked(9, 9, 3, (0, 0, 230))(random))],
            True,
        ),
        ([tinted(tissue), tinted(tissue, mid=(100, 122, 150))], True),
        ([tinted(LESION, mid=(210, 100, 30))] * 2, True),
        ([as_jpeg(tissue), as_jpeg(LESION)], False),
        ([with_noise, with_noise], False),
        ([as_jpeg(tinted(tissue)), as_jpeg(tinted(LESION))], False),
    ],
    ids=["four pixels", "in a JPEG", "on a tint", "two stains", "fundus", "grey JPEG", "channel noise", "one tint"],
)
def test_colour_is_what_rounding_and_a_shared_tint_do_not_explain(classes, coloured):
    assert traits(*classes).coloured == coloured


def test_colour_in_one_rare_class_is_found(tmp_path):
    classes = {"common": tissue, "rare": marked(20, 20, 2, (220, 0, 0))}
    data = write_classes(tmp_path, classes, count={"common": 150, "rare": 5})
    job = make_job({"kind": "train", "name": "rare", "data": data, **TINY})
    assert TrainingData(job).prepare(job).job.network.colour


def test_wedges_are_told_from_findings_at_the_border():
    assert not traits(with_wedge, tissue, count=10).findings_at_border
    assert traits(with_wedge, marked(20, 0, 6, 255)).findings_at_border
    assert traits(tissue, marked(0, 0, 10, 255)).findings_at_border


def test_brightness_matters_only_if_the_classes_differ_by_more_than_their_images_do():
    def exposed(low, high):
        return lambda random: tissue(random, level=random.uniform(low, high))

    assert traits(exposed(50, 70), exposed(90, 110), count=20).brightness_matters
    assert not traits(tissue, marked(20, 20, 6, 200), count=20).brightness_matters
    assert not traits(exposed(40, 140), exposed(55, 155), count=20).brightness_matters
