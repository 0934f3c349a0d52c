"""Erasing and readmitting, each test in its own copy of one workspace."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from typer.testing import CliRunner

import duoscope
from duoscope import DuoscopeError
from duoscope.cli.main import app
from duoscope.data.privacy.catalogue import with_sources
from duoscope.data.tables.in_memory import table_settings
from duoscope.evaluation.report.document import Figure, Report, Section, Table
from duoscope.host.workspace import job_lock
from duoscope.tracking import registry
from duoscope.tracking.runs import Run
from duoscope.workflows.registry.export import export
from duoscope.workflows.registry.gc import gc
from duoscope.workflows.registry.purge import purge, readmit
from tests.patients import files_with, patient_id, patient_rows, record_number, write_patients
from tests.stored.workspaces import RELEASES, unpack
from tests.support import QUICK, check_image, read_rows, write_rows

FIRST = patient_id(0)
ITEMS_OF_FIRST = ["scan-00", "scan-01", "scan-report-0"]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def original_home(manifest, tmp_path_factory):
    """`clinic:1` has every row, and `clinic:2` all but one of the first patient's."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("home")
        patch.setenv("DUOSCOPE_HOME", str(folder))
        duoscope.build(manifest, "clinic", features="cld,text", **QUICK)
        duoscope.index("clinic", remove="scan-01")
    return folder


@pytest.fixture(autouse=True)
def own_home(original_home, tmp_path, monkeypatch):
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path / "home"))
    return shutil.copytree(original_home, tmp_path / "home")


def ids_in(model):
    return set(duoscope.load(model).index.items["id"])


def images_of(manifest):
    return [row for row in read_rows(manifest) if "report" not in row["id"]]


def command(*arguments):
    return CliRunner().invoke(app, arguments)


def test_a_purged_patient_leaves_no_trace_and_nobody_else_loses_anything(own_home, manifest, tmp_path, monkeypatch):
    rows = images_of(manifest)
    duoscope.inspect(manifest)
    duoscope.evaluate("clinic:1", by="id,group")
    renamed = [row | {"id": f"x{number}"} for number, row in enumerate(rows)]
    duoscope.index("clinic:1", write_rows(tmp_path / "renamed.csv", renamed), "other")
    before = ids_in("clinic:1")
    digests = [check_image(row["image"]) for row in rows[:2]]
    traces = [FIRST, "quagga", "scan-00", "scan-report-0", duoscope.load("clinic").index.thumbnail(0), *digests]

    assert "--yes" in str(command("purge", "--group", FIRST).exception)
    plan = json.loads(command("purge", "--group", FIRST, "--dry-run", "--json").stdout)
    assert (plan["versions"], plan["erased"]) == ({"clinic:1": 3, "clinic:2": 2, "other:1": 2}, False)
    with job_lock(), pytest.raises(DuoscopeError, match="A job is running"):
        purge([], [FIRST])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(registry, "replace_files", interrupt)
        purge([], [FIRST])
    assert purge([], [FIRST])["erased"]

    left = files_with(own_home, traces)
    assert {Path(name).name for name in left} == {"splits.arrow"}, "only the hashes that keep evaluation honest"
    assert ids_in("clinic:1") == before - set(ITEMS_OF_FIRST)
    assert duoscope.evaluate("clinic:1")["classification"]["rows"] == 6
    assert purge(["scan-20"], [], approve=lambda plan: False)["fitted"] == ["clinic:1", "clinic:2", "other:1"]


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_identical_copies_of_others_are_listed_and_erased_only_when_asked(manifest, tmp_path):
    twin = images_of(manifest)[0] | {"id": "twin", "patient_id": "ZQ5", "caption": "The same image"}
    twins = write_rows(tmp_path / "twin.csv", [twin])
    duoscope.index("clinic:2", twins, append=True)

    result = purge([], [FIRST])
    assert result["items"] == ITEMS_OF_FIRST
    assert [(copy["id"], copy["group"]) for copy in result["copies"]] == [
        ("scan-report-1", patient_id(1)),
        ("scan-report-2", patient_id(2)),
        ("twin", "ZQ5"),
    ]
    assert {"scan-report-1", "scan-report-2", "twin"} <= ids_in("clinic:3")
    again = duoscope.index("clinic:1", twins, "twins")
    assert (again["items"], again["extracted"]) == (1, 0), "the twin is still welcome, and still cached"

    assert purge(["scan-report-1"], [], copies=True)["items"] == ["scan-report-1", "scan-report-2"]
    assert not any("report" in item for item in ids_in("clinic:3"))


def test_an_item_that_a_later_version_renamed_is_erased_there_too(manifest, tmp_path):
    first, second = images_of(manifest)[:2]
    renamed = write_rows(tmp_path / "renamed.csv", [row | {"id": f"new-{row['id']}"} for row in (first, second)])
    version = duoscope.index("clinic:1", renamed, "clinic")["model"]

    assert purge([first["id"]], [])["items"] == sorted([first["id"], f"new-{first['id']}"])
    assert ids_in(version) == {f"new-{second['id']}"}


