"""Which task a table's labels are read as, and the targets that they give."""

import pytest

from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.data.load import load_collection, read_planned
from duoscope.tasks import task_of
from tests.support import write_rows


def load(folder, columns, /, **settings):
    """Read a table with these columns and a caption a row, and read it again by the settings that were worked out."""
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    path = write_rows(folder / "table.csv", [{"caption": f"item {number}", **row} for number, row in enumerate(rows)])
    data = DataSettings.parse({"path": path, **settings})
    collection = load_collection(data)
    _, again = read_planned(read_planned(data)[0].data)
    assert (again["label"], again.task, again.classes) == (collection["label"], collection.task, collection.classes)
    return collection


@pytest.mark.parametrize("both", ["myopia|drusen", "Drusen; myopia", "drusen, myopia", "['myopia', 'drusen']"])
def test_many_joined_cells_are_findings(tmp_path, both):
    found = load(tmp_path, {"label": [*[both] * 5, *["drusen"] * 6, "myopia", ""]})
    assert (found.task, found.label_counts) == ("multilabel", {"drusen": 11, "myopia": 6})
    assert task_of(found).targets(found)[[0, 5, 11, 12]].tolist() == [[1, 1], [1, 0], [0, 1], [-1, -1]]


@pytest.mark.parametrize("labels", [["CT", "MR", "CT;MR"], ["CT", "MR"] * 200 + ["CT;MR"] * 5])
def test_a_few_joined_cells_are_mistakes_unless_the_task_is_given(tmp_path, labels):
    with pytest.raises(DuoscopeError, match=r"(?s)several labels.*data\.task=multilabel"):
        load(tmp_path, {"label": labels})
    assert load(tmp_path, {"label": labels}, task="multilabel").classes == ["CT", "MR"]


FINDINGS = {
    "Edema": ["1.0", "0.0", "-1.0", "", "0.0", *["1.0"] * 5],
    "Effusion": ["1.0", "0.0", "1.0", "", "", *["1.0"] * 5],
    "Nodule": ["0.0", "0.0", "0.0", "", "1.0", *["0.0"] * 5],
}


@pytest.mark.parametrize("settings", [{"task": "multilabel"}, {"columns": {"label": list(FINDINGS)}}])
def test_in_a_findings_column_a_blank_or_minus_one_is_unknown(tmp_path, settings):
    found = load(tmp_path, FINDINGS, **settings)
    assert found.finding_targets(found.classes)[:5].tolist() == [[1, 1, 0], [0, 0, 0], [-1, 1, 0], [-1] * 3, [0, -1, 1]]
    assert found.has("label")[:5].tolist() == [True, True, True, False, True]
    assert found.finding_targets(["edema", "Fracture"])[1].tolist() == [0, -1], "nobody read these for fractures"


def test_overlapping_columns_beside_images_are_findings_without_being_asked(tmp_path):
    columns = {**FINDINGS, "No Finding": ["", "1.0", *[""] * 8], "Sex": ["0", "1"] * 5}
    rows = [{"image": f"{row}.png", **{name: cells[row] for name, cells in columns.items()}} for row in range(10)]
    for row in rows:
        (tmp_path / row["image"]).touch()
    _, found = read_planned(DataSettings(path=write_rows(tmp_path / "table.csv", rows)))
    assert (found.task, found.classes) == ("multilabel", list(FINDINGS))
    assert "No Finding" in " ".join(found.notes)


def test_a_row_for_each_finding_of_an_image_makes_one_item(tmp_path):
    rows = [
        {"image": "a.png", "label": "nodule"},
        {"image": "b.png", "label": "mass"},
        {"image": "a.png", "label": "mass"},
    ]
    _, found = read_planned(DataSettings(path=write_rows(tmp_path / "table.csv", rows), task="multilabel"))
    assert found["label"] == ["mass|nodule", "mass"]


def test_one_column_of_ones_and_zeros_is_one_finding(tmp_path):
    found = load(tmp_path, {"scar": ["1", "0", "-1"]}, task="multilabel", columns={"label": ["scar"]})
    assert (found.classes, found.finding_targets(["scar"]).tolist()) == (["scar"], [[1], [0], [-1]])


def test_patients_are_found_although_each_set_of_findings_is_rare(tmp_path):
    labels = [f"finding {row % 5}|finding {5 + row // 5}" for row in range(20)]
    lesions = [f"L{row // 2}" for row in range(20)]
    assert load(tmp_path, {"label": labels, "lesion_id": lesions})["group"] == lesions


def test_findings_that_are_never_absent_cannot_be_learned(tmp_path):
    found = load(tmp_path, {"mass": ["1", "", "1"], "nodule": ["", "1", "1"]}, task="multilabel")
    with pytest.raises(DuoscopeError, match="write 0 where"):
        task_of(found)


@pytest.mark.parametrize(
    ("labels", "settings", "order"),
    [
        (["10", "2", "1"], {"task": "ordinal"}, ["1", "2", "10"]),
        (["KL-3", "KL-0", "KL-1"], {"task": "ordinal"}, ["KL-0", "KL-1", "KL-3"]),
        (["Severe", "No_DR", "Mild"], {"task": "ordinal"}, ["No_DR", "Mild", "Severe"]),
        (["B", "a", "C"], {"order": "c,A,d,b"}, ["C", "a", "d", "B"]),
    ],
)
def test_grades_are_put_in_order(tmp_path, labels, settings, order):
    found = load(tmp_path, {"label": labels}, **settings)
    assert (found.task, found.classes) == ("ordinal", order)
    assert task_of(found).classes == [grade for grade in order if grade in labels]


@pytest.mark.parametrize(("header", "task"), [("kl_grade", "ordinal"), ("label", "multiclass")])
def test_numbers_are_grades_only_under_a_header_that_says_so(tmp_path, header, task):
    assert load(tmp_path, {header: list("012012")}, columns={"label": header}).task == task


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "ordinal"}, "data.order=CT,MR"),
        ({"order": "CT,MRI"}, "'MR', which data.order lacks"),
        ({"order": "CT,MR", "task": "multilabel"}, "order is for an ordinal task"),
    ],
)
def test_an_order_that_cannot_be_known_is_asked_for(tmp_path, settings, message):
    with pytest.raises(DuoscopeError, match=message):
        load(tmp_path, {"label": ["CT", "MR"]}, **settings)
