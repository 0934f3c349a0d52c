import io
import json
import re

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from duoscope import DuoscopeError
from duoscope.data.topics import read_topics
from tests.data.samples import grey, load, pixels, read, saved, write, zipped

A, B, C = (saved(grey(seed)) for seed in range(3))


@pytest.fixture(params=["unpacked", "zipped"])
def put(request, tmp_path):
    if request.param == "zipped":
        return lambda contents: write(tmp_path, {"set.zip": zipped(contents)}) / "set.zip"
    return lambda contents: write(tmp_path, contents)


def rows(collection, *columns):
    return list(zip(*(collection[column] for column in columns), strict=True))


def assert_images(collection, *contents):
    np.testing.assert_array_equal(list(map(pixels, collection["image"])), list(map(pixels, contents)))


def test_roco(put):
    link = "wget -r ftp://host/oa_package/8d/34/PMC39.tar.gz -P /path/to/dir"
    root = put(
        {
            "data/train/radiology/captions.txt": 'ROCO_00002\t "Axial", CT\u2028 view\nROCO_00003\t Second\n',
            "data/train/radiology/dlinks.txt": f"ROCO_00002\t{link}\tAMHSR-4-g002.jpg\n",
            "data/train/radiology/images/PMC39_AMHSR-4-g002.jpg": A,
            "data/train/radiology/images/ROCO_00003.jpg": B,
            "data/test/non-radiology/captions.txt": "ROCO_00009\t A chart\r\n",
            "data/test/non-radiology/images/ROCO_00009.jpg": C,
        }
    )
    found = load(root)
    assert rows(found, "id", "caption", "label", "group", "split") == [
        ("ROCO_00009", "A chart", "non-radiology", None, "test"),
        ("ROCO_00002", '"Axial", CT\u2028 view', "radiology", "PMC39", "train"),
        ("ROCO_00003", "Second", "radiology", None, "train"),
    ]
    assert_images(found, C, A, B)
    assert_images(load(root / "data/train/radiology/captions.txt"), A, B)


def test_rocos_second_version(tmp_path):
    contents = {"license_information.csv": "ID,PMCID\nROCOv2_train_1,PMC7\n"}
    for split, image in (("train", A), ("valid", B)):
        contents[f"{split}_captions.csv"] = f"ID,Caption\nROCOv2_{split}_1,Of {split}\n"
        contents[f"{split}_images.zip"] = zipped({f"{split}/ROCOv2_{split}_1.jpg": image})
    found = load(write(tmp_path, contents))
    assert rows(found, "label", "group", "split") == [(None, "PMC7", "train"), (None, None, "val")]
    assert_images(found, A, B)


def test_a_hugging_face_image_folder(put):
    root = put(
        {
            "train/metadata.jsonl": '{"file_name": "a.png", "text": "One", "label": "CT"}\n',
            "test/metadata.csv": "file_name,text,label\na.png,Two,MR\n",
            "train/a.png": A,
            "test/a.png": B,
            "test/unlisted.png": C,
        }
    )
    found = load(root)
    assert rows(found, "id", "caption", "label", "split") == [
        ("test/a.png", "Two", "MR", "test"),
        ("train/a.png", "One", "CT", "train"),
        ("test/unlisted.png", None, None, "test"),
    ]
    assert_images(found, B, A, C)
    assert "unlisted.png" in found.notes[0]
    assert not read(root, layout="folders").has("caption").any()


def shard(columns, **options):
    features = {"label": {"names": ["CT", "MR"], "_type": "ClassLabel"}}
    table = pa.table(columns).replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    parquet.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def test_hugging_face_parquet(put):
    train = {"image": [{"bytes": image, "path": None} for image in (A, B, C)], "label": [1, 0, 1]}
    test = {"image": [{"bytes": B, "path": "b.png"}, None], "label": [-1, 0], "caption": [None, "Text alone"]}
    found = load(put({"data/train-0-of-1.parquet": shard(train, row_group_size=2), "data/test-0.parquet": shard(test)}))
    assert found["label"] == [None, "CT", "MR", "CT", "MR"]
    assert found["split"] == ["test"] * 2 + ["train"] * 3
    assert_images(found.take(np.array([4, 0, 2, 3])), C, B, A, B)


def test_plain_bytes_in_parquet_under_any_name(tmp_path):
    found = load(write(tmp_path, {"a.parquet": shard({"jpg": [A, B], "text": ["a", "b"]})}) / "a.parquet")
    assert found["id"] == ["a.parquet#row=1", "a.parquet#row=2"]
    assert_images(found, A, B)


def test_folders_of_other_shapes(tmp_path):
    write(tmp_path / "turned", {"CT/train/a.png": A, "MR/test/b.png": B})
    assert rows(read(tmp_path / "turned"), "label", "split") == [("CT", "train"), ("MR", "test")]
    boxes = {"CT/a.png": A, "CT/a.xml": "<annotation><filename>a.png</filename></annotation>", "MR/b.png": B}
    assert read(write(tmp_path / "boxes", boxes | {"metadata.csv": "age\n3\n"}))["label"] == ["CT", "MR"]
    stray = {"CT/a.png": A, "MR/b.png": B, "scanner.xml": "<unclosed>", "metadata.csv": "file_name\na.png\n"}
    assert read(write(tmp_path / "stray", stray))["id"] == ["CT/a.png", "MR/b.png"]
    with pytest.raises(DuoscopeError, match=r"several collections.*OCT, chest"):
        read(write(tmp_path / "two", {"OCT/train/CNV/a.png": A, "chest/train/NORMAL/b.png": B}))
    with pytest.raises(DuoscopeError, match="Unpack it"):
        read(write(tmp_path, {"set.tar.gz": b""}) / "set.tar.gz")