def test_a_purged_patient_stays_out_until_readmitted_and_another_sites_does_not(manifest, tmp_path):
    purge([], [FIRST])
    later = write_rows(tmp_path / "later.csv", patient_rows(tmp_path / "later", seed=4, prefix="later")[:4])
    appended = duoscope.index("clinic:1", later, "appended", append=True)
    assert (appended["added"], appended["erased_rows"]) == (2, 2)
    built = duoscope.build(manifest, "rebuilt", features="cld,text", **QUICK)
    assert (built["items"], built["erased_rows"]) == (24, 3)
    assert duoscope.inspect(later, site="west")["items"] == 4

    assert command("readmit", "--group", FIRST).exit_code == 0
    assert duoscope.inspect(manifest)["items"] == 27
    with pytest.raises(DuoscopeError, match="No purge of the group"):
        readmit([], [FIRST])


def test_a_purged_number_is_left_out_only_where_it_may_be_the_same_person(manifest, tmp_path):
    purge([], [FIRST])
    new = patient_rows(tmp_path / "new", seed=4)
    unrelated = write_rows(tmp_path / "unrelated.csv", new[:4] + new[-3:])
    found = duoscope.inspect(unrelated)
    assert (found["items"], found["erased_rows"]) == (7, 0)
    assert "has the id of a purged one: 3" in str(found["notes"])
    assert duoscope.index("clinic:1", unrelated, "elsewhere")["erased_rows"] == 0
    assert duoscope.index("clinic:1", unrelated, "clinic")["erased_rows"] == 3

    overlapping = write_rows(tmp_path / "overlapping.csv", [*new[:2], images_of(manifest)[9]])
    assert duoscope.inspect(overlapping)["erased_rows"] == 2


def test_a_purged_patient_of_a_named_site_stays_out_of_any_collection_of_that_site(tmp_path):
    first = write_rows(tmp_path / "first.csv", patient_rows(tmp_path / "first", seed=3)[:4])
    duoscope.index("clinic:1", first, "west", site="west")
    purge([], [f"west/{FIRST}"])
    later = write_rows(tmp_path / "later.csv", patient_rows(tmp_path / "later", seed=4)[:4])
    assert duoscope.inspect(later, site="west")["erased_rows"] == 2


def test_an_id_that_means_two_things_must_be_told_apart(tmp_path):
    others = write_rows(tmp_path / "others.csv", patient_rows(tmp_path / "others", seed=3, prefix="other")[:4])
    duoscope.index("clinic:1", others, "two")
    with pytest.raises(DuoscopeError, match="--model"):
        purge([], [FIRST])
    with pytest.raises(DuoscopeError, match="No model knows the group 'nobody'"):
        purge([], ["nobody"])
    assert list(purge([], [FIRST], ["clinic"])["versions"]) == ["clinic:1", "clinic:2"]
    assert duoscope.inspect(others)["items"] == 4, "the namesake is not taken for the purged patient"


def test_a_version_under_another_key_is_named(monkeypatch):
    monkeypatch.setenv("DUOSCOPE_PATIENT_KEY", "another key of enough length")
    result = purge([], [FIRST], approve=lambda plan: False)
    assert result["other_key"] == ["clinic:1", "clinic:2"]


def test_a_saved_dataframe_goes_only_if_it_has_the_patient(own_home, manifest):
    rows = images_of(manifest)
    table_settings(pa.Table.from_pylist(rows[4:8]))
    of_others = list((own_home / "tables").iterdir())
    table_settings(pa.Table.from_pylist(rows[:4]))
    assert len(list((own_home / "tables").iterdir())) == 2
    purge([], [FIRST])
    assert list((own_home / "tables").iterdir()) == of_others


def test_another_models_dataframe_stays_though_it_has_the_same_number(own_home, tmp_path):
    duoscope.build(
        pa.Table.from_pylist(patient_rows(tmp_path / "others", seed=3, prefix="other")), "two", features="cld", **QUICK
    )
    purge([], [FIRST], ["clinic"])
    assert len(list((own_home / "tables").iterdir())) == 1
    purge([], [FIRST], ["two"])
    assert list((own_home / "tables").iterdir()) == []


def test_what_an_earlier_release_logged_and_reported_is_cleaned(own_home, manifest):
    """Up to 0.3.0, `evaluate --by mrn` wrote each value into the report and into the names of metrics."""
    run = Run.find(registry.resolve("clinic:1").run_id)
    by = {"mrn": [record_number(0), record_number(1)], "group": [FIRST, patient_id(1)], "site": ["north"]}
    run.log(metrics={f"classification.by.{column}.{value}.rows": 2 for column in by for value in by[column]})
    tables = [
        Section(f"Accuracy by {column}", tables=[Table([column, "Rows"], [[value, "2"] for value in values])])
        for column, values in by.items()
    ]
    digests = [check_image(row["image"]) for row in images_of(manifest)]
    pictures = [Figure(b"jpeg", f"A, called A: scan-0{row}", "image/jpeg", digests[row]) for row in (0, 2)]
    report = Path(
        run.attach("report.html", Report("Old", "", sections=[*tables, Section("", figures=pictures)]).html())
    )

    assert purge([], [FIRST])["metrics"] == 3
    assert files_with(own_home, [record_number(0), FIRST, "scan-00"]) == []
    assert all(kept in report.read_text() for kept in (patient_id(1), "north", "scan-02"))
    assert files_with(own_home, ["classification.by.site.north"])


