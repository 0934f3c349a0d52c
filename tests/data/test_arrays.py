"""NumPy arrays as images, and `.npz` files as collections."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from duoscope import DuoscopeError
from duoscope.data.images import npz_rows
from duoscope.data.inputs import gather_items, volumes
from tests.data.samples import grey, load, pixels, saved, write, zipped

GREY = grey()
IMAGES = np.stack([grey(seed, (8, 8)) for seed in range(6)])


def npz(**arrays):
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    "array",
    [GREY, GREY[..., None], np.dstack([GREY] * 3), GREY / 255, GREY.astype(int), np.asfortranarray(GREY)],
    ids=["grey", "one channel", "rgb", "floats", "integers", "fortran"],
)
def test_an_array_is_an_image(array):
    [(name, image, _)] = gather_items([array], None)
    assert name == "image-1"
    np.testing.assert_array_equal(pixels(image), np.dstack([GREY] * 3))


def test_an_array_of_frames_is_a_volume_and_a_list_is_separate_images():
    items = gather_items([IMAGES, list(IMAGES[:2])], None)
    assert (volumes([name for name, _, _ in items]), len(items)) == ([("image-1", slice(0, 6))], 8)
    np.testing.assert_array_equal([pixels(image)[..., 0] for _, image, _ in items[:6]], IMAGES)


@pytest.mark.parametrize("array", [np.zeros(9), np.zeros((0, 5)), np.zeros((2, 3, 8, 8)), np.array([["a"]])])
def test_another_array_is_refused(array):
    with pytest.raises(DuoscopeError, match="it is an array of"):
        gather_items([array], None)


def test_the_rows_of_a_table_in_memory_are_items(tmp_path):
    path = str(write(tmp_path, {"a.png": saved(GREY)}) / "a.png")
    frame = pd.DataFrame({"id": ["x", "y"], "image": [GREY, path], "caption": ["a cyst", None]})
    items = gather_items([frame, pa.table({"id": ["z"], "image": [path]})], None)
    assert [(name, text) for name, _, text in items] == [("x", "a cyst"), ("y", ""), ("z", "")]
    np.testing.assert_array_equal([pixels(image)[..., 0] for _, image, _ in items], [GREY] * 3)


@pytest.mark.parametrize("in_zip", [False, True])
def test_a_npz_file_keeps_its_splits_and_each_array_is_inflated_once(tmp_path, monkeypatch, in_zip):
    labels = np.array([[0], [1], [10], [1], [0], [1]])
    content = npz(train_images=IMAGES[:4], train_labels=labels[:4], test_images=IMAGES[4:], test_labels=labels[4:])
    write(tmp_path, {"set.npz": content, "all.zip": zipped({"set.npz": content})})
    reads = []
    read_array = npz_rows.read_array
    monkeypatch.setattr(npz_rows, "read_array", lambda *given: reads.append(given[1]) or read_array(*given))
    found = load(tmp_path / ("all.zip/set.npz" if in_zip else "set.npz"))
    assert found["id"] == ["train-1", "train-2", "train-3", "train-4", "test-1", "test-2"]
    assert (found["label"], found["split"]) == (["0", "1", "10", "1", "0", "1"], ["train"] * 4 + ["test"] * 2)
    reads.clear()
    np.testing.assert_array_equal([pixels(image)[..., 0] for image in found["image"]], IMAGES)
    assert len(reads) == len(set(reads))


def test_a_npz_file_with_a_column_for_each_finding_is_multi_label(tmp_path):
    marks = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1], [1, 1, 0], [0, 0, 0]])
    found = load(write(tmp_path, {"set.npz": npz(images=IMAGES, labels=marks)}) / "set.npz")
    assert (found.task, found.classes) == ("multilabel", ["0", "1", "2"])
    np.testing.assert_array_equal(found.finding_targets(found.classes), marks)


def test_a_npz_file_of_volumes_gives_their_frames(tmp_path):
    found = load(write(tmp_path, {"set.npz": npz(x=IMAGES.reshape(2, 3, 8, 8), y=np.eye(2))}) / "set.npz")
    assert found["id"] == [f"row-{row}#frame={frame}" for row in (1, 2) for frame in (1, 2, 3)]
    assert (found["label"], len(set(found["group"]))) == (["0"] * 3 + ["1"] * 3, 2)
    np.testing.assert_array_equal([pixels(image)[..., 0] for image in found["image"]], IMAGES)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (npz(weights=IMAGES), "no array of images; its arrays are weights"),
        (npz(images=IMAGES, labels=np.array([{}] * 6)), "pickled"),
        (npz(images=IMAGES, labels=np.arange(5)), "not one label for each of 6 rows"),
        (npz(images=IMAGES, labels=np.full((6, 3), 2)), "3 values for each row"),
        (npz(images=IMAGES[0]), "not rows of images"),
        (npz(images=IMAGES)[:-30], "corrupt or cut short"),
    ],
    ids=["no images", "pickle", "too few labels", "several values", "flat", "cut"],
)
def test_a_npz_file_that_cannot_be_used_gives_the_reason(tmp_path, content, reason):
    with pytest.raises(DuoscopeError, match=reason):
        load(write(tmp_path, {"set.npz": content}) / "set.npz")
