"""`--out` replaces an earlier output of its own kind, and nothing else unless it is forced."""

import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from duoscope.errors import DuoscopeError
from duoscope.host.outputs import output_file, output_folder
from duoscope.workflows.apply.output_kinds import CLASSIFICATIONS, TREC_RUN, VECTORS

ANSWERS = "id,label,unfamiliar,p_CT,p_MR,model,error\r\na.png,CT,False,0.9,0.1,figures:1,\r\n"
RUN = "1 Q0 a.png 1 0.5 duoscope-blend\n"


def save(path, content):
    if isinstance(content, dict):
        parquet.write_table(pa.table(content), path)
    else:
        path.write_bytes(content.encode("latin-1"))
    return path


def write(path, kind=TREC_RUN, inputs=(), force=False):
    with output_file(path, kind, inputs, force=force) as scratch:
        scratch.write_text("new")


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        (CLASSIFICATIONS, "out.csv", ANSWERS),
        (CLASSIFICATIONS, "out.csv", ""),
        (CLASSIFICATIONS, "out.csv", "id,label,grade,unfamiliar,p_0,p_1,model,error,frames\r\n"),
        (TREC_RUN, "run.blend", RUN),
        (VECTORS, "out.parquet", {"id": ["a"], "cld": [[0.5]]}),
    ],
)
def test_an_earlier_output_is_replaced(tmp_path, kind, name, content):
    path = save(tmp_path / name, content)
    path.chmod(0o600)
    write(path, kind)
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        (CLASSIFICATIONS, "labels.csv", "id,label\na.png,CT\n"),
        (CLASSIFICATIONS, "reviewed.csv", ANSWERS.replace("\r\n", ",checked\r\n")),
        (CLASSIFICATIONS, "noted.csv", ANSWERS + "b.png,CT,False,0.9,0.1,figures:1,,a note without a header\r\n"),
        (CLASSIFICATIONS, "latin.csv", "\xe9tiquette\n"),
        (CLASSIFICATIONS, "vectors.parquet", {"id": ["a"], "cld": [[0.5]]}),
        (TREC_RUN, "qrels.txt", "1 0 a.png 1\n"),
        (TREC_RUN, "bm25.txt", RUN + "1 Q0 b.png 2 0.4 bm25\n"),
        (VECTORS, "mine.parquet", {"id": ["a"], "embedding": [[0.5]]}),
        (VECTORS, "captions.parquet", {"id": ["a"], "text": ["a caption"]}),
        (VECTORS, "clustered.parquet", {"id": ["a"], "cld": [[0.5]], "cluster": [3]}),
        (VECTORS, "text.parquet", "not Parquet at all"),
    ],
)
def test_a_file_of_the_users_is_replaced_only_by_force(tmp_path, kind, name, content):
    path = save(tmp_path / name, content)
    before = path.read_bytes()
    with pytest.raises(DuoscopeError, match="--force"), output_file(path, kind):
        pytest.fail("the work began")
    assert path.read_bytes() == before
    write(path, kind, force=True)
    assert path.read_text() == "new"


def test_an_input_is_never_replaced_by_any_of_its_names(tmp_path):
    (tmp_path / "data").mkdir()
    topics = save(tmp_path / "data" / "topics.txt", RUN)
    (tmp_path / "soft.txt").symlink_to(topics)
    (tmp_path / "hard.txt").hardlink_to(topics)
    (tmp_path / "alias").symlink_to(topics.parent)
    for name in ("data/topics.txt", "soft.txt", "hard.txt", "alias/topics.txt"):
        with pytest.raises(DuoscopeError, match="part of the input"):
            write(tmp_path / name, inputs=[topics], force=True)
    with pytest.raises(DuoscopeError, match="part of the input"):
        write(topics, inputs=[tmp_path / "alias"], force=True)
    with pytest.raises(DuoscopeError, match="is a link"):
        write(tmp_path / "soft.txt", force=True)
    with pytest.raises(DuoscopeError):
        write(tmp_path / "data" / "new" / ".." / "topics.txt", inputs=[topics], force=True)
    assert topics.read_text() == RUN


@pytest.mark.parametrize(("kind", "name"), [(VECTORS, "x.png"), (CLASSIFICATIONS, "x.txt"), (TREC_RUN, "x.csv")])
def test_a_wrong_extension_is_refused(tmp_path, kind, name):
    with pytest.raises(DuoscopeError, match="wrong name"):
        write(tmp_path / name, kind)


def test_an_address_is_not_taken_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DuoscopeError, match="not an address"):
        write(Path("s3://bucket/run.txt"))


def test_a_file_that_the_user_saves_during_the_work_is_kept(tmp_path):
    path = tmp_path / "run.txt"
    with pytest.raises(DuoscopeError, match="already exists"), output_file(path, TREC_RUN) as scratch:
        scratch.write_text(RUN)
        path.write_text("notes")
    assert path.read_text() == "notes"


def test_the_next_write_clears_what_a_killed_writer_left_but_not_a_live_writers(tmp_path):
    killed = (
        "import os, pathlib, sys; from duoscope.host.outputs import output_folder\n"
        "with output_folder(pathlib.Path(sys.argv[1])) as scratch:\n"
        "    scratch.mkdir(); (scratch / 'items').write_text('private'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", killed, tmp_path / "export"]).returncode == 9
    assert len(list(tmp_path.glob(".export.*.partial"))) == 1
    save(tmp_path / f".old.csv.{'0' * 32}.partial", ANSWERS)
    save(tmp_path / ".download.partial", "the user's")

    with output_folder(tmp_path / "live") as scratch:
        scratch.mkdir()
        write(tmp_path / "run.txt")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".download.partial", "live", "run.txt"]