@pytest.mark.parametrize("damaged", ["version", "catalogue"])
def test_damage_stops_nothing_else_and_is_not_called_erased(own_home, damaged):
    if damaged == "version":
        file = duoscope.load("clinic:2").files.folder / "index/items.arrow"
    else:
        file = next((own_home / "catalogues").iterdir())
    whole = file.read_bytes()
    file.write_bytes(whole[:100])

    done = command("purge", "--group", FIRST, "--yes")
    assert "Not erased everywhere" in done.stdout
    assert f"may still be in {'clinic:2' if damaged == 'version' else file.name}" in str(done.exception)
    assert ids_in("clinic:1").isdisjoint(ITEMS_OF_FIRST)

    file.write_bytes(whole)
    assert purge([], [FIRST])["erased"]
    assert files_with(own_home, [FIRST, "scan-00"]) == []


def test_what_promote_cached_and_a_killed_export_left_are_erased(own_home, tmp_path):
    rows = [row | {"split": ""} for row in patient_rows(tmp_path / "new", seed=6, prefix="new")[:4]]
    rows = [row | {"patient_id": f"N{row['patient_id']}"} for row in rows]
    duoscope.build(write_patients(tmp_path / "same"), "clinic", features="cld", **QUICK)
    command("models", "promote", "clinic:3", "--force", "--data", str(write_rows(tmp_path / "new.csv", rows)))
    digest = check_image(rows[0]["image"])
    assert files_with(own_home / "cache", [digest])

    left = tmp_path / "shared" / f".clinic.{'0' * 32}.partial"
    left.mkdir(parents=True)
    (own_home / "exports").mkdir(exist_ok=True)
    (own_home / "exports" / ("0" * 32)).write_text(str(left.parent))
    purge([], [f"N{FIRST}"])
    assert (files_with(own_home, [digest]), left.exists()) == ([], False)


@pytest.mark.parametrize("release", RELEASES)
def test_a_patient_is_erased_from_an_earlier_releases_workspace(release, tmp_path, monkeypatch):
    workspace = unpack(tmp_path / "restored", monkeypatch, release)
    items = with_sources(duoscope.load("figures:1").index.items)
    group = items["group"][items["split"].index("test")]
    theirs = [item for item, owner in zip(items["id"], items["group"], strict=True) if owner == group]
    assert files_with(workspace.home, [group])

    result = purge([], [group])
    assert (result["items"], result["erased"]) == (theirs, True)
    assert files_with(workspace.home, [group, *theirs]) == []
    others = with_sources(duoscope.load("figures:1").index.items)
    assert others.table["image"] == items.where([item not in theirs for item in items["id"]]).table["image"]


def test_a_namesake_is_spared_though_the_model_was_evaluated_on_them(tmp_path):
    others = write_rows(tmp_path / "others.csv", patient_rows(tmp_path / "others", seed=3, prefix="other")[:4])
    duoscope.index("clinic:1", others, "two")
    duoscope.embed("clinic", others, tmp_path / "vectors.parquet")
    with pytest.raises(DuoscopeError, match="--model"):
        purge([], [FIRST])
    assert purge([], [FIRST], ["clinic"])["items"] == ITEMS_OF_FIRST
    assert len(ids_in("two")) == 4


def test_a_common_report_does_not_make_two_patients_one(tmp_path):
    """Both sites number their patients and their items alike."""
    duoscope.index("clinic:1", write_patients(tmp_path / "others", seed=3), "two")
    with pytest.raises(DuoscopeError, match="--model"):
        purge([], [FIRST])
    purge([], [FIRST], ["clinic"])
    assert {"scan-00", "scan-01"} <= ids_in("two")


def test_an_earlier_export_does_not_bring_a_purged_patient_back(tmp_path):
    export("clinic:1", tmp_path / "export")
    purge([], [FIRST])
    result = duoscope.index(tmp_path / "export", name="again", remove="scan-20")
    assert (result["items"], result["removed"], result["erased_rows"]) == (23, 1, 3)
    assert ids_in("again").isdisjoint(ITEMS_OF_FIRST)


def test_the_users_own_files_in_the_workspace_stay(own_home):
    """`DUOSCOPE_HOME` may be a project's folder, which has folders of such names already."""
    folders = ["exports", "downloads", "tables", "reports", "rewrites", "serving"]
    files = [own_home / folder / name for folder in folders for name in ("mine.zip", "mine/notes.txt")]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    export("clinic:1", own_home / "exports/clinic")
    assert purge([], [FIRST])["erased"]
    gc()
    assert [file for file in files if not file.exists()] == []
    assert len(ids_in(own_home / "exports/clinic")) == 27
