"""Blank and constant patient ids, and content that unrelated patients share."""

from collections import defaultdict

import numpy as np
import pytest

from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import Collection
from duoscope.data.dicom.patients import settle_groups
from duoscope.data.images.formats.base import DicomHeader
from duoscope.data.privacy.split_record import SplitRecord
from duoscope.data.splits import assign_splits, find_leaks, leakage_groups, resolve_leaks
from tests.data.samples import dicom, grey, load, saved, write

DATA = DataSettings(path="unused")
BLANK = np.zeros((40, 60), np.uint8)


def partition(keys):
    """Which rows share a key. One without a key is alone."""
    members = defaultdict(list)
    for row, key in enumerate(keys):
        members[row if key is None else str(key)].append(row)
    return sorted(members.values())


@pytest.mark.parametrize("patient_id", ["", "REMOVED", "Hospital X", "4711"])
def test_folders_are_the_patients_where_the_id_is_blank_or_constant(tmp_path, patient_id):
    contents = {
        f"{'AB'[patient % 2]}/patient{patient}/{visit}.dcm": dicom(
            grey(2 * patient + visit, (8, 8)), PatientID=patient_id, StudyInstanceUID=f"1.{patient}.{visit}"
        )
        for patient in range(10)
        for visit in range(2)
    }
    split = assign_splits(load(write(tmp_path, contents)), DATA, SplitRecord())
    patients = [item.split("/")[1] for item in split["id"]]
    assert partition(split["group"]) == partition(patients)
    assert len(set(zip(patients, split["split"], strict=True))) == 10
    assert split.where(split.in_split("test")).label_counts == {"A": 2, "B": 2}


