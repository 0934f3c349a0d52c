"""Folders of images with no table: what is a class, a split, a patient, or no item at all."""

import itertools

import numpy as np
import pytest

from tests.data.inference.trees import offered, partition, read, refusal, tree
from tests.data.samples import dicom, grey, saved, write

SURNAMES = ("Adams", "Blake", "Clark", "Davis", "Ellis", "Frank", "Grant", "Hayes")
CLASSES = ("amd", "dme", "normal")


def scans(template):
    """The path of each of three scans of five patients in each class, with its class and its patient."""
    found = {}
    for (index, label), number, scan in itertools.product(enumerate(CLASSES), range(1, 6), range(1, 4)):
        patient = 5 * index + number
        names = {"label": label, "LABEL": label.upper(), "split": "test" if number == 5 else "train"}
        names["tile"] = chr(ord("A") + patient) + "QRS"[scan - 1]
        path = template.format(**names, patient=patient, number=number, scan=scan, running=3 * patient + scan)
        found[path] = (label, patient)
    return found


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{label}_90000{patient:02}_{scan}.jpg",
        "{label}/person{patient}_bacteria_{running}.jpeg",
        "{label}/IM-{patient:04}-{scan:04}.jpeg",
        "{label}/SERIES2-IM-{patient:04}-{scan:04}.jpeg",
        "{label}/{patient}_view{scan}.png",
        "{label}/site1_{patient:03}_{scan}.png",
        "{label}/img_{running}_patient{patient}.png",
        "{label}/TCGA_CS_49{patient:02}_19960816_{scan}.tif",
        "{label}/P{patient} ({scan}).png",
        "{label}/blk-{tile}-TCGA-AA-35{patient:02}-01Z-00-DX1.png",
        "{label}/p{patient}/{scan}.png",
        "set/{split}/{label}/patient{patient:05}/study{scan}/view.png",
        "{label}/SOB/kind/SOB_A_14-225{patient:02}AB/{scan}00X/a.png",
        "all/{label}{number}/TIFFs/{scan}.tif",
        "{label}_case{number}/{scan}.png",
        "part_{scan}/{label}/{patient}_{scan}.png",
        "Training Data/fold_{scan}/{label}/UID_{patient}_{scan}_1_x.bmp",
    ],
)
def test_classes_and_patients_are_found(tmp_path, template):
    truth = scans(template)
    found = read(tree(tmp_path, truth))
    assert found["label"] == [truth[item][0] for item in found["id"]]
    assert partition(found["group"]) == partition(truth[item][1] for item in found["id"])


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{running}.png",
        "{label}/{number}{scan}.png",
        "{label}/{LABEL}-{running}.png",
        "{label}/{label} ({running}).png",
        "{label}/IMG_{running:04}.JPG",
        "{label}/{split}-{label}_00{number}{scan}.jpg",
        "{label}/IMG_2021010{number}_1200{running:02}.jpg",
        "{label}/cam{scan}_{running:04}.png",
        "{label}/hospital{number}_{running}.png",
        "{label}/2019_{running:04}.png",
        "{label}/{LABEL}_512x512_{running}.png",
        "{label}/{scan}00X/{running}.png",
    ],
)
def test_running_numbers_cameras_and_sources_are_no_patients(tmp_path, template):
    found = read(tree(tmp_path, scans(template)))
    assert found.label_counts == dict.fromkeys(CLASSES, 15)
    assert not found.has("group").any()


def test_a_class_number_in_the_names_does_not_make_each_class_a_group(tmp_path):
    paths = [f"grade{grade}/{grade}_{number}.png" for grade in range(6) for number in range(10)]
    assert not read(tree(tmp_path, paths)).has("group").any()


@pytest.mark.parametrize("sides", [("_left", "_right"), ("L", "R"), ("OD", "OS")])
def test_two_eyes_are_one_patient_even_in_two_classes(tmp_path, sides):
    paths = [f"{'ab'[(number + side) % 2]}/{number}{sides[side]}.png" for number in range(10, 20) for side in (0, 1)]
    found = read(tree(tmp_path, paths))
    assert partition(found["group"]) == partition(item[2:4] for item in found["id"])


