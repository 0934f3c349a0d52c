import zipfile
from pathlib import Path

import pytest

import duoscope
from duoscope import DuoscopeError
from duoscope.config.jobs.base import DataSettings
from duoscope.data.collection import DIGEST
from duoscope.storage import archives, files
from tests.data.samples import grey, load, read, saved, write, zipped

KERMANY = {
    "OCT2017 /train/CNV/CNV-12-1.jpeg": saved(grey(0), "JPEG"),
    "OCT2017 /train/Ödem/Ödem-13-1.JPEG": saved(grey(1), "JPEG"),
    "OCT2017 /test/CNV/CNV-14-1.jpeg": saved(grey(2), "JPEG"),
    "OCT2017 /test/.DS_Store": b"",
    "__MACOSX/OCT2017 /train/CNV/._CNV-12-1.jpeg": b"",
}


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_a_zip_gives_what_its_folder_does_from_one_read_of_its_directory(tmp_path, separator, monkeypatch):
    unpacked = load(write(tmp_path / "folder", KERMANY))
    write(tmp_path, {"set.ZIP": zipped({name.replace("/", separator): file for name, file in KERMANY.items()})})
    reads, read_directory = [], archives.read_directory
    monkeypatch.setattr(archives, "read_directory", lambda file: reads.append(file) or read_directory(file))
    packed = load(tmp_path / "set.ZIP")
    for column in ("id", "label", "group", "split", DIGEST):
        assert packed[column] == unpacked[column]
    assert (packed["group"], len(reads)) == (["14", "12", "13"], 1)
    assert read(tmp_path / "set.ZIP/OCT2017 /train")["label"] == ["CNV", "Ödem"]


def test_a_manifest_may_be_in_a_zip_or_point_into_one(tmp_path):
    contents = {"set/lists/items.csv": "image\n../a.png\n", "set/a.png": saved(grey())}
    write(tmp_path, {"set.zip": zipped(contents), "items.csv": "image\nset.zip/set/a.png\n"})
    assert load(tmp_path / "set.zip/set/lists/items.csv")[DIGEST] == load(tmp_path / "items.csv")[DIGEST] != [None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"a.png": b"", "x/../../b.png": b""}), "points outside"),
        (zipped({"/etc/a.png": b""}), "points outside"),
        (zipped({"a.png": bytes(2**21)}), "200 times its size"),
        (zipped({"a.png": b"a"}, zipfile.ZIP_BZIP2), "unpack it"),
        (zipped(KERMANY)[:-40], "cut short"),
        (zipped({"a.png": saved(grey())}, zipfile.ZIP_STORED).replace(b"IDAT", b"IDAX"), "zip is corrupt"),
    ],
    ids=["climbs", "absolute", "bomb", "bzip2", "cut", "damaged"],
)
def test_a_bad_zip_is_named(tmp_path, content, message, monkeypatch):
    monkeypatch.setattr(archives, "ALLOWANCE", 2**20)
    with pytest.raises(DuoscopeError, match=f"set.zip.*{message}"):
        load(write(tmp_path, {"set.zip": content}) / "set.zip")


@pytest.mark.parametrize("given", ["s3://bucket/a/b.csv", Path("s3://bucket/a/b.csv")])
def test_an_s3_address_survives_a_path_and_a_stored_job(given):
    data = DataSettings(path=given)
    assert (data.path, data.path.name) == ("s3://bucket/a/b.csv", "b.csv")
    assert DataSettings.parse(data.model_dump(mode="json")) == DataSettings.parse(data.model_dump()) == data
    assert files.beside(data.path, "..\\images\\c.png") == "s3://bucket/images/c.png"


@pytest.mark.parametrize(
    "address", ["s3://KEY:hush@bucket/a", "s3://KEY:x/hush@bucket/a", "https://host/a?X-Amz-Signature=hush"]
)
def test_credentials_are_refused_without_being_repeated(tmp_path, address):
    for path in (address, write(tmp_path, {"items.csv": f"image\n{address}\n"}) / "items.csv"):
        with pytest.raises(DuoscopeError, match="credentials") as refusal:
            duoscope.inspect(path)
        assert "hush" not in str(refusal.value)


def test_a_web_address_is_never_fetched(tmp_path):
    with pytest.raises(DuoscopeError, match=r"row 2.*download it first"):
        load(write(tmp_path, {"items.csv": "image\nhttp://127.0.0.1:9/a.png\n"}) / "items.csv")
