"""Files that could be taken for something else."""

import pytest

from duoscope import DuoscopeError
from duoscope.data.reading import read_collection
from duoscope.data.topics import read_judgments
from duoscope.schema.job import DataSettings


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


def test_blank_lines_and_a_code_fence_are_not_short_rows(tmp_path):
    (path := tmp_path / "items.csv").write_text("```\nid,caption,label,,\n1,a,CT\n\n,\n```\n")
    assert read_collection(DataSettings(path=path))["id"] == ["1"]


def test_judgments_with_commas_and_spaces(tmp_path):
    (path := tmp_path / "qrels.txt").write_text("1, 0, doc1, 1\n2 0 a,b,c,d 0\n")
    assert read_judgments(path) == {"1": {"doc1": 1}, "2": {"a,b,c,d": 0}}
