"""Tables as they are published: finding their images, labels and patients."""

import json

import pytest

from duoscope.config.jobs.base import DataSettings
from duoscope.data.load import read_rows
from tests.data.inference.trees import csv, offered, partition, read, refusal, tree

NUMBERS = range(12)
IMAGES = [f"images/scan{number}.png" for number in NUMBERS]
LABELS = ["mel", "nv"] * 6
PATIENTS = [f"P{number // 2}" for number in NUMBERS]


def table(root, **columns):
    """A folder of `IMAGES` with a table of their bare names and these columns."""
    rows = zip((f"scan{number}" for number in NUMBERS), *columns.values(), strict=True)
    return tree(root, IMAGES, {"table.csv": csv(",".join(["name", *columns]), rows)}) / "table.csv"


@pytest.mark.parametrize(
    "value",
    [
        "scan{}",
        "scan{}.png",
        "SCAN{}.PNG",
        "scan{}.dcm",
        "/part/images/scan{}.png",
        "set/part/images/scan{}.png",
        "../input/some-set/part/images/scan{}.png",
        "C:\\Users\\me\\images\\scan{}.png",
    ],
)
@pytest.mark.parametrize("given", ["set", "set/table.csv"])
def test_a_value_is_found_in_the_tree(tmp_path, value, given):
    rows = [(value.format(number), label) for number, label in zip(NUMBERS, LABELS, strict=True)]
    tree(tmp_path / "set", [f"part/{image}" for image in IMAGES], {"table.csv": csv("code,dx", rows)})
    found = read(tmp_path / given)
    assert found["image"] == [str(tmp_path / "set/part" / image) for image in IMAGES]
    assert found["label"] == LABELS


def test_two_candidates_are_refused_with_both_names(tmp_path):
    path = table(tree(tmp_path, ["small/scan3.png"]), dx=LABELS)
    message = refusal(path)
    assert "row 5: 'scan3' could be images/scan3.png or small/scan3.png" in message
    assert read(path, **offered(message)[0])["id"] == IMAGES


def test_a_missing_file_is_not_replaced_by_another_folders(tmp_path):
    rows = [(f"x/{folder}/{number}", folder) for folder in ("CT", "MR") for number in range(3)]
    tree(tmp_path, ["CT/0.png", "CT/1.png", "MR/0.png", "MR/1.png", "MR/2.png"], {"t.csv": csv("image,label", rows)})
    assert read(tmp_path / "t.csv")["image"][2] == str(tmp_path / "x/CT/2")


def test_the_images_may_lie_elsewhere(tmp_path):
    path = table(tmp_path, dx=LABELS)
    (tmp_path / "tables").mkdir()
    path = path.rename(tmp_path / "tables/table.csv")
    assert "data.images" in refusal(path)
    for given in (path, path.parent):
        assert read(given, images=tmp_path / "images")["image"] == [str(tmp_path / image) for image in IMAGES]


@pytest.mark.parametrize("header", ["diagnosis", "dx", "level", "Retinopathy grade", "Befund"])
def test_the_only_candidate_is_the_label(tmp_path, header):
    found = read(table(tmp_path, **{header: LABELS}, sex="MF" * 6, age=[50, 60] * 6, scanner="AB" * 6))
    assert found["label"] == LABELS


def test_several_candidates_are_listed_with_their_counts_and_settings(tmp_path):
    path = table(tmp_path, **{"Pleural Effusion": "011" * 4, "Crohn's edema": "0111" * 3})
    message = refusal(path)
    assert "1 8, 0 4" in message
    assert "1 9, 0 3" in message
    assert [read(path, **setting).label_counts for setting in offered(message)] == [
        {"0": 4, "1": 8},
        {"0": 3, "1": 9},
        {},
    ]


def test_a_model_that_only_answers_needs_no_label_and_gets_every_image(tmp_path):
    table(tree(tmp_path, ["test/new.png"]), dx=LABELS, grade="012" * 4)
    assert sorted(read_rows(DataSettings(path=tmp_path))["id"]) == sorted([*IMAGES, "test/new.png"])


