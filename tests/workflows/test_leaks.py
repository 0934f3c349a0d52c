"""No name, record number, real group or folder reaches an export, a served answer, a report or a run."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.data.collection import Collection
from duoscope.data.images.image_file import content_digest
from duoscope.data.privacy.pseudonyms import patient_key
from duoscope.workflows.jobs import make_job
from duoscope.workflows.registry.export import export
from tests.patients import PATIENTS, files_with, patient_id, patient_rows, record_number, write_patients
from tests.support import QUICK, read_rows, write_rows

FOLDER = "Hidden Cohort"
UNKEYED = [content_digest(f"group {patient_id(number)}".encode()) for number in range(PATIENTS)]
SECRETS = ["ZQ7701", "Xanthippe", "993155", "-03-27", "wombat", FOLDER, *UNKEYED]
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def own_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("home")
        patch.setenv("DUOSCOPE_HOME", str(folder))
        yield folder


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("data") / FOLDER)


@pytest.fixture(scope="module")
def result(own_home, manifest):
    return duoscope.build(manifest, "clinic", features="cld,text", **QUICK)


@pytest.fixture(scope="module")
def exported(result, tmp_path_factory):
    return Path(export("clinic:1", tmp_path_factory.mktemp("exports") / "clinic")["folder"])


def hits(model, **options):
    return sorted(hit["id"] for hit in model.search(item="scan-23", k=99, fusion="equal", **options)["hits"])


def test_no_identity_or_folder_is_exported_served_reported_or_logged(result, exported, own_home, manifest):
    inspected = duoscope.inspect(manifest)
    by = duoscope.evaluate("clinic", manifest, by="mrn,group,ref,site")["classification"]["by"]
    assert set(by["mrn"]) == {record_number(number) for number in range(4)}

    assert (
        result["left_out_columns"] == inspected["left_out_columns"] == ["Patient Name", "mrn", "dob", "remark", "ref"]
    )
    assert files_with(exported, [*SECRETS, str(own_home)]) == []
    assert {name.partition("/")[0] for name in files_with(own_home, SECRETS)} == {"catalogues", "sources"}
    assert files_with(own_home, ["classification.by.site.north"]), "an ordinary column is still logged"

    model = duoscope.load(exported)
    record = model.index.record(0)
    assert (record["age"], record["site"], record["disease_name"]) == ("40", "north", "none")
    assert not [secret for secret in SECRETS if secret in json.dumps([record, model.describe()])]


def test_filters_collapsing_and_the_models_own_data_still_work(result, manifest):
    model = duoscope.load("clinic")
    assert hits(model, where=[f"group={patient_id(4)}"]) == ["scan-08", "scan-09"]
    assert hits(model, where=[f"group={model.index.record(8)['group']}"]) == ["scan-08", "scan-09"]
    assert hits(model, where=["site=south", "age>41"]) == ["scan-10", "scan-11", "scan-22"]
    assert len(hits(model, collapse=["group"])) == PATIENTS
    own = duoscope.evaluate("clinic", by="group")["classification"]
    assert list(own["by"]["group"]) == [patient_id(number) for number in range(4)]
    assert own["accuracy"] == result["classification"]["accuracy"]
    assert make_job({}, Path(result["report"]).with_name("job.yaml")).data.path == manifest


def test_a_column_can_be_kept_and_an_append_adds_no_other(result, manifest, tmp_path):
    duoscope.index("clinic:1", manifest, "kept", keep=["MRN"])
    record = duoscope.load("kept").index.record(0)
    assert (record["mrn"], "dob" in record) == (record_number(0), False)

    rows = read_rows(manifest)[:24]
    longer = write_rows(tmp_path / "longer.csv", [*rows, rows[0] | {"id": "again"}])
    assert duoscope.index("clinic:1", longer, "longer", append=True)["added"] == 1
    assert files_with(duoscope.load("longer").files.folder, SECRETS) == []


def test_inspect_says_when_ids_hold_the_patient_and_its_report_hides_groups(own_home, manifest, tmp_path):
    rows = read_rows(manifest)[:8]
    assert "patient's id" not in str(duoscope.inspect(write_rows(tmp_path / "plain.csv", rows))["notes"])
    named = [row | {"id": f"{row['patient_id']}_{number}"} for number, row in enumerate(rows)]
    assert "ids contain the patient's id" in str(duoscope.inspect(write_rows(tmp_path / "named.csv", named))["notes"])
    told = [row | {"caption": f"Seen: {row['Patient Name']}"} for row in rows]
    assert "captions contain" in str(duoscope.inspect(write_rows(tmp_path / "told.csv", told))["notes"])

    rows[0] |= {"split": "train"}
    rows[2] |= {"patient_id": rows[2]["patient_id"].lower(), "image": str(manifest.parent / "missing.png")}
    found = duoscope.inspect(write_rows(manifest.parent / "faulty.csv", rows))
    assert found["split_groups"] == [patient_id(0)]
    report = Path(found["report"]).read_text()
    assert "missing.png" in report
    assert not [secret for secret in [*SECRETS, "zq7701"] if secret in report]


def test_inspects_report_names_no_patients_folder(own_home, manifest, tmp_path):
    for position, row in enumerate(read_rows(manifest)[:24]):
        folder = tmp_path / "AB"[position // 12] / f"Vorlander{'abcdefghijkl'[position // 2]}_Xanthippe"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(row["image"], folder)
    found = duoscope.inspect(tmp_path)
    assert found["groups"] == PATIENTS
    assert "Xanthippe" not in Path(found["report"]).read_text()


def test_another_workspace_cannot_recognise_patients_and_says_so(exported, manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path / "elsewhere"))
    model = duoscope.load(exported)
    with pytest.raises(DuoscopeError, match="another patient key"):
        hits(model, where=[f"group={patient_id(4)}"])

    # Of a training patient: one image that the model knows, and one that it does not.
    rows = [row | {"split": "test"} for row in read_rows(manifest)[:2] + read_rows(manifest)[22:24]]
    rows[3]["image"] = patient_rows(tmp_path / "new", seed=5)[0]["image"]
    found = duoscope.evaluate(exported, write_rows(tmp_path / "mixed.csv", rows))
    assert (found["classification"]["rows"], found["left_out"]) == (2, 2)
    assert "another patient key" in Path(found["report"]).read_text()


@pytest.mark.parametrize("stored", ["format-1/pipeline", "format-2/pipeline", "format-2/network"])
def test_an_older_model_is_cleaned_when_served_or_exported(own_home, stored, tmp_path):
    original = shutil.copytree(STORED / stored, tmp_path / "original")
    items = pa.ipc.open_file(STORED / stored.partition("/")[0] / "pipeline/index/items.arrow").read_all()
    groups = set(items["group"].to_pylist())
    folder = str(Path(json.loads((original / "duoscope.json").read_text())["model"]["job"]["data"]["path"]).parent)
    secrets = [folder, *groups, *(content_digest(f"group {group}".encode()) for group in groups)]
    assert files_with(original, secrets)

    export(original, tmp_path / "clean")
    assert files_with(tmp_path / "clean", secrets) == []
    before, after = duoscope.load(original), duoscope.load(tmp_path / "clean")
    query = STORED / "format-2/query.png"
    assert after.classify(query)[0]["probabilities"] == before.classify(query)[0]["probabilities"]
    assert not before.has_index or before.index.record(0)["group"] not in groups

    # A new image of each patient is still known to be of that patient's split.
    patients = {"id": items["id"].to_pylist(), "group": items["group"].to_pylist(), "caption": ["new"] * len(items)}
    splits = after.splits.lookup(Collection.of(patients, "patients"))
    assert None not in splits
    assert not after.has_index or splits == items["split"].to_pylist()


def test_an_export_says_what_it_carries_and_can_leave_the_index_out(result, manifest, tmp_path):
    whole, bare = export("clinic:1", tmp_path / "whole"), export("clinic:1", tmp_path / "bare", index=False)
    assert "caption, label, group, split, age, site" in whole["carries"][0]
    assert "thumbnails" in str(whole["carries"]) and "thumbnails" not in str(bare["carries"])
    original, model = duoscope.load("clinic:1"), duoscope.load(tmp_path / "bare")
    assert files_with(tmp_path / "bare", ["scan-0", "showing a", original.index.thumbnail(0)]) == []
    image = read_rows(manifest)[0]["image"]
    assert model.classify(image)[0]["probabilities"] == original.classify(image)[0]["probabilities"]
    with pytest.raises(DuoscopeError, match="no items"):
        model.search("cyst")
    assert duoscope.index(tmp_path / "bare", manifest, "refilled")["items"] == 27


def test_the_shared_key_is_private_to_its_owner(own_home, tmp_path, monkeypatch):
    monkeypatch.setenv("DUOSCOPE_STORAGE", str(tmp_path))
    key = patient_key()
    assert (tmp_path / "patient.key").stat().st_mode & 0o777 == 0o600
    (tmp_path / "patient.key").chmod(0o644)  # as earlier releases left it
    assert patient_key() == key
    assert (tmp_path / "patient.key").stat().st_mode & 0o777 == 0o600


def test_one_appended_patient_gets_the_columns_that_the_index_has(result, manifest, tmp_path):
    """One patient's rows cannot show which codes are a person's own, and which a hospital's."""
    rows = read_rows(manifest)[:24]
    for position, row in enumerate(rows):
        row |= {"x": f"K5512{position // 2:02}", "hospital_id": f"H100{position // 12}"}
    duoscope.index("clinic:1", write_rows(tmp_path / "first.csv", rows[:-1]), "grown", keep=["mrn", "group"])
    added = duoscope.index("grown", write_rows(tmp_path / "last.csv", rows[-1:]), append=True)
    index = duoscope.load("grown:2").index
    record = index.record(23)
    assert "x" not in record and "x" in added["left_out_columns"]
    assert (record.get("hospital_id"), record.get("mrn")) == ("H1001", record_number(11))
    assert record["group"] == index.record(22)["group"] == patient_id(11)