def groups_of(rows):
    """Each row has a header's fields, and perhaps a `folder`. The labels alternate in pairs unless it has one."""
    columns = {
        "id": [str(number) for number in range(len(rows))],
        "label": [row.get("label", "AB"[number // 2 % 2]) for number, row in enumerate(rows)],
        "group": [row.get("folder") for row in rows],
    }
    collection = Collection(Collection.of(columns, "it").table, "it", guessed_groups=True)
    fields = [{name: value for name, value in row.items() if name not in ("folder", "label")} for row in rows]
    return settle_groups(collection, [DicomHeader(**each) for each in fields], None).names


def pairs(make, count=12):
    """Two rows for each of `count` patients."""
    return [make(number // 2, number) for number in range(2 * count)]


PAIRED = {
    "a constant id, with studies": pairs(lambda p, _: {"patient": "XYZ", "study": f"s{p}"}),
    "a constant id and study, with series": pairs(lambda p, _: {"patient": "XYZ", "study": "s", "series": f"e{p}"}),
    "a constant study, with folders": pairs(lambda p, _: {"study": "s", "folder": f"f{p}"}),
    "an id for each class": pairs(lambda p, _: {"patient": ("SICK", "WELL")[p % 2], "study": f"s{p}"}),
    "a placeholder among real ids": pairs(lambda p, _: {"patient": f"P{p}" if p < 7 else "ZZ", "study": f"s{p}"}),
    "a number among real ids": pairs(lambda p, _: {"patient": f"{p + 1}" if p < 7 else "99999", "study": f"s{p}"}),
    "one id with many names": pairs(lambda p, n: {"patient": "17", "person": f"name{p}\t", "study": f"s{n}"}),
    "an id for each file, with folders": pairs(lambda p, n: {"patient": f"ANON{n}", "folder": f"f{p}"}),
    "an id for each file, with studies": pairs(lambda p, n: {"patient": f"ANON{n}", "study": f"s{p}"}),
    "a constant name": pairs(lambda p, _: {"person": "doe john\t", "study": f"s{p}"}),
    "a study in two folders": pairs(lambda p, n: {"study": f"s{p}", "folder": f"f{n}"}),
    "an id that one file lacks": pairs(
        lambda p, n: {"patient": f"P{p}" * (n % 2), "study": f"s{n}", "folder": f"f{p}"}
    ),
    "real ids in folders of several": pairs(
        lambda p, n: {"patient": f"P{p}", "study": f"s{n}", "folder": f"f{p // 3}"}
    ),
    "real ids in a folder for each visit": pairs(lambda p, n: {"patient": f"P{p}", "folder": f"f{n}"}),
}


@pytest.mark.parametrize("case", PAIRED)
def test_each_patient_is_one_group(case):
    assert partition(groups_of(PAIRED[case])) == [[row, row + 1] for row in range(0, 24, 2)]


@pytest.mark.parametrize(
    "patients",
    [
        ["P1"] * 9 + [f"P{n}" for n in range(2, 14)],
        ["P1", "P2", "P3"] * 8,
        ["P1", "P2"] * 5,
        ["ANON1", "ANON2"] * 3,
        list("012") * 3,
    ],
    ids=["one among many", "three", "two", "numbered by an anonymiser", "numbered from zero"],
)
def test_a_real_patient_with_many_visits_stays_whole(patients):
    rows = [{"patient": patient, "study": f"s{n}", "folder": f"f{n}"} for n, patient in enumerate(patients)]
    assert partition(groups_of(rows)) == partition(patients)


def test_an_id_for_each_study_yields_to_the_patients_folders():
    rows = [{"patient": f"ANON{n // 2}", "study": f"s{n // 2}", "folder": f"f{n // 4}"} for n in range(24)]
    assert groups_of(rows) == [row["folder"] for row in rows]


def test_one_patients_scans_keep_their_id_when_read_by_themselves():
    rows = [{"patient": "P1", "study": f"s{number}", "label": None} for number in range(8)]
    assert set(groups_of(rows)) == {groups_of([{"patient": "P1"}, {"patient": "P2"}])[0]}


def test_files_that_share_nothing_but_a_placeholder_are_not_one_group():
    assert groups_of([{"patient": "XYZ", "study": "s", "series": "e"}] * 12) == [None] * 12


def with_shared_image(folder, content, patients, splits=("",)):
    """Each patient has an image of their own, and a copy of `content`."""
    lines = ["image,label,patient,split"]
    for patient in range(patients):
        write(folder, {f"own{patient}.png": saved(grey(patient, (8, 8))), f"copy{patient}.png": content})
        rest = f"{'AB'[patient % 2]},p{patient},{splits[patient % len(splits)]}"
        lines += [f"own{patient}.png,{rest}", f"copy{patient}.png,{rest}"]
    return load(write(folder, {"items.csv": "\n".join(lines)}) / "items.csv")


@pytest.mark.parametrize(
    ("content", "patients"),
    [
        (saved(BLANK), 6),
        (saved(np.dstack([BLANK, BLANK + 9, BLANK + 200]), "JPEG"), 6),
        (saved(BLANK.astype(np.uint16) + 900, "TIFF"), 6),
        (dicom(BLANK + 255), 6),
        (saved(grey(99)), 10),
    ],
    ids=["black", "blue", "deep", "dicom", "a picture that many have"],
)
def test_a_blank_image_joins_no_patients_and_is_no_leak(tmp_path, content, patients):
    found = with_shared_image(tmp_path, content, patients, ("train", "train", "test"))
    assert partition(leakage_groups(found)) == partition(found["group"])
    assert resolve_leaks(found, DATA) == (found, [])


def test_a_real_image_that_a_few_patients_share_still_leaks(tmp_path):
    found = with_shared_image(tmp_path, saved(grey(99)), 3, ("train", "train", "test"))
    assert len(find_leaks(found)) == 4
    with pytest.raises(DuoscopeError, match="identical image"):
        resolve_leaks(found, DATA)


def test_a_blank_test_image_does_not_count_as_seen(tmp_path):
    found = with_shared_image(tmp_path, saved(BLANK), 6, ("train", "train", "test"))
    assert SplitRecord.of(found).lookup(found) == found["split"]


def test_a_stock_phrase_joins_no_patients(tmp_path):
    lines = ["caption,patient", *(f"No acute findings.,p{patient}" for patient in range(10))]
    found = load(write(tmp_path, {"items.csv": "\n".join(lines)}) / "items.csv")
    assert len(set(leakage_groups(found))) == 10