def test_a_collection_of_captions_is_told_of_candidates_and_goes_on(tmp_path):
    found = read(table(tmp_path, caption=["A cyst"] * 12, modality=["CT", "MR"] * 6))
    assert not found.label_counts
    assert read(tmp_path, **offered(found.notes[0])[0]).label_counts == {"CT": 6, "MR": 6}


def test_one_hot_columns_are_the_label(tmp_path):
    path = table(tmp_path, gradable="1" * 11 + "0", MEL=[1.0, 0.0] * 6, NV=[0.0, 1.0] * 6, UNK=[0.0] * 12)
    assert read(path)["label"] == read(path, columns={"label": "MEL,NV"})["label"] == ["MEL", "NV"] * 6


def test_an_uncertain_finding_is_no_class(tmp_path):
    path = table(tmp_path, Edema=["1.0", "0.0", "-1.0", ""] * 3)
    assert read(path).label_counts == {"0.0": 3, "1.0": 3}
    assert len(read(path, unlabelled=[]).label_counts) == 3


def test_continuous_labels_are_pointed_out(tmp_path):
    path = table(tmp_path, target=[number + 0.5 for number in NUMBERS])
    assert not read(path).label_counts
    assert "continuous numbers" in read(path).notes[0]
    assert "continuous numbers" in read(path, columns={"label": "target"}).notes[0]


@pytest.mark.parametrize(
    "header",
    ["lesion_id", "pmcid", "Patient Number", "case_id", "StudyInstanceUID", "MRN", "ID", "nhs_number", "Last Name"],
)
def test_a_patients_column_is_the_group(tmp_path, header):
    found = read(table(tmp_path, dx=LABELS, **{header: PATIENTS}, patient_age=[50, 60] * 6, hospital_id="112" * 4))
    assert (found["group"], found["id"]) == (PATIENTS, IMAGES)


@pytest.mark.parametrize("header", ["Referring physician", "hospital_id", "scanner_id"])
def test_a_doctor_or_a_source_is_no_group(tmp_path, header):
    assert not read(table(tmp_path, dx=LABELS, **{header: PATIENTS})).has("group").any()


def test_the_patient_comes_before_the_lesion(tmp_path):
    assert read(table(tmp_path, lesion_id=[*NUMBERS[:11], 0], participant=PATIENTS))["group"] == PATIENTS


def test_a_column_named_group_that_is_the_class_is_no_group(tmp_path):
    found = read(table(tmp_path, Subject=PATIENTS, Group=["AD", "AD", "CN", "CN"] * 3))
    assert (found["group"], found.label_counts) == (PATIENTS, {"AD": 6, "CN": 6})


def test_patients_numbered_afresh_under_each_diagnosis_are_told_apart(tmp_path):
    rows = [
        (patient, diagnosis, label, f"{diagnosis}/{patient}/{scan}.jpg")
        for diagnosis in ("CNV", "NORMAL")
        for patient in (1, 2, 3)
        for scan, label in enumerate((diagnosis, "NORMAL"))
    ]
    tree(tmp_path, [f"scans/{row[3]}" for row in rows], {"t.csv": csv("Patient ID,Class,Label,Directory", rows)})
    found = read(tmp_path)
    assert found.label_counts == {"CNV": 3, "NORMAL": 9}
    assert partition(found["group"]) == partition(row[:2] for row in rows)


def test_a_column_can_be_unset(tmp_path):
    found = read(table(tmp_path, label=LABELS, patient=PATIENTS), columns={"label": None, "group": None})
    assert (found.label_counts, found.has("group").any(), found["original_label"]) == ({}, False, LABELS)


def test_the_split_column_is_known_by_its_values(tmp_path):
    found = read(table(tmp_path, subset=["CXR"] * 12, Dataset_type=["TRAIN", "TEST"] * 6))
    assert (found["split"], found.label_counts) == (["train", "test"] * 6, {})