def test_a_patient_in_two_classes_is_one_group(tmp_path):
    paths = [f"{label}/{label}_{patient}_{scan}.png" for label in CLASSES for patient in range(11, 17) for scan in "12"]
    assert len(set(read(tree(tmp_path, paths))["group"])) == 6


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2", "3", "4"],
        ["Type_1", "Type_2", "Type_3"],
        ["grade1", "grade2", "grade3", "stage1", "stage2", "stage3"],
        ["CIN1", "CIN2", "CIN3", "normal"],
        ["T1", "T2"],
        ["CD4", "CD8"],
        ["figure", "photo", "scan"],
        [str(number) for number in range(23)],
        ["01_TUMOR", "02_STROMA", "03_COMPLEX", "04_LYMPHO", "05_DEBRIS"],
        ["COVID-19", "normal"],
        ["case", "control"],
        ["mask", "no_mask"],
        ["with_mask", "without_mask"],
        ["band", "segmented"],
        ["lesion", "normal"],
        ["test_positive", "test_negative"],
        ["melanoma_2019", "nevus_2019"],
    ],
    ids=" ".join,
)
def test_real_classes_stay_classes(tmp_path, names):
    picture = saved(grey(shape=(16, 16)))
    found = read(write(tmp_path, {f"{name}/{number}.png": picture for name in names for number in range(3)}))
    assert found.label_counts == dict.fromkeys(sorted(names), 3)


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        (["skin_images_part_1", "skin_images_part_2"], 0),
        (["images_001/images", "images_002/images"], 0),
        (["00000", "00001", "00002"], 0),
        (["train_images", "test_images"], 0),
        (["patient01", "patient02", "patient03"], 3),
        (["sub-01/anat", "sub-02/anat"], 2),
        (["LIDC-IDRI-0001/01-01-2000-1", "LIDC-IDRI-0002/01-01-2000-2", "LIDC-IDRI-0003/01-01-2000-3"], 3),
        (["DOE^JANE", "ROE^RICHARD", "POE^ANN"], 3),
        ([f"{last}_{first}" for last, first in zip(SURNAMES, SURNAMES[::-1], strict=True)], 8),
        ([str(number) for number in range(1, 31)], 30),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_batches_splits_and_patients_are_no_classes(tmp_path, names, groups):
    found = read(tree(tmp_path, [f"{name}/{letter}.png" for name in names for letter in "ab"]))
    assert not found.label_counts
    assert len(set(found["group"]) - {None}) == groups


def test_classes_may_lie_below_patients(tmp_path):
    found = read(tree(tmp_path, [f"{patient}/{label}/a.png" for patient in range(10253, 10259) for label in "01"]))
    assert (found.label_counts, len(set(found["group"]))) == ({"0": 6, "1": 6}, 6)


def test_an_exports_folders_named_for_people_are_no_classes(tmp_path):
    people = {"Doe Jane": "DOE^JANE", "Roe Richard": "ROE^RICHARD"}
    contents = {f"{folder}/CT/IM1": dicom(grey(), PatientName=name) for folder, name in people.items()}
    assert not read(write(tmp_path, contents)).label_counts


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{label}/images/{n}.png", "{label}/masks/{n}.png"),
        ("{label}/{n}.png", "{label}/{n}_mask.png"),
        ("{label}/{label} ({n}).png", "{label}/{label} ({n})_mask_1.png"),
        ("{label}/{n}.png", "{label}/mask_{n}.png"),
        ("{label}/case{n}/imaging.png", "{label}/case{n}/segmentation.png"),
        ("{label}/{n}_flair.png", "{label}/{n}_seg.png"),
        ("{label}/{n}.png", "{label}/overlay/{n}.png"),
        ("images/{label}/{n}.jpg", "labels/{label}/{n}.png"),
        ("{label}/{n}.png", "{label}_GT/{n}.png"),
        ("input/{label}/{n}.jpg", "Task1_GroundTruth/{label}{n}_segmentation.png"),
    ],
)
def test_masks_are_passed_over_with_a_count(tmp_path, image, mask):
    names = [{"label": label, "n": number} for label in ("benign", "malignant") for number in range(3)]
    contents = {image.format(**name): saved(grey(shape=(16, 16))) for name in names}
    contents |= {mask.format(**name): saved(np.eye(16, dtype=np.uint8) * 255) for name in names}
    found = read(write(tmp_path, contents))
    assert sorted(found["id"]) == sorted(image.format(**name) for name in names)
    assert found.label_counts == {"benign": 3, "malignant": 3}
    assert "6 masks or overlays were passed over" in found.notes[0]
    assert len(read(tmp_path, exclude=[], columns={"label": None})) == 12


@pytest.mark.parametrize(
    ("settings", "ids"),
    [
        ({"exclude": "old"}, ["a/1.png", "a/2.jpg", "b/1.png"]),
        ({"exclude": "*/old/*"}, ["a/1.png", "a/2.jpg", "b/1.png"]),
        ({"exclude": "**/old/**,*.jpg"}, ["a/1.png", "b/1.png"]),
        ({"exclude": "/old"}, ["a/1.png", "a/2.jpg", "a/old/3.png", "b/1.png"]),
        ({"include": "a/**/*.png"}, ["a/1.png", "a/old/3.png"]),
    ],
)
def test_globs_select_images(tmp_path, settings, ids):
    assert read(tree(tmp_path, ["a/1.png", "a/2.jpg", "a/old/3.png", "b/1.png", "old/4.png"]), **settings)["id"] == ids