def article(caption, doctype=""):
    return f"""{doctype}<article xmlns:xlink="http://www.w3.org/1999/xlink"><front><article-meta>
    <article-id pub-id-type="pmc">7</article-id><title-group><article-title>On <italic>E. coli</italic></article-title>
    </title-group></article-meta></front><body><disp-formula><graphic xlink:href="e1"/></disp-formula>
    <fig id="F1"><label>Figure 1</label><caption>{caption}</caption><graphic xlink:href="j.pone.g001.tif"/></fig>
    </body></article>"""


def test_an_article(put):
    text = article("<title>CO<sub>2</sub>.</title><p>5&nbsp;&micro;m</p>", '<!DOCTYPE article SYSTEM "jats.dtd">')
    found = load(put({"7/a.nxml": text, "7/j.pone.g001.gif": B, "7/j.pone.g001.jpg": A, "7/e1.jpg": C}))
    assert rows(found, "id", "title", "caption", "group") == [("PMC7/F1", "On E. coli", "CO2. 5 µm", "PMC7")]
    assert_images(found, A)


def test_published_articles(outside_data):
    found = load(outside_data / "jats")
    sources = [path.read_text() for path in (outside_data / "jats").glob("*/*xml")]
    assert len(found) == sum(len(re.findall("<fig[ >]", source)) for source in sources)
    assert (len(set(found["group"])), found.has("title").all(), found.has("label").any()) == (4, True, False)
    assert [image[-9:] for image in found["image"][:2]] == ["f0001.gif", "f0002.jpg"]
    assert found["caption"][0].startswith("SLC25A48 is required for optimal brown adipose tissue thermogenesis. A. S")
    assert found["caption"][0].endswith("individual values presented.")


@pytest.mark.parametrize(
    ("caption", "entities", "message"),
    [
        ("&x;", '<!ENTITY x SYSTEM "secret.txt">', "entity &x; is not loaded"),
        ("&e9;", '<!ENTITY e0 "a">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9)), "entit"),
        ("<p>" * 300 + "</p>" * 300, "", "256 levels"),
        ("<p>", "", "line 4"),
    ],
    ids=["external", "multiplying", "deep", "unclosed"],
)
def test_bad_xml_is_named(tmp_path, caption, entities, message):
    write(tmp_path, {"secret.txt": "secret", "a.xml": article(caption, f"<!DOCTYPE article [{entities}]>")})
    with pytest.raises(DuoscopeError, match=f"a.xml.*{message}"):
        read(tmp_path)


IMAGE = "<imageLocalName>007.jpg</imageLocalName>"
ARTICLE = "<title>T</title><pmid>9</pmid>"


def record(item, caption, image=""):
    return f"<Record><figureID>{item}</figureID><caption>{caption}</caption>{ARTICLE}{image}</Record>"


@pytest.mark.parametrize(
    "contents",
    [
        {"xml/1.xml": record("007", "A <i>cyst</i>"), "xml/2.xml": record("8", "Two")},
        {"all.xml": f"<all>{record('007', 'A cyst', IMAGE)}{record(8, 'Two')}</all>"},
        {
            "all.xml": '<all><article pmid="9"><title>T</title><figure iri="007"><caption>A cyst</caption></figure>'
            '<figure iri="8"><caption>Two</caption></figure></article></all>'
        },
    ],
    ids=["a file each", "one file", "in articles"],
)
def test_xml_records(put, contents):
    found = load(put(contents | {"images/007.jpg": A, "images/8.jpg": B}))
    assert rows(found, "id", "title", "caption", "group") == [("007", "T", "A cyst", "9"), ("8", "T", "Two", "9")]
    assert_images(found, A, B)


def test_a_record_does_not_borrow_another_folders_image(tmp_path):
    with pytest.raises(DuoscopeError, match="could be the image of"):
        read(write(tmp_path, {"a/1.xml": record(1, "a"), "a/1.png": A, "b/r.xml": record(1, "b")}))


def test_xml_elements_can_be_named(tmp_path):
    write(tmp_path, {"a.xml": "<x><Bild><Datei>b.png</Datei><Legende>Zyste</Legende></Bild></x>", "b.png": B})
    found = load(tmp_path, columns={"record": "Bild", "image": "Datei", "caption": "Legende"})
    assert found["caption"] == ["Zyste"]
    assert_images(found, B)


@pytest.mark.parametrize(
    ("texts", "german"),
    [
        ("<EN_DESCRIPTION>cyst</EN_DESCRIPTION><DE_DESCRIPTION>Zyste ä</DE_DESCRIPTION>", "DE_DESCRIPTION"),
        ('<title xml:lang="de">Zyste ä</title><title xml:lang="en">cyst</title>', "title_de"),
    ],
)
@pytest.mark.parametrize("count", [1, 2])
def test_multilingual_topics(tmp_path, texts, german, count):
    images = "<query-images><image>a.jpg</image><image>b.jpg</image></query-images>"
    topics = "".join(f"<topic><ID>{n}</ID><TYPE>visual</TYPE>{texts}{images}</topic>" for n in range(count))
    text = f'<?xml version="1.0" encoding="ISO-8859-1"?><topics>{topics}</topics>'.encode("latin-1")
    path = write(tmp_path, {"topics.xml": text, "a.jpg": A, "examples/b.jpg": B}) / "topics.xml"
    expected = [(str(n), "cyst", [str(tmp_path / "a.jpg"), str(tmp_path / "examples/b.jpg")]) for n in range(count)]
    assert [(topic.id, topic.text, topic.images) for topic in read_topics(path)] == expected
    assert read_topics(path, {"text": german})[0].text == "Zyste ä"
