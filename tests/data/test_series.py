"""DICOM series of one file a slice, and the rest of an archive's export."""

import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataset import FileMetaDataset
from pydicom.fileset import FileSet

import duoscope
from duoscope import DuoscopeError
from duoscope.data.dicom.dicomdir import named_for_patient
from duoscope.data.inputs import expanded, frames_of, gather_items, list_inputs, volumes
from duoscope.data.survey import survey
from tests.data.samples import dataset, dicom, grey, load, pixels, read, saved, write, zipped

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

AXIAL = [1, 0, 0, 0, 1, 0]
#: Neither the names nor the instance numbers are in the order of the positions.
POSITIONS = {"a.dcm": 5, "b.dcm": -10, "c.dcm": 0}
IN_ORDER = ["b.dcm", "c.dcm", "a.dcm"]


def series(folder, number=1, **fields):
    common = {"Modality": "CT", "PatientID": f"P{number}", "SeriesInstanceUID": f"1.{number}"}
    common |= {"ImageOrientationPatient": AXIAL, **fields}
    return {
        folder + name: dicom(grey(10 * number + n), InstanceNumber=n, ImagePositionPatient=[0, 0, z], **common)
        for n, (name, z) in enumerate(POSITIONS.items())
    }


def report():
    data = dataset(SOPClassUID=uid.EncapsulatedPDFStorage, SOPInstanceUID="1.9", EncapsulatedDocument=b"%PDF")
    data.file_meta = FileMetaDataset()
    file = io.BytesIO()
    pydicom.dcmwrite(file, data, enforce_file_format=True, implicit_vr=True)
    return file.getvalue()


def volume_ids(items):
    ids = [name for name, _, _ in items]
    return {name: ids[rows] for name, rows in volumes(ids)}


@pytest.mark.parametrize("in_zip", [False, True])
def test_a_series_is_one_ordered_volume_whose_slices_keep_their_ids(tmp_path, in_zip):
    contents = series("one/") | series("two/", 2) | {"one/report.dcm": report()}
    path = write(tmp_path, {"scans.zip": zipped(contents)}) / "scans.zip" if in_zip else write(tmp_path, contents)
    expected = {folder: [f"{folder}/{name}" for name in IN_ORDER] for folder in ("one", "two")}
    found = survey(read(path))
    assert (found.collection["id"], found.volumes, found.problems) == (expected["one"] + expected["two"], 2, [])
    assert found.notes == ["DICOM files that are not images, such as reports and PDFs, were passed over: 1."]
    assert volume_ids(gather_items([path], None)) == expected


def test_classify_answers_for_each_slice_and_then_for_the_volume(tmp_path):
    model = duoscope.load(Path(__file__).parents[1] / "stored" / "format-2" / "pipeline")
    answers = model.classify(write(tmp_path, series("")))
    assert [answer["id"] for answer in answers] == [*IN_ORDER, str(tmp_path)]
    assert {type(answer["id"]) for answer in answers} == {str}


def test_a_series_is_one_input_that_another_process_can_expand(tmp_path):
    write(tmp_path, series("") | series("x", 2))
    inputs = pickle.loads(pickle.dumps(list_inputs([tmp_path], None)))
    assert [list(volume_ids(expanded(each))) for each in inputs] == [[f"{tmp_path}#series={n}"] for n in (1, 2)]


def test_files_given_one_by_one_keep_their_order():
    contents = series("") | {"other.png": saved(grey())}
    items = gather_items(contents.values(), None, list(contents))
    assert [name for name, _, _ in items] == list(contents)
    assert volume_ids(items) == {"series": list(POSITIONS)}


@pytest.mark.parametrize("modality", ["DX", "MG", "XC"])
def test_the_views_of_one_series_are_no_volume(tmp_path, modality):
    write(tmp_path, series("", Modality=modality))
    assert survey(read(tmp_path)).volumes == 0
    assert volume_ids(gather_items([tmp_path], None)) == {}


