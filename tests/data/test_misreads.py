"""Files that could be taken for something else."""

import pytest

from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import Collection
from duoscope.data.load import read_collection
from duoscope.data.sources.listing import Listing
from duoscope.data.tables import xml_records
from duoscope.data.topics import read_judgments


def folder_of(root, folders):
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "a.png").touch()
    return DataSettings(path=root)


@pytest.mark.parametrize(
    ("train", "test"),
    [("Training Set", "Test Set"), ("seg_train/seg_train", "seg_test/seg_test"), ("train/images", "test/images")],
)
def test_split_folders_under_other_names_are_not_classes(tmp_path, train, test):
    found = read_collection(folder_of(tmp_path, [f"{split}/{label}" for split in (train, test) for label in "NP"]))
    assert sorted(zip(found["split"], found["label"], strict=True)) == [(s, c) for s in ("test", "train") for c in "NP"]


@pytest.mark.parametrize("folders", [["train/N", "train/P", "copy/train/N"], ["", "data/train/N", "data/test/N"]])
def test_splits_further_down_beside_other_images_are_refused(tmp_path, folders):
    with pytest.raises(DuoscopeError, match="splits further down"):
        read_collection(folder_of(tmp_path, folders))


def test_a_stray_quote_cannot_swallow_a_tsvs_rows(tmp_path):
    (path := tmp_path / "items.tsv").write_text('id\tcaption\tlabel\n1\t"Halo\tCT\n2\tb\tMR\n3\tsize 5"\tUS\n')
    with pytest.raises(DuoscopeError, match="runs on through other rows"):
        read_collection(DataSettings(path=path))


@pytest.mark.parametrize(
    "rows", ["2,b,p2\n", "2,two\nlines,MR,p2\n", "2,b,M"], ids=["a cell left out", "a bare line break", "cut short"]
)
def test_a_short_row_is_refused(tmp_path, rows):
    (path := tmp_path / "items.csv").write_text(f"id,caption,label,group\n1,a,CT,\n{rows}")
    with pytest.raises(DuoscopeError, match=r"row 3 has \d of the header's 4 cells"):
        read_collection(DataSettings(path=path))


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ("4,A liver cyst,Seen in May\n", "row 5 has 3 of the header's 4 cells"),
        ("4,p2,A liver cy", "row 5 has 3 of the header's 4 cells"),
        ('4,p2,Clear,"NORM', "ends inside a quoted cell"),
        ("4,p2,Clear,NORM", "cut off: row 5 ends in 'NORM', where others have 'NORMAL'"),
    ],
    ids=["a caption would be the group", "cut in a caption", "cut in a quoted cell", "cut in the last cell"],
)
def test_a_ragged_or_cut_off_row_is_refused_not_guessed(tmp_path, last_row, message):
    path = tmp_path / "items.csv"
    rows = "".join(f"{number},p1,Clear,NORMAL\n" for number in (1, 2, 3))
    path.write_text(f"id,group,caption,label\n{rows}{last_row}")
    with pytest.raises(DuoscopeError, match=message):
        read_collection(DataSettings(path=path))


def test_blank_lines_and_a_code_fence_are_not_short_rows(tmp_path):
    (path := tmp_path / "items.csv").write_text("```\nid,caption,label,,\n1,a,CT\n\n,\n```\n")
    assert read_collection(DataSettings(path=path))["id"] == ["1"]


def test_judgments_with_commas_and_spaces(tmp_path):
    (path := tmp_path / "qrels.txt").write_text("1, 0, doc1, 1\n2 0 a,b,c,d 0\n")
    assert read_judgments(path) == {"1": {"doc1": 1}, "2": {"a,b,c,d": 0}}


@pytest.mark.parametrize("groups", [("P1", "p1"), ("Zo\u00eb", "Zoe\u0308"), ("7", "7.0")])
def test_groups_that_look_alike_are_pointed_out(tmp_path, groups):
    (path := tmp_path / "items.csv").write_text("caption,group\na,{}\nb,{}\n".format(*groups), encoding="utf-8")
    [note] = read_collection(DataSettings(path=path)).notes
    assert "are read as two" in note


def test_a_label_is_a_models_class_however_its_accents_are_encoded():
    rows = Collection.of({"id": ["1", "2", "3"], "label": ["e\u0301cho", "ct", None]}, "it")
    assert rows.targets(["CT", "\u00c9cho"]).tolist() == [1, 0, -1]


def test_images_of_one_name_are_told_apart_by_their_folders():
    listing = Listing("/set", [f"images/{patient}/study/view.png" for patient in ("p1", "xp1", "p2")])
    assert listing.find("p1/study/view.png", "") == "images/p1/study/view.png"
    assert listing.find("p2/study/view", "") == "images/p2/study/view.png"
    with pytest.raises(DuoscopeError, match="could be"):
        listing.find("study/view.png", "")


def test_xml_records_cannot_multiply_what_lies_beside_them(tmp_path, monkeypatch):
    monkeypatch.setattr(xml_records, "MAX_BYTES", 20_000)
    figures = "<figure><caption>a</caption></figure><licence>CC BY 4.0</licence>" * 100
    (path := tmp_path / "set.xml").write_text(f"<set>{figures}</set>")
    with pytest.raises(DuoscopeError, match="takes in the elements beside it"):
        read_collection(DataSettings(path=path))
