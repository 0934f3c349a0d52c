import shutil

import pyarrow as pa
import pytest
from pyarrow import parquet

import duoscope
from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.data.load import load_collection
from tests.data.samples import read
from tests.support import read_rows, write_rows

CLEAN = 'id,image,caption,label,group\n007,a/1.png,"Axial, left",NA,01\n008,a/2.png,Größe,CT,02\n'


def manifest(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "items.csv").write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My figures\n\n" + CLEAN + ",,,,\n\n",
        "id;image;caption;label;group\n007;a\\1.png;Axial, left;NA;01\n008;a\\2.png;Größe;CT;02\n",
        "ID\tFile Name\tCaption\tClass\tpatient_id\t\n"
        "007\ta/1.png\tAxial, left\t NA \t01\t\n008\ta/2.png\tGröße\tCT\t02",
    ],
)
def test_a_manifest_as_people_save_it(tmp_path, text):
    collection = read(manifest(tmp_path, text))
    assert collection["id"] == ["007", "008"]
    assert collection["image"] == [str(tmp_path / "a/1.png"), str(tmp_path / "a/2.png")]
    assert collection["caption"] == ["Axial, left", "Größe"]
    assert collection["label"] == ["NA", "CT"]
    assert collection["group"] == ["01", "02"]


def test_parquet_numbers_become_text(tmp_path):
    columns = {"image": ["a.png", "b.png"], "label": [0, 1], "group": [7.0, None], "site": ["x", "y"]}
    parquet.write_table(pa.table(columns), tmp_path / "items.parquet")
    collection = read(tmp_path / "items.parquet")
    assert (collection["label"], collection["group"], collection["site"]) == (
        ["0", "1"],
        ["7", None],
        ["x", "y"],
    )


def test_columns_can_be_named(tmp_path):
    collection = read(manifest(tmp_path, "scan,label,dx\na.png,old,CNV\n"), columns={"image": "scan", "label": "dx"})
    assert (collection["id"], collection["label"]) == (["a.png"], ["CNV"])


def test_labels_that_differ_by_case_or_spaces_are_one_class(tmp_path):
    path = manifest(tmp_path, "caption,label\na,X ray\nb,x  RAY\nc,X ray\nd,\uff38 ray\u200b\n")
    assert read(path).label_counts == {"X ray": 4}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("caption,label\na,CT;MR\n", "row 2.*several labels"),
        ('caption,label\na,CT\nb,MR\nc,"CT, MR"\n', "row 4.*several labels"),
        ("image,label\na.png,CT\na.png,MR\n", "row 3.*several labels"),
        ("id,caption\n1,a\n1,b\n", "row 3.*same id"),
        ("caption,split\na,holdout\n", "row 2.*'holdout'"),
        ("caption,label\nAxial, left,CT\n", "line 2.*more cells"),
        ('caption,label\n"Axial,CT\nb,MR\n', "quotes"),
        ("path,file,label\na,b,c\n", "could both be the image"),
        ("id,label\n1,CT\n", "no image or caption column"),
        ("caption,label\n", "no rows"),
        ("", "no header"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(DuoscopeError, match=message):
        load_collection(DataSettings(path=manifest(tmp_path, text)))


def test_another_encoding_is_refused_not_guessed(tmp_path):
    with pytest.raises(DuoscopeError, match=r"not UTF-8 text \(line 3\)"):
        read(manifest(tmp_path, CLEAN, "cp1252"))


def test_class_folders_give_labels_splits_and_patients(tmp_path):
    names = ["train/CNV/CNV-12-1.jpeg", "train/DME/DME-12-3.JPEG", "Validation/CNV/more/x.png"]
    for name in [*names, "train/.DS_Store", "__MACOSX/train/CNV/._a.jpeg", "train/CNV/._b.jpeg"]:
        (path := tmp_path / "OCT2017" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    collection = read(tmp_path)
    found = set(zip(collection["label"], collection["split"], collection["group"], strict=True))
    assert found == {("CNV", "train", "12"), ("DME", "train", "12"), ("CNV", "val", None)}
    assert read(tmp_path / "OCT2017/train/CNV")["label"] == [None]


def test_bad_images_are_all_named_and_can_be_skipped(tmp_path, phantoms):
    rows = read_rows(phantoms)[:4]
    rows[1]["image"] = "gone.png"
    rows[3]["image"] = shutil.copy(phantoms, tmp_path / "text.png")
    path = write_rows(tmp_path / "items.csv", rows)
    with pytest.raises(DuoscopeError, match=r"(?s)row 3.*gone.png.*missing.*row 5.*text.png.*corrupt.*--skip-bad"):
        load_collection(DataSettings(path=path))
    assert load_collection(DataSettings(path=path, skip_bad=True))["id"] == [rows[0]["id"], rows[2]["id"]]
    found = duoscope.inspect(path)
    assert (found["items"], found["groups"], found["labels"]) == (4, 2, {"CT": 2, "XR": 2})
    assert [problem["row"] for problem in found["problems"]] == [3, 5]


def test_a_class_may_be_named_like_a_split_and_many_folders_under_it_are_groups(tmp_path):
    for name in ["flat/valid/a.png", "flat/invalid/a.png", *(f"deep/{c}/p{n}/a.png" for c in "xy" for n in range(5))]:
        (path := tmp_path / name).parent.mkdir(parents=True)
        path.touch()
    assert (read(tmp_path / "flat")["label"], read(tmp_path / "flat")["split"]) == (["invalid", "valid"], [None, None])
    assert read(tmp_path / "deep", site="north")["group"] == [f"north/p{n}" for n in range(5)] * 2


def test_a_manifest_without_groups_takes_kermanys_patients(tmp_path):
    assert read(manifest(tmp_path, "image\nCNV/CNV-12-1.jpeg\nother.png\n"))["group"] == ["12", None]
