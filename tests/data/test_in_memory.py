"""A DataFrame or an Arrow table as a collection."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import duoscope
from duoscope.data.load import read_table_in_memory
from tests.data.samples import grey, pixels, saved, write


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table])
def test_its_paths_start_from_the_working_folder(tmp_path, monkeypatch, make):
    monkeypatch.chdir(write(tmp_path, {f"scans/{number}.png": saved(grey(number)) for number in range(3)}))
    columns = {
        "image": [f"scans/{number}.png" for number in range(3)],
        "label": [0, 1, None],
        "patient": ["a", "a", "b"],
    }
    found = duoscope.inspect(make(columns))
    assert (found["images"], found["labels"], found["groups"], found["problems"]) == (3, {"0": 1, "1": 1}, 2, [])


def test_it_may_hold_text_alone():
    assert duoscope.inspect(pd.DataFrame({"caption": ["A cyst", "Clear lungs"]}))["captions"] == 2


def test_a_cell_may_be_a_picture_in_any_form(tmp_path):
    path = write(tmp_path, {"a.png": saved(grey(3))}) / "a.png"
    cells = [grey(0), Image.fromarray(grey(1)), saved(grey(2)), Path(path)]
    items = read_table_in_memory(
        pd.DataFrame({"image": pd.Series(cells, dtype=object), "text": ["a", pd.NA, None, "d"]})
    )
    assert [(item, text) for item, _, text in items] == [("row-1", "a"), ("row-2", ""), ("row-3", ""), ("row-4", "d")]
    for seed, (_, image, _) in enumerate(items):
        np.testing.assert_array_equal(pixels(image)[..., 0], grey(seed))
