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
