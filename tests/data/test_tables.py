import csv
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook
from pyarrow import parquet

from duoscope import DuoscopeError
from duoscope.data.topics import read_judgments
from tests.data.samples import read, write

WORDS = st.sampled_from(["007", "NA", "null", "1e5", "1,5", 'a "b"', "x;y", "Größe", "a\nb", "TRUE", "a\tb", "1.10"])
ROWS = st.lists(st.tuples(WORDS, st.lists(WORDS, min_size=1).map(" ".join), WORDS), min_size=1, max_size=5)
HEADERS = st.sampled_from([["id", "caption", "group"], ["ID", "Text", "Patient ID"], ["item_id", "LEGEND", "subject"]])


def workbook(path, *sheets, change=lambda sheet: None):
    book = Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        change(sheet)
    book.save(path)
    return path


@settings(derandomize=True, deadline=None, max_examples=60)
@given(ROWS, HEADERS, st.sampled_from([",", ";", "\t", "xlsx", "jsonl", "parquet"]), st.booleans())
def test_every_way_to_save_a_table_gives_its_cells(tmp_path_factory, rows, header, form, untidy):
    path = tmp_path_factory.mktemp("table") / f"items.{form if form.isalpha() else 'csv'}"
    lines = [["My figures"], [], header, [""] * 3, *rows, []] if untidy else [header, *rows]
    records = [dict(zip(header, row, strict=True)) for row in rows]
    if form == "xlsx":
        workbook(path, lines)
    elif form == "jsonl":
        path.write_text(("\r\n\r\n" if untidy else "\n").join(map(json.dumps, records)))
    elif form == "parquet":
        parquet.write_table(pa.Table.from_pylist(records), path)
    else:
        with path.open("w", newline="", encoding="utf-8-sig" if untidy else "utf-8") as file:
            csv.writer(file, delimiter=form).writerows(lines)
    found = read(path)
    assert list(zip(found["id"], found["caption"], found["group"], strict=True)) == rows


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.sampled_from(["csv", "jsonl", "xml", "xlsx", "parquet"]), st.text('caption,;"{}[]:<>/\r\n\0 1', max_size=30))
def test_any_text_gives_rows_or_a_message_that_names_the_file(tmp_path_factory, suffix, text):
    start = {"csv": "caption", "jsonl": '{"caption":', "xml": "<caption>"}.get(suffix, "")
    path = write(tmp_path_factory.mktemp("any"), {f"items.{suffix}": start + text}) / f"items.{suffix}"
    try:
        assert len(read(path)) > 0
    except DuoscopeError as error:
        assert str(path) in str(error)


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    def change(sheet):
        sheet["A2"].number_format = "000"
        sheet.merge_cells("C2:C3")

    rows = [["id", "caption", "label", "note"], [7, "a", "CT", "#DIV/0!"], [8.0, "b"], [9, "c"]]
    found = read(workbook(tmp_path / "items.xlsx", rows, change=change))
    assert (found["id"], found["label"]) == (["007", "8", "9"], ["CT", "CT", None])


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[["caption", "label"], ["a", "#N/A"]]], "row 2, column label: #N/A"),
        ([[["caption", "label"], ["a", "=A2"]]], "row 2, column label: a formula"),
        ([[["caption"], ["a"]]] * 2, "could both be the table"),
    ],
)
def test_a_doubtful_workbook_is_named(tmp_path, sheets, message):
    with pytest.raises(DuoscopeError, match=message):
        read(workbook(tmp_path / "items.xlsx", *sheets))


def test_a_broken_json_line_is_named(tmp_path):
    with pytest.raises(DuoscopeError, match="line 3"):
        read(write(tmp_path, {"a.jsonl": '{"caption": "a"}\n\n{"caption": \n'}) / "a.jsonl")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1 0 007 2\r\n\r\n1\tQ0\tid\t0\r\n",
        "1,0,007,2\n1,0,id,0\n,,,\n",
        "Judged in May\nQuery-ID;DocNo;Relevance\n1;007;2.0\n1;id;0\n",
        "qid iter docno rel\n1 0 007 2\n1 0 id 0\n",
    ],
)
def test_judgments_as_people_save_them(tmp_path, text):
    assert read_judgments(write(tmp_path, {"qrels.txt": text}) / "qrels.txt") == {"1": {"007": 2, "id": 0}}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"caption": "a", "label": "CT"}\n{"text": "b", "class": "MR"}\n'),
        ("a.jsonl", '{"caption": "a", "Label": "CT"}\n{"caption": "b", "label": "MR"}\n'),
        ("a.csv", "caption,category,class\na,CT,CT\nb,,MR\n"),
    ],
)
def test_two_headers_that_never_disagree_are_one_column(tmp_path, name, text):
    found = read(write(tmp_path, {name: text}) / name)
    assert (found["caption"], found["label"]) == (["a", "b"], ["CT", "MR"])
    assert "were read as one label column" in found.notes[-1]


def test_a_header_that_fills_gaps_and_disagrees_needs_a_choice(tmp_path):
    path = write(tmp_path, {"a.csv": "caption,label,category\na,CT,scan\nb,,photo\n"}) / "a.csv"
    with pytest.raises(DuoscopeError, match=r"differ in row 2, and row 3 has only 'category'.*data.columns.label"):
        read(path)
    assert read(path, columns={"label": "label"})["label"] == ["CT", None]
    found = read(path, columns={"label": "category"})
    assert (found["label"], found["original_label"]) == (["scan", "photo"], ["CT", None])


def test_a_header_that_fills_no_gap_is_a_column_of_its_own(tmp_path):
    found = read(write(tmp_path, {"a.csv": "caption,category,label\na,scan,CT\n"}) / "a.csv")
    assert (found["label"], found["category"], found.notes) == (["CT"], ["scan"], ())


def test_records_that_each_have_their_own_key_are_refused(tmp_path):
    text = "\n".join(json.dumps({"caption": "a", f"key{row}": 1}) for row in range(1000))
    with pytest.raises(DuoscopeError, match="1,001 keys"):
        read(write(tmp_path, {"a.jsonl": text}) / "a.jsonl")


ITEMS = [["id", "image", "label", "group"], ["1", "scans/a.png", "CT", "p"], ["2", "scans/b.png", "CT", "q"]]


@pytest.mark.parametrize(
    "sheet",
    [[["File", "class", "reader"], ["scans/c.png", "MR", "x"]], [["id", "class"], ["3", "MR"]]],
    ids=["other images", "the table's columns"],
)
def test_a_sheet_of_more_items_is_refused(tmp_path, sheet):
    with pytest.raises(DuoscopeError, match="'Sheet2' lists items that 'Sheet1' lacks"):
        read(workbook(tmp_path / "items.xlsx", ITEMS, sheet))


@pytest.mark.parametrize(
    "sheet",
    [
        [["label", "description"], ["US", "Ultrasound"]],
        [["patient", "age"], ["r", 61]],
        [["image", "second reader"], ["a.png", "MR"]],
    ],
    ids=["legend", "patients", "the same images"],
)
def test_any_other_sheet_with_a_known_header_is_named(tmp_path, sheet):
    found = read(workbook(tmp_path / "items.xlsx", sheet, ITEMS, [["Made in May"]]))
    [note] = found.notes
    assert found["id"] == ["1", "2"] and "'Sheet2' was read, and 'Sheet1'" in note
