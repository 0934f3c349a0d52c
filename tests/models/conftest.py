import pytest

import duoscope
from tests.support import QUICK, read_rows, write_rows

#: The phantoms' four kinds stand in for a healthy class and three findings.
DIAGNOSES = {"CT": "NORMAL", "MC": "CNV", "US": "DME", "XR": "DRUSEN"}


@pytest.fixture(scope="session")
def diagnosed_rows(phantoms):
    return [row | {"label": DIAGNOSES[row["label"]]} for row in read_rows(phantoms)]


@pytest.fixture(scope="session")
def diagnosing(home, diagnosed_rows, tmp_path_factory):
    """A small pipeline with a healthy class."""
    manifest = write_rows(tmp_path_factory.mktemp("diagnosed") / "scans.csv", diagnosed_rows)
    return duoscope.load(duoscope.build(manifest, "diagnosing", features="cld,text", **QUICK)["model"])