def test_rows_that_repeat_an_image_and_agree_are_one_item(tmp_path):
    rows = [("a", 10, 1, "F"), ("a", 50, 1, "F"), ("b", 20, 0, "M")]
    found = read(tree(tmp_path, ["x/a.dcm", "x/b.dcm"], {"boxes.csv": csv("uuid,x,Target,sex", rows)}))
    assert (found["label"], found["x"], found["sex"]) == (["1", "0"], [None, "20"], ["F", "M"])


def test_nested_fields_are_columns(tmp_path):
    records = [{"image": f"scan{n}", "Description": {"Age": "50", "Caption": f"Finding {n}."}} for n in NUMBERS]
    found = read(tree(tmp_path, IMAGES, {"all.json": json.dumps(records, indent=2)}))
    assert (found["caption"][0], found["Description.Age"][0]) == ("Finding 0.", "50")


def test_a_row_may_list_several_images(tmp_path):
    def study(name):
        return {"id": name, "report": "Both lungs are clear.", "image_path": [f"{name}/0.png", f"{name}/1.png"]}

    document = {"train": [study("s1"), study("s2")], "test": [study("s3")]}
    images = [f"images/s{number}/{view}.png" for number in (1, 2, 3) for view in (0, 1)]
    found = read(tree(tmp_path, images, {"annotation.json": json.dumps(document)}))
    assert (found["id"], found["group"][::2], found["split"][::2]) == (
        images,
        ["s1", "s2", "s3"],
        ["train", "train", "test"],
    )


def test_a_row_may_name_a_folder(tmp_path):
    images = [f"train/0000{number}/T1/{image}.png" for number in (0, 2, 3, 5) for image in "ab"]
    found = read(tree(tmp_path, images, {"labels.csv": csv("Key,MGMT", zip((0, 2, 3, 5), "0101", strict=True))}))
    assert (found["id"], found["label"], found["group"]) == (images, list("00110011"), list("00223355"))


@pytest.mark.parametrize("line", ["images/scan{}.png {}", "images/scan{}.png,{}", "scan{},{}", "scan{} {}"])
def test_a_list_may_have_no_header(tmp_path, line):
    lines = "\n".join(line.format(*row) for row in enumerate(LABELS))
    assert read(tree(tmp_path, IMAGES, {"list.txt": lines}))["label"] == LABELS


REPORTS = csv("uid,image,findings", [(f"P{n}", "Chest in two views", f"Finding number {n}.") for n in range(6)])


def test_two_tables_are_joined_on_their_key(tmp_path):
    path = table(tree(tmp_path, [], {"reports.csv": REPORTS}), uid=PATIENTS)
    expected = [f"Finding number {number // 2}." for number in NUMBERS]
    for found in (read(tmp_path), read(path, join=tmp_path / "reports.csv"), read(tmp_path / "reports.csv", join=path)):
        assert (found["id"], found["caption"], found["group"]) == (IMAGES, expected, PATIENTS)


def test_a_join_on_headers_that_differ_is_asked_for(tmp_path):
    path = table(tree(tmp_path, [], {"reports.csv": REPORTS}), study=PATIENTS)
    assert "data.join_on" in refusal(path, join=tmp_path / "reports.csv")
    assert read(path, join=tmp_path / "reports.csv", join_on="study=uid").has("caption").all()


def test_a_column_of_phrases_names_no_images(tmp_path):
    found = read(tree(tmp_path, IMAGES, {"reports.csv": REPORTS}) / "reports.csv")
    assert (found.has("image").any(), found["caption"][0]) == (False, "Finding number 0.")


def test_a_competitions_labelled_table_is_read_and_its_template_is_not(tmp_path):
    others = {"test.csv": "name\nnew0\nnew1\n", "sample_submission.csv": "name,dx\nnew0,nv\nnew1,nv\n"}
    table(tree(tmp_path, ["test_images/new0.png", "test_images/new1.png"], others), dx=LABELS)
    assert (read(tmp_path)["id"], read(tmp_path).has("split").any()) == (IMAGES, False)
    assert len(read(tmp_path, unlisted=True)) == 14


