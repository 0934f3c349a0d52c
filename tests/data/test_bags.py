"""Volumes that are labelled as a whole. Those here are synthetic: noise, with a bright square in a few frames."""

import numpy as np
import pytest

import duoscope
from duoscope.data.bags import Bags, sample_volumes, volume_rows
from tests.data.samples import dicom, grey, load, saved, stack, write

FRAMES = 16
LESION = slice(5, 8)


def volume(seed, diseased):
    random = np.random.default_rng(seed)
    frames = random.integers(40, 120, (FRAMES, 32, 32), dtype=np.uint8)
    if diseased:
        frames[LESION, 6:26, 6:26] += 120
    return stack(list(frames))


def slices(folder, series, numbers):
    fields = {"Modality": "CT", "SeriesInstanceUID": series}
    return {f"{folder}/{series}-{n}.dcm": dicom(grey(n, (8, 8)), InstanceNumber=n, **fields) for n in numbers}


def sizes(collection):
    return [len(rows) for rows in volume_rows(collection)]


def test_a_labelled_file_of_frames_or_series_is_a_bag_and_a_lone_image_is_itself(tmp_path):
    contents = {"A/v.tif": volume(0, True), "B/lone.png": saved(grey())} | slices("B", "1", range(3))
    found = load(write(tmp_path, contents))
    assert sizes(found) == [FRAMES, 3, 1]
    sample = sample_volumes(found, FRAMES + 3)
    assert set(sizes(sample)) < {FRAMES, 3, 1}
    for rows in volume_rows(sample):
        assert " ".join(sample.take(rows)["id"]) in " ".join(found["id"])


def test_frames_with_labels_of_their_own_are_no_bag(tmp_path):
    write(tmp_path / "sorted", slices("A", "1", (0, 1)) | slices("B", "1", (2, 3)) | slices("B", "2", (4, 5)))
    write(tmp_path / "listed", {"v.tif": volume(0, True), "m.csv": "image,label\nv.tif#frame=1,x\nv.tif#frame=6,y"})
    assert volume_rows(load(tmp_path / "sorted")) is None
    assert volume_rows(load(tmp_path / "listed/m.csv")) is None


def test_witnesses_stand_in_for_a_diseased_volume_and_hard_frames_for_half_of_a_healthy_one():
    numbers = np.array([0] * 6 + [1] * 6 + [2])
    findings = np.column_stack([np.zeros(13, bool), numbers != 1])
    diseased = np.array([0.1, 0.9, 0.8, 0.2, 0.7, 0.1, 0.0, 0.6, 0.1, 0.5, 0.2, 0.4, 0.0])
    probabilities = np.column_stack([1 - diseased, diseased])
    bags = Bags(numbers, findings, np.array([True, False]))
    assert bags.stand_ins(probabilities).tolist() == [1, 2, 4, 1, 2, 4, 7, 7, 9, 9, 11, 11, 12]
    assert np.flatnonzero(~bags.true_rows(probabilities)).tolist() == [0, 3, 5]


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):

    contents = {
        f"{label}/{name}.tif": volume(100 * len(label) + number, label != "normal")
        for label in ("normal", "mass")
        for number, name in enumerate("abcdefghij")
    }
    return write(tmp_path_factory.mktemp("volumes"), contents)


def check_learned_as_bags(result):
    scores = result["classification"]
    assert (scores["rows"], scores["accuracy"]) == (4, 1)
    *frames, whole = duoscope.load(result["model"], threshold=np.inf).classify(volume(1, True))
    assert (whole["label"], whole["frames"]) == ("mass", [frame["id"] for frame in frames[LESION]])
    del frames[LESION]
    assert max(frame["probabilities"]["mass"] for frame in frames) < 0.3


def test_a_pipeline_learns_from_the_frames_that_show_the_disease(volumes):
    check_learned_as_bags(duoscope.build(volumes, name="bags", features="cld"))


def test_a_network_learns_from_the_frames_that_show_the_disease(volumes):
    settings = {"model": "pixel", "network.height": 32, "network.width": 32, "network.standardise": False}
    result = duoscope.train(volumes, name="bags-network", **settings)
    check_learned_as_bags(result)
    assert duoscope.evaluate(result["model"])["classification"]["rows"] == 4