def test_slices_without_positions_go_by_number_and_repeated_scans_in_turn(tmp_path):
    def ids(folder, slices):
        contents = {
            f"{n}.dcm": dicom(grey(n), Modality="MR", SeriesInstanceUID="1", **each) for n, each in enumerate(slices)
        }
        return [int(name[0]) for name in load(write(tmp_path / folder, contents))["id"]]

    assert ids("numbered", [{"InstanceNumber": n} for n in (10, 2, 1)]) == [2, 1, 0]
    assert ids("twice", [{"InstanceNumber": n, "SliceLocation": n // 2} for n in range(4)]) == [0, 2, 1, 3]


def test_a_manifest_keeps_its_rows_and_may_name_a_series_by_its_folder(tmp_path):
    write(tmp_path, series("one/") | series("two/", 2) | series("three/", 3))
    write(tmp_path, {"slices.csv": "image\none/a.dcm\none/b.dcm"})
    write(tmp_path, {"whole.csv": "image,label\none,sick\ntwo,well\nthree,well"})
    assert load(tmp_path / "slices.csv")["id"] == ["one/a.dcm", "one/b.dcm"]
    whole = load(tmp_path / "whole.csv")
    assert whole["label"] == ["sick"] * 3 + ["well"] * 6
    assert whole["image"][:3] == [f"{tmp_path}/one/{name}" for name in IN_ORDER] == frames_of(tmp_path / "one", "query")


def test_a_report_that_a_manifest_names_and_an_image_cut_short_are_problems(tmp_path):
    image = dicom(grey())
    write(tmp_path, {"a/report.dcm": report(), "a/items.csv": "image\nreport.dcm", "b/cut.dcm": image[:-2420]})
    for path, reason in ((tmp_path / "a/items.csv", "such as a report"), (tmp_path / "b", "cut short")):
        with pytest.raises(DuoscopeError, match=reason):
            load(path)


@pytest.mark.parametrize("form", ["meta group", "implicit", "explicit"])
def test_dicom_without_a_preamble_is_found_and_read(tmp_path, form):
    content = dicom(grey(), PatientID="P1")[132:]
    if form != "meta group":
        data = pydicom.dcmread(io.BytesIO(content), force=True)
        del data.file_meta
        file = io.BytesIO()
        pydicom.dcmwrite(file, data, implicit_vr=form == "implicit", little_endian=True)
        content = file.getvalue()
    found = load(write(tmp_path, {"IM0001": content, "README": "text"}))
    assert (found["id"], found.has("group").all()) == (["IM0001"], True)
    np.testing.assert_array_equal(pixels(content)[..., 0], grey())


@pytest.fixture
def export(tmp_path):
    """A disc of two patients with a series each."""
    disc = FileSet()
    for number in (1, 2):
        study = {"StudyDate": "20200101", "StudyTime": "1200", "StudyID": "1", "StudyInstanceUID": f"2.{number}"}
        for n, content in enumerate(series("", number, SeriesNumber=1, **study).values()):
            data = pydicom.dcmread(io.BytesIO(content))
            data.SOPInstanceUID = f"3.{number}.{n}"
            disc.add(data)
    disc.write(tmp_path / "disc")
    return tmp_path / "disc"


def test_a_dicomdir_gives_its_images_by_patient_and_no_labels(export):
    shutil.move(export / "PT000000", export / "pt000000")
    for path in (export, export / "DICOMDIR"):
        found = survey(read(path))
        assert (len(found.collection), found.volumes, found.problems) == (6, 2, [])
        assert (len(set(found.collection["group"])), found.collection.label_counts) == (2, {})
    assert len(volume_ids(gather_items([export / "DICOMDIR"], None))) == 2


def test_a_folder_named_for_a_patient_is_told_from_a_class(tmp_path):
    write(tmp_path, {"1.dcm": dicom(grey(), PatientName="Doe^Jane", PatientID="2", AccessionNumber="A-5521")})
    names = ["DOE_JANE_19700101", "Jane Doe", "janedoe", "2", "CT a5521", "grade_2", "does_not_enhance", "normal"]
    assert [named_for_patient(name, f"{tmp_path}/1.dcm") for name in names] == [True] * 5 + [False] * 3