def test_a_table_for_each_split_may_number_its_images_afresh(tmp_path):
    tables = {
        f"labels/{split}_labels.csv": csv("ID,dx", [(1, "a"), (2, "b"), (3, "a")]) for split in ("Training", "Testing")
    }
    found = read(tree(tmp_path, [f"{split}/{n}.png" for split in ("Training", "Test") for n in (1, 2, 3)], tables))
    assert [(image.split("/")[-2], split) for image, split in zip(found["image"], found["split"], strict=True)][
        ::3
    ] == [
        ("Test", "test"),
        ("Training", "train"),
    ]
    assert len(set(found["id"])) == 6


def test_labels_and_patients_may_be_in_two_tables_of_the_same_images(tmp_path):
    rows = [(f"scan{number}", PATIENTS[number]) for number in NUMBERS]
    table(tree(tmp_path, [], {"metadata.csv": csv("image,lesion_id", rows)}), dx=LABELS)
    assert (read(tmp_path)["label"], read(tmp_path)["group"]) == (LABELS, PATIENTS)


def test_two_tables_that_disagree_need_a_choice(tmp_path):
    table(tmp_path, dx=LABELS).rename(tmp_path / "first reader.csv")
    table(tmp_path, dx=LABELS[::-1])
    assert sorted(read(tmp_path, **setting)["label"][0] or "" for setting in offered(refusal(tmp_path))) == [
        "",
        "mel",
        "nv",
    ]


IN_CLASSES = [f"{label}/scan{number}.png" for number, label in zip(NUMBERS, LABELS, strict=True)]


def test_class_folders_give_the_labels_that_a_table_lacks(tmp_path):
    rows = [(f"scan{number}", PATIENTS[number]) for number in NUMBERS]
    found = read(tree(tmp_path, IN_CLASSES, {"t.csv": csv("name,patient", rows)}))
    assert (found["id"], found["label"], found["group"]) == (IN_CLASSES, LABELS, PATIENTS)


@pytest.mark.parametrize(
    "text",
    [
        "name,dx\nscan0,a\nscan1\n",
        "name,dx\nscan0,a\nscan1,b\n",
        csv("name,dx", [(f"scan{number}", "a|b"[: 1 + 2 * (number % 3 > 0)]) for number in NUMBERS]),
        "class,description\nmel,A tumour of the skin\nnv,A mole on the skin\n",
        csv("id,image,label", [(number, path, path.split("/")[0]) for number, path in enumerate(IN_CLASSES)]),
    ],
    ids=["ragged", "partial", "several labels", "a legend", "the same again"],
)
def test_a_table_that_adds_nothing_usable_leaves_class_folders_as_they_are(tmp_path, text):
    alone = read(tree(tmp_path, IN_CLASSES))
    assert read(tree(tmp_path, [], {"t.csv": text})).table.equals(alone.table)


def test_a_damaged_table_beside_unlabelled_images_is_not_passed_over(tmp_path):
    assert "row 3 has 1 of" in refusal(tree(tmp_path, IMAGES, {"t.csv": "name,dx\nscan0,a\nscan1\n"}))


def test_a_manifest_with_full_paths_is_taken_at_its_word(tmp_path):
    found = read(tree(tmp_path, IN_CLASSES, {"t.csv": csv("image", zip(IN_CLASSES))}) / "t.csv")
    assert not found.label_counts


