import pytest

from duoscope import DuoscopeError
from duoscope.config.settings import find_preset, parse_assignments
from duoscope.workflows.jobs import make_job
from tests.support import command


def test_a_file_and_a_command_line_make_the_same_job(tmp_path, monkeypatch):
    (file := tmp_path / "job.yaml").write_text(
        "name: 007\ndata: figures.csv\nfeatures: [cld, text]\ntopics: t.csv\nqrels: q.txt\n"
        "svm:\n  C: [1e-1, 10]\nencoder: {weights: w}\n"
    )
    from_file = make_job({}, file)
    monkeypatch.chdir(tmp_path)
    flags = [
        "name=007",
        "data=figures.csv",
        "features=cld,text",
        "svm.C=0.1,10",
        "topics=t.csv",
        "qrels=q.txt",
    ]
    assert from_file == make_job(parse_assignments([*flags, "encoder.weights=w"]))
    assert (from_file.name, from_file.data.path, from_file.svm.C) == (
        "007",
        tmp_path / "figures.csv",
        [0.1, 10],
    )


def test_an_override_is_relative_to_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert make_job({"data": "mine.csv"}, "retrieval-paper").data.path == tmp_path / "mine.csv"


@pytest.mark.parametrize("preset", sorted(find_preset("retrieval", "jobs").parent.glob("*.yaml")), ids=lambda p: p.stem)
def test_every_preset_is_a_valid_job(preset):
    assert make_job({"data": "anything"}, preset.stem).name == preset.stem


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("svm: {fold: 3}", "svm: unknown key 'fold'. Did you mean 'folds'"),
        ("folds: 3", "Did you mean 'svm.folds'"),
        ("data.columns.lable: dx", "Did you mean 'label'"),
        ("encoder: {weights: s3://bucket/w}", "encoder.weights: give a path on this machine"),
        ("svm: {C: [0]}", r"svm.C.0: .*greater than 0"),
        ("seed: 1\nseed: 2", "'seed' is given twice"),
        ("topics: t.csv", "topics and qrels together"),
        ("kind: biuld", "Did you mean 'build'"),
        ("svm: [", "cannot be read as YAML"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(tmp_path, text, message):
    (file := tmp_path / "job.yaml").write_text(f"name: a\ndata: b\n{text}\n")
    with pytest.raises(DuoscopeError, match=f"(?s)job.yaml.*{message}"):
        make_job({}, file)


def test_a_variants_path_is_relative_to_the_file_and_an_address_is_not(tmp_path):
    text = "kind: compare\nname: a\ndata: s3://bucket/scans/\nvariants: {mine: {attributes: a.csv}}\n"
    (file := tmp_path / "job.yaml").write_text(text)
    job = make_job({}, file).job("mine", 0)
    assert (job.data.path, job.attributes) == ("s3://bucket/scans", tmp_path / "a.csv")


def test_a_misspelt_network_is_one_message_and_imports_no_torch(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = command("train", "scans", "--name", "n", "--model", "dual-steam")
    [message] = [line for line in done.stderr.splitlines() if not line.startswith("import time")]
    assert done.returncode == 2
    assert message.endswith("model: There is no network 'dual-steam'. Did you mean 'dual-stream'?")
    assert " torch\n" not in done.stderr


@pytest.mark.parametrize("written", ["data: other", "data.path: other", "data: {path: other}"])
def test_a_variants_data_is_relative_to_the_job_file(tmp_path, written):
    (file := tmp_path / "job.yaml").write_text(f"kind: compare\nname: n\ndata: scans\nvariants:\n  b:\n    {written}\n")
    assert make_job({}, file).job("b", 0).data.path == tmp_path / "other"


def test_a_bare_model_name_in_a_job_file_is_not_the_export_beside_it(tmp_path):
    (tmp_path / "retina").mkdir()
    (tmp_path / "retina/duoscope.json").write_text("{}")
    for written, meant in {"retina": "retina", "./retina": str(tmp_path / "retina")}.items():
        (file := tmp_path / "job.yaml").write_text(f"kind: train\nname: n\ndata: scans\nstart_from: {written}\n")
        assert make_job({}, file).start_from == meant
