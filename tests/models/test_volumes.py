"""A volume's answer, from its frames'."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageSequence

import duoscope
from duoscope import DuoscopeError
from duoscope.models.healthy import check_healthy_class, healthy_classes
from duoscope.models.predictions import Predictions
from duoscope.models.volumes import decide_volume
from duoscope.tasks.multiclass import Multiclass
from tests.data.samples import dicom, write


@pytest.fixture(scope="module")
def volume(diagnosed_rows):
    """Makes a TIFF of so many NORMAL frames, with others at the given frame numbers."""
    examples = {row["label"]: Image.open(row["image"]).convert("RGB") for row in diagnosed_rows[:8]}

    def make(length, **numbers):
        labels = {number: label for label, own in numbers.items() for number in own}
        frames = [examples[labels.get(number, "NORMAL")] for number in range(1, length + 1)]
        file = io.BytesIO()
        frames[0].save(file, "TIFF", save_all=True, append_images=frames[1:])
        return file.getvalue()

    return make


def test_a_finding_in_3_of_49_frames_is_the_volumes_label(diagnosing, volume):
    *frames, whole = diagnosing.classify(volume(49, CNV=[20, 21, 22]))
    assert [frame["label"] for frame in frames] == ["NORMAL"] * 19 + ["CNV"] * 3 + ["NORMAL"] * 27
    assert (whole["id"], whole["label"]) == ("image-1", "CNV")
    assert whole["probabilities"] == pytest.approx(frames[20]["probabilities"])
    assert whole["frames"] == [f"image-1#frame={number}" for number in (20, 21, 22)]
    assert whole["findings"] == {"CNV": whole["frames"]}


def test_a_volume_as_an_example_is_searched_by_its_finding(diagnosing, volume):
    # Every fourth frame from the third would miss all three.
    found = diagnosing.search(image=volume(49, CNV=[20, 21, 22]), k=5)
    assert found["query"]["label"] == "CNV"
    assert {hit["label"] for hit in found["hits"]} == {"CNV"}
    assert diagnosing.search(image=volume(20, CNV=[2]))["query"]["label"] == "NORMAL"


def test_a_dicom_series_of_one_file_a_slice_is_a_volume_too(diagnosing, volume, tmp_path):
    slices = ImageSequence.all_frames(Image.open(io.BytesIO(volume(12, CNV=[4, 5, 6]))))
    series = {"Modality": "OPT", "SeriesInstanceUID": "1.2.5"}
    files = {
        f"slice{number:02}.dcm": dicom(np.asarray(image), "RGB", InstanceNumber=number, **series)
        for number, image in enumerate(slices, 1)
    }
    *frames, whole = diagnosing.classify(write(tmp_path, files))
    assert (len(frames), whole["label"]) == (12, "CNV")
    assert whole["frames"] == ["slice04.dcm", "slice05.dcm", "slice06.dcm"]
    assert diagnosing.search(image=tmp_path)["query"]["label"] == "CNV"


def test_the_stored_job_may_name_the_healthy_class(diagnosing, volume, tmp_path):
    folder = shutil.copytree(diagnosing.files.folder, tmp_path / "model")
    manifest = json.loads((folder / "duoscope.json").read_text())
    manifest["model"]["job"]["data"]["normal"] = "DME"
    (folder / "duoscope.json").write_text(json.dumps(manifest))
    mostly_dme = volume(12, DME=range(4, 13))
    assert diagnosing.classify(mostly_dme)[-1]["label"] == "DME"
    assert duoscope.load(folder).classify(mostly_dme)[-1]["label"] == "NORMAL"


FRAMES = {
    ".": [0.96, 0.02, 0.02],
    "A": [0.05, 0.9, 0.05],
    "a": [0.4, 0.55, 0.05],
    "B": [0.05, 0.05, 0.9],
    "T": [0.02, 0.5, 0.48],  # torn between the findings
    "?": [0.05, 0.9, 0.05],  # unfamiliar
}


def decide(frames, healthy=(True, False, False)):
    predictions = Predictions(np.array([FRAMES[one] for one in frames]), np.array([one == "?" for one in frames]))
    decision = decide_volume(predictions, Multiclass(".AB"), np.array(healthy))
    label = "?" if decision.prediction.unfamiliar[0] else ".AB"[decision.prediction.probabilities[0].argmax()]
    return label, decision


@pytest.mark.parametrize(
    ("frames", "label"),
    [
        ("A" + "." * 250 + "A" + "." * 247 + "A", "A"),
        ("." * 48 + "A", "."),
        ("A" + "." * 47 + "A", "."),
        ("." * 47 + "AA", "A"),
        ("A...A", "A"),
        ("..A", "."),
        ("A" + "." * 47 + "B", "."),
        ("." * 44 + "aaaaa", "."),
        ("..aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "A"),
        ("." * 46 + "TTT", "A"),
        ("AAA" + "." * 40 + "BBBB", "B"),
        ("." * 46 + "???", "."),
        ("?" * 46 + "AAA", "A"),
        ("?" * 48 + "A", "?"),
        ("??.", "."),
        ("???", "?"),
    ],
)
def test_what_decides_a_volume(frames, label):
    found, decision = decide(frames)
    assert found == label
    assert decision.prediction.probabilities.sum() == pytest.approx(1)


def test_a_second_finding_is_listed_after_the_first():
    _, decision = decide("AAA....BBBB")
    assert [(finding, frames.tolist()) for finding, frames in decision.findings.items()] == [
        (2, [7, 8, 9, 10]),
        (1, [0, 1, 2]),
    ]


def test_without_a_healthy_class_the_mean_decides():
    label, decision = decide("." * 46 + "AAA", healthy=(False, False, False))
    assert label == "."
    assert decision.frames.tolist() == list(range(46))
    assert decision.findings[1].tolist() == [46, 47, 48]


@pytest.mark.parametrize(
    "name",
    [
        *("NORMAL", "Healthy", "No Finding", "NoFinding", "no_findings", "negative", "Control", "NO", "0_normal"),
        *("healthy controls", "No_DR", "notumor", "non-COVID", "NonDemented", "Normal cases", "normal fundus"),
        *("not fractured", "COVID negative", "benign", "no abnormality"),
    ],
)
def test_the_healthy_class_is_known_by_its_name(name):
    assert healthy_classes(["COVID", name, "abnormal"]) == [name]


@pytest.mark.parametrize(
    "name",
    [
        *("abnormal", "Unhealthy", "not normal", "non-healthy", "normal pressure hydrocephalus", "nodule", "NOTCH"),
        *("triple negative", "non-small cell", "non-proliferative DR", "positive control", "finding", "2"),
    ],
)
def test_other_names_are_findings(name):
    assert healthy_classes(["COVID", name]) == []


def test_the_plainest_name_wins_and_data_normal_overrides_it():
    assert healthy_classes(["benign", "malignant", "normal"]) == ["normal"]
    assert healthy_classes(["1", "0"]) == ["0"]
    assert healthy_classes(["benign", "normal"], "benign") == ["benign"]
    with pytest.raises(DuoscopeError, match=r"data\.normal is 'NORMEL'.*NORMAL"):
        check_healthy_class(["CNV", "NORMAL"], "NORMEL")
