"""`evaluate` and `promote` for findings and grades, with small pipelines on phantoms."""

from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import duoscope
from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.data.images.phantoms import write_phantoms
from duoscope.workflows.registry.promotion import promote
from tests.support import read_rows, write_rows

BUILD = {"features": "cld,text", "svm": {"C": [1], "gamma": [0.5], "folds": 2}}
GRADES = {"CT": "0", "MC": "1", "US": "2", "XR": "3"}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Forty rows to build on, and twenty-four of another site."""
    rows = read_rows(write_phantoms(tmp_path_factory.mktemp("tasks"), 64, seed=7))
    return [row | {"group": f"task patient {number}"} for number, row in enumerate(rows)]


def with_findings(rows):
    return [row | {"label": f"{row['label']}|{row['finding']}"} for row in rows]


def with_grades(rows):
    return [row | {"label": GRADES[row["label"]]} for row in rows]


def test_findings_in_another_sites_columns_score_as_in_scikit_learn(rows, tmp_path):
    built = duoscope.build(write_rows(tmp_path / "home.csv", with_findings(rows[:40])), "site-findings", **BUILD)
    assert duoscope.evaluate("site-findings")["classification"] == built["classification"]

    # The site read for two of the findings, calls one by another name, and was unsure of every third row's.
    truth = np.array([[row["label"] == "CT", row["label"] == "US"] for row in rows[40:]], int)
    truth[::5] = 1 - truth[::5]
    truth[::3, 1] = -1
    site = [
        {"image": row["image"], "caption": row["caption"], "CT": ct, "sono": us}
        for row, (ct, us) in zip(rows[40:], truth, strict=True)
    ]
    data = write_rows(tmp_path / "site.csv", site)
    with pytest.raises(DuoscopeError, match="--unknown sono"):
        duoscope.evaluate("site-findings", data)
    found = duoscope.evaluate("site-findings", data, labels={"sono": "US"})

    answers = duoscope.load("site-findings").classify(data)
    pairs = []
    for name, column in zip(("CT", "US"), truth.T, strict=True):
        probabilities = np.array([answer["probabilities"][name] for answer in answers])
        pairs.append((column[column >= 0], probabilities[column >= 0]))
    scores = found["classification"]
    assert scores["macro_auroc"] == pytest.approx(np.mean([metrics.roc_auc_score(*pair) for pair in pairs]))
    assert scores["per_class"]["US"]["average_precision"] == pytest.approx(metrics.average_precision_score(*pairs[1]))
    assert scores["per_class"]["XR"]["specificity"] is None
    assert "Mean AUROC" in Path(found["report"]).read_text()


def test_promotion_compares_grades_by_kappa_and_refuses_to_lose_them(rows, tmp_path):
    home = with_grades(rows[:40])
    reversed_grades = [row | {"label": str(3 - int(row["label"]))} for row in home]
    duoscope.build(write_rows(tmp_path / "home.csv", home), "site-grades", task="ordinal", **BUILD)
    duoscope.build(write_rows(tmp_path / "reversed.csv", reversed_grades), "site-grades", task="ordinal", **BUILD)
    duoscope.build(tmp_path / "home.csv", "site-grades", **BUILD)
    site = write_rows(tmp_path / "site.csv", with_grades(rows[40:]))

    found = duoscope.evaluate("site-grades:2", site, by="finding")["classification"]
    assert found["quadratic_kappa"] < -0.5
    assert all("quadratic_kappa" in subgroup for subgroup in found["by"]["finding"].values())
    with pytest.raises(DuoscopeError, match=r"has a kappa of -.*significantly worse"):
        promote("site-grades:2", DataSettings(path=site))
    with pytest.raises(DuoscopeError, match="site-grades:1 is ordinal, and site-grades:3 is multiclass"):
        promote("site-grades:3")
