import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import duoscope
from duoscope.cli.main import app
from duoscope.config.jobs.base import DataSettings
from duoscope.data.load import read_collection
from duoscope.storage import parallel_reads
from duoscope.workflows.apply.inspect import inspect
from duoscope.workflows.jobs import make_job
from tests.data.samples import grey, saved, write
from tests.support import write_rows


def scene(seed, size=(96, 96)):
    return Image.fromarray(grey(seed, (14, 14))).resize(size, Image.Resampling.BICUBIC)


@pytest.fixture
def clean(tmp_path):
    return write(tmp_path, {f"train/{'AB'[n % 2]}/{n}.png": saved(scene(n, (96 + n % 3, 96))) for n in range(80)})


def test_a_clean_collection_has_no_problems(clean):
    found = duoscope.inspect(clean)
    assert (found["problems"], found["duplicates"]) == ([], {"exact": 0, "near": 0})
    assert found["splits"] == {"train": {"A": 40, "B": 40}}
    assert (found["sizes"]["width"], found["formats"]) == ({"min": 96, "median": 97, "max": 98}, {"PNG L": 80})
    assert Path(found["report"]).read_text().count("data:image/jpeg") == 2


@pytest.mark.parametrize("processes", [False, True])
def test_every_planted_fault_is_found(clean, processes, monkeypatch):
    if processes:
        monkeypatch.setattr(parallel_reads, "_WORTH_PROCESSES", 50)
    exif = Image.Exif()
    exif[0x0112] = 6
    planted = {
        "test/A/copy.png": (clean / "train/A/0.png").read_bytes(),
        "test/A/smaller.jpg": saved(scene(2, (64, 64)), "JPEG", quality=70),
        "train/B/turned.jpg": saved(np.rot90(scene(4)), "JPEG", exif=exif),
        "train/B/cut.png": saved(scene(99))[:-40],
        "train/B/blank.png": saved(np.zeros((9, 9), np.uint8)),
        "train/A/A-5-1.png": saved(scene(100)),
        "test/A/A-5-2.png": saved(scene(101)),
    }
    found = duoscope.inspect(write(clean, planted))
    expected = [
        ("train/B/cut.png", "corrupt"),
        ("train/A/0.png", "also in test"),
        ("train/A/A-5-1.png", "also in test"),
        ("train/A/2.png", "a near duplicate, test/A/smaller.jpg, is in test"),
        ("train/B/turned.jpg", "a near duplicate, train/A/4.png, is labelled 'A'"),
        ("train/B/blank.png", "blank"),
    ]
    for problem, (item, words) in zip(found["problems"], expected, strict=True):
        assert problem["id"] == item
        assert words in problem["message"]
    assert (found["split_groups"], found["duplicates"]) == (["5"], {"exact": 1, "near": 2})


def test_a_size_or_a_column_that_gives_the_class_away_is_a_shortcut(tmp_path):
    write(tmp_path, {f"{n}.png": saved(scene(n, (96 + n % 2, 96))) for n in range(80)})
    rows = [{"image": f"{n}.png", "label": "AB"[n % 2], "site": n % 2, "eye": n // 2 % 2} for n in range(80)]
    found = duoscope.inspect(write_rows(tmp_path / "items.csv", rows))
    assert {each["trait"]: each["accuracy"] for each in found["shortcuts"] if each["strong"]} == {
        "image size": 1,
        "column site": 1,
    }
    assert "96 x 96: 40 of 40 are A" in found["problems"][0]["message"]


def test_names_that_may_be_one_are_pointed_out(tmp_path):
    pairs = [("X-ray", "p7"), ("X ray.", "P7"), ("HER2+", "1-12"), ("HER2-", "11-2")]
    rows = [{"caption": label, "label": label, "group": group} for label, group in pairs]
    notes = " ".join(duoscope.inspect(write_rows(tmp_path / "items.csv", rows))["notes"])
    assert re.findall("'(.*?)'", notes) == ["X-ray", "X ray.", "p7", "P7"]


def test_users_text_stays_text_in_the_report(tmp_path):
    hostile = '"><script>alert(1)</script>'
    rows = [{"id": hostile + name, "image": name, "label": hostile} for name in ("a.png", "gone.png")]
    found = duoscope.inspect(write_rows(write(tmp_path, {"a.png": saved(grey())}) / "items.csv", rows))
    page = Path(found["report"]).read_text()
    assert "<script" not in page
    assert "&lt;script" in page


def test_different_patients_scans_are_not_near_duplicates(outside_data):
    assert duoscope.inspect(outside_data / "oct")["duplicates"] == {"exact": 0, "near": 0}


@pytest.fixture
def published(tmp_path):
    """Bare names in two batch folders, with the label and the patient under headers of their own."""
    images = {f"set/images_part_{n % 2}/scan{n}.png": saved(scene(n, (32, 32))) for n in range(48)}
    rows = [{"code": f"scan{n}", "dx": "AB"[n // 24], "lesion_id": n // 2, "icd": f"C{n // 24}"} for n in range(48)]
    return write_rows(write(tmp_path, images) / "set/table.csv", rows).parent


def test_it_opens_with_how_the_data_was_read(published, capsys):
    app(["inspect", str(published)], standalone_mode=False)
    first, images, _, labels, groups, *_ = capsys.readouterr().out.splitlines()
    assert first == "How it was read"
    assert "'code' of table.csv" in images
    assert "'dx'" in labels
    assert "'lesion_id'" in groups


def test_a_column_that_follows_from_the_class_is_no_problem(published):
    found = duoscope.inspect(published)
    assert (found["problems"], found["shortcuts"][0]["trait"]) == ([], "column icd")


def test_the_job_file_reads_the_same_and_is_not_replaced_once_edited(published, tmp_path):
    job = tmp_path / "job.yaml"
    data = DataSettings(path=published)
    inspect(data, job)
    assert inspect(data, job)["settings"]["columns"] == {"image": "code", "label": "dx", "group": "lesion_id"}
    assert read_collection(make_job({}, job).data).table.equals(read_collection(data).table)

    job.write_text(job.read_text().replace("label: dx", "label: icd"))
    assert duoscope.inspect(job)["labels"] == {"C0": 24, "C1": 24}
    with pytest.raises(duoscope.DuoscopeError, match="already exists"):
        inspect(data, job)
    assert "label: icd" in job.read_text()