@pytest.mark.parametrize("images", [["png/R1_a.png", "png/R1_b.png"], []])
def test_a_radiology_report_gives_each_of_its_images_the_findings(tmp_path, images):
    report = (
        '<eCitation><uId id="R1"/><subset>CXR</subset><Abstract><AbstractText Label="COMPARISON">None.</AbstractText>'
        '<AbstractText Label="FINDINGS">An effusion.</AbstractText></Abstract>'
        '<parentImage id="R1_a"><caption>Two views</caption></parentImage><parentImage id="R1_b"/></eCitation>'
    )
    found = read(tree(tmp_path, images, {"reports/1.xml": report}))
    assert (found["caption"], found["group"], found.has("image").sum()) == (
        ["An effusion."] * 2,
        ["R1"] * 2,
        len(images),
    )
    assert not (found.has("label") | found.has("split")).any()


def test_roco_has_labels_and_splits_before_its_images_are_fetched(tmp_path):
    places = [("test", "non-radiology"), ("train", "radiology")]
    captions = {f"data/{split}/{kind}/captions.txt": f"ROCO_{split}\tA figure\n" for split, kind in places}
    found = read(tree(tmp_path, [], captions))
    assert list(zip(found["split"], found["label"], strict=True)) == places


def test_a_patients_folder_wins_over_the_study_that_a_row_names(tmp_path):
    studies = [(f"set/{part}/patient{part}{n // 2}/study{n % 2}/", n % 2) for part in "12" for n in range(6)]
    studies = [(folder.replace("/1/", "/HAND/").replace("/2/", "/WRIST/"), label) for folder, label in studies]
    images = [f"{folder}image{view}.png" for folder, _ in studies for view in "12"]
    tables = {"set/paths.csv": "\n".join(images), "set/studies.csv": "\n".join(f"{row[0]},{row[1]}" for row in studies)}
    found = read(tree(tmp_path, images, tables))
    assert found["label"] == list("0011" * 6)
    assert partition(found["group"]) == partition(image.split("/")[2] for image in images)


def test_a_documented_image_column_of_folders_wins_over_labels_that_happen_to_name_files(tmp_path):
    images = [f"{folder}/{name}.png" for folder in ("one", "two") for name in "ab"]
    found = read(tree(tmp_path, images, {"t.csv": "image,label\none,A\ntwo,B\n"}) / "t.csv")
    assert (found["id"], found["label"]) == (images, list("AABB"))


def test_a_column_that_is_a_finer_folder_level_is_the_label(tmp_path):
    places = [("Lower", "landmark", "cecum"), ("Lower", "finding", "polyp"), ("Upper", "finding", "ulcer")] * 2
    images = [f"{'/'.join(place)}/frame{number}.jpg" for number, place in enumerate(places)]
    rows = [(f"frame{number}", place[2], place[1]) for number, place in enumerate(places)]
    found = read(tree(tmp_path, images, {"t.csv": csv("Video file,Finding,Classification", rows)}))
    assert found["label"] == [place[2] for place in places]


def test_lists_without_headers_give_splits_and_patients(tmp_path):
    def lines(numbers):
        return "\n".join(f"{100 + n // 2} scan{n}.png {LABELS[n]} {'ab'[n // 6]}" for n in numbers)

    tree(tmp_path, IMAGES, {"train.txt": lines(range(8)), "test.txt": lines(range(8, 12))})
    found = read(tmp_path, **offered(refusal(tmp_path))[0])
    assert (found["label"], found["split"]) == (LABELS, ["test"] * 4 + ["train"] * 8)
    assert partition(found["group"]) == partition(PATIENTS)


def test_one_finding_among_several_is_not_taken_for_its_name(tmp_path):
    path = table(tmp_path, **{"No Finding": "100" * 4, "Edema": "011000" * 2, "Effusion": "001" * 4})
    assert len(offered(refusal(path))) == 4


def test_two_image_columns_may_both_be_read(tmp_path):
    rows = [(f"scan{n}.png", f"scan{n + 1}.png", LABELS[n // 2]) for n in range(0, 12, 2)]
    tree(tmp_path, IMAGES, {"t.csv": csv("Left,Right,dx", rows)})
    found = read(tmp_path, **offered(refusal(tmp_path))[0])
    assert (found["id"], partition(found["group"])) == (IMAGES, partition(PATIENTS))