@pytest.mark.parametrize("pattern", [r"^x(\d)", r"x(\d)", r"/x(\d)"])
def test_a_pattern_finds_groups_and_overrules_dicom(tmp_path, pattern):
    found = read(tree(tmp_path, ["a/x1y1.png", "a/x1y2.png", "b/x2y1.png"]), group_pattern=pattern)
    assert (found["group"], found.guessed_groups) == (["1", "1", "2"], False)


def test_text_files_beside_images_are_captions_unless_they_are_boxes(tmp_path):
    tree(tmp_path / "captions", ["1.jpg", "2.jpg"], {"1.txt": "A liver\ncyst.", "2.txt": "Clear lungs."})
    tree(tmp_path / "boxes", ["1.jpg", "2.jpg"], {"1.txt": "0 0.5 0.5 0.1 0.1", "2.txt": "1 0.2 0.2 0.1 0.1"})
    assert read(tmp_path / "captions")["caption"] == ["A liver cyst.", "Clear lungs."]
    assert read(tmp_path / "boxes")["caption"] == [None, None]


def test_a_doubled_download_is_refused_with_the_setting_that_reads_one_copy(tmp_path):
    paths = [
        f"{top}/{split}/{label}/a.png"
        for top in ("x ray", "x ray/x ray")
        for split in ("train", "test")
        for label in "NP"
    ]
    [setting] = offered(refusal(tree(tmp_path, paths)))
    found = read(tmp_path, **setting)
    assert (found["label"], found["split"]) == (["N", "P"] * 2, ["test", "test", "train", "train"])


@pytest.mark.parametrize(
    "settings",
    [
        {"columns": {"label": "dx"}},
        {"exclude": "masks"},
        {"include": "*.tif"},
        {"group_pattern": "patient(.)"},
        {"join_on": "uid"},
        {"caption_files": True},
        {"unlabelled": "c"},
        {"unlisted": True},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_setting_without_effect_is_an_error(tmp_path, settings):
    assert f"data.{next(iter(settings))}" in refusal(tree(tmp_path, ["a/1.png", "b/2.png"]), **settings)


@pytest.mark.parametrize(
    "folders",
    [
        ["colon_image_sets/aca", "colon_image_sets/clear", "lung_image_sets/scc"],
        ["colon/colon_aca", "colon/colon_n", "lung/lung_aca", "lung/lung_n"],
        ["lower-tract/landmarks/cecum", "lower-tract/findings/polyps", "upper-tract/findings/barretts"],
        ["Leeds/benign", "Leeds/malignant", "York/benign", "York/malignant"],
    ],
)
def test_below_folders_that_only_gather_classes_the_last_are_the_classes(tmp_path, folders):
    found = read(tree(tmp_path, [f"{folder}/a.png" for folder in folders]))
    assert found["label"] == [item.split("/")[-2] for item in found["id"]]


def test_finer_classes_are_offered_and_not_taken(tmp_path):
    found = read(
        tree(tmp_path, [f"{each}/a.png" for each in ("benign/adenosis", "benign/fibroma", "malignant/ductal")])
    )
    assert found["label"] == ["benign", "benign", "malignant"]
    assert read(tmp_path, **offered(found.notes[0])[0])["label"] == ["adenosis", "fibroma", "ductal"]


@pytest.mark.parametrize("template", ["CXR_{n:04}_{digit}.png", "{word} ({n}).png", "patient{n}/study1_{word}/a.png"])
def test_a_class_within_the_names_is_offered(tmp_path, template):
    paths = [template.format(n=n, digit=n % 2, word=("clear", "sick")[n % 2]) for n in range(12)]
    [setting] = offered(read(tree(tmp_path, paths)).notes[0])
    assert list(read(tmp_path, **setting).label_counts.values()) == [6, 6]


def test_captions_may_be_in_a_folder_of_their_own(tmp_path):
    tree(tmp_path, ["png/a.png", "png/b.png"], {"readings/a.txt": "Clear", "readings/b.txt": "A cavity"})
    assert read(tmp_path)["caption"] == ["Clear", "A cavity"]


def test_a_second_copy_of_the_classes_is_no_class(tmp_path):
    tree(tmp_path, ["yes/a.png", "no/b.png", "copy [1]/yes/a.png", "copy [1]/no/b.png"])
    assert read(tmp_path, **offered(refusal(tmp_path))[0])["id"] == ["no/b.png", "yes/a.png"]
