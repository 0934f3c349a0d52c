import csv
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet

import duoscope
from duoscope import DuoscopeError
from duoscope.data.images.phantoms import write_phantoms
from duoscope.search.index import blocks
from duoscope.workflows.apply.classify_bulk import classify_to_file
from duoscope.workflows.registry.promotion import promote
from tests.support import QUICK, assert_alike, command_json, read_rows, write_rows


def answers(model, image):
    found = [duoscope.load(model).search("round cyst", image, 999, fusion) for fusion in ("blend", "mlr")]
    return [one | {"model": None} for one in found]


def test_a_changed_index_extracts_only_what_is_new_shares_the_rest_and_equals_a_fresh_one(
    built, phantoms, tmp_path, monkeypatch
):
    monkeypatch.setattr(blocks, "MOST_ROWS", 32)
    monkeypatch.setattr(blocks, "FEWEST_ROWS", 8)
    rows = read_rows(phantoms)
    new = [row | {"id": f"new-{row['id']}", "site": "b"} for row in read_rows(write_phantoms(tmp_path, 6, seed=7))]
    first = duoscope.index("phantoms:1", phantoms, "changing")
    second = duoscope.index("changing", write_rows(tmp_path / "new.csv", rows[:9] + new), append=True)
    assert (second["model"], second["items"], second["added"], second["extracted"]) == ("changing:2", 102, 6, 6)
    with pytest.raises(DuoscopeError, match="changing:2 keeps that change"):
        duoscope.index("changing", remove=rows[40]["id"])
    third = duoscope.index("changing:2", remove=[rows[40]["id"], new[0]["id"]])
    fresh = duoscope.index("phantoms:1", write_rows(tmp_path / "all.csv", rows[:40] + rows[41:] + new[1:]), "fresh")
    assert (third["items"], third["extracted"]) == (fresh["items"], 0)
    assert_alike(answers(third["model"], new[1]["image"]), answers("fresh", new[1]["image"]))
    assert len(duoscope.load(first["model"]).index) == 96
    assert promote(third["model"])["note"] == "It classifies as changing:1 does."

    old, last = (duoscope.load(version["model"]).files for version in (first, third))
    shared = {name for name in old.manifest.files if old.file(name).path.samefile(last.file(name).path)}
    assert {
        "features/6.safetensors",
        "index/thumbnails/0.arrow",
        "index/thumbnails/2.arrow",
        "index/6/2.arrow",
    } <= shared
    removed = duoscope.load(first["model"]).index.thumbnail(40)
    assert not any(removed in last.file(name).path.read_bytes() for name in last.manifest.files)


def test_an_id_that_is_taken_is_replaced_only_on_request(built, phantoms, tmp_path):
    other = write_rows(tmp_path / "other.csv", [read_rows(phantoms)[3] | {"caption": "A zebra"}])
    with pytest.raises(DuoscopeError, match=r"phantom-0003.*--replace"):
        duoscope.index("phantoms:1", other, "replaced", append=True)
    assert duoscope.index("phantoms:1", other, "replaced", append=True, replace=True)["items"] == 96
    assert [hit["id"] for hit in duoscope.load("replaced").search("zebra")["hits"]] == ["phantom-0003"]
    with pytest.raises(DuoscopeError, match="no item 'nobody'"):
        duoscope.index("replaced", remove="nobody")


def test_embed_writes_the_vectors_of_the_index(pipeline, phantoms, tmp_path):
    rows = read_rows(phantoms)[:5]
    rows[0]["image"] = rows[1]["caption"] = ""
    duoscope.embed("phantoms:1", write_rows(tmp_path / "some.csv", rows), tmp_path / "out/vectors.parquet")
    with pytest.raises(DuoscopeError, match="part of the input"):
        duoscope.embed("phantoms:1", tmp_path / "some.csv", tmp_path / "some.csv")
    table = parquet.read_table(tmp_path / "out/vectors.parquet").to_pydict()
    assert list(table) == ["id", *pipeline.parts]
    assert table["cld"][0] is table["text"][1] is None
    assert dict(table["text"][0])["synthet"] > 0
    for name in pipeline.reading(["image"]):
        np.testing.assert_allclose(table[name][1:], pipeline.index.columns[name].vectors(np.arange(1, 5)), atol=1e-5)


def test_bulk_scoring_on_ray_and_off_it_keeps_order_text_and_errors(ray_running, pipeline, phantoms, tmp_path):
    rows = read_rows(phantoms)
    rows[1]["id"], rows[2]["id"], rows[70]["image"] = "=1+1", "-7", str(tmp_path / "broken.jpg")
    Path(rows[70]["image"]).write_bytes(b"\xff\xd8 cut short")
    manifest = write_rows(tmp_path / "many.csv", rows)
    assert classify_to_file(pipeline, [str(manifest)], tmp_path / "ray.parquet")["errors"] == 1
    assert command_json("classify", "phantoms:1", manifest, "--out", tmp_path / "here.csv")["items"] == 96
    on_ray = parquet.read_table(tmp_path / "ray.parquet").to_pylist()
    here = list(csv.DictReader((tmp_path / "here.csv").read_text().splitlines()))
    assert [row["id"] for row in on_ray] == [row["id"] for row in rows]
    assert [row["id"] for row in here[:3]] == [rows[0]["id"], "'=1+1", "-7"]
    assert "broken.jpg: it is corrupt" in on_ray[70]["error"] == here[70]["error"]
    [expected] = pipeline.classify(rows[71]["image"], text=rows[71]["caption"])
    for row in (on_ray[71], here[71]):
        assert (row["label"], float(row["p_MC"])) == ("MC", pytest.approx(expected["probabilities"]["MC"], abs=1e-5))


@pytest.mark.services
def test_the_fusion_is_tuned_on_some_topics_and_reported_on_the_others(phantoms, tmp_path):
    """These users want the image's class, whatever the word, which the shipped settings do not expect."""
    rows, words = read_rows(phantoms), ["cyst", "nodule", "calcification", "small", "round", "solitary"]
    topics = [{"id": n, "text": words[n % 6], "images": rows[n]["image"]} for n in range(12)]
    judged = [f"{n} 0 {row['id']} {int(row['label'] == rows[n]['label'])}\n" for n in range(12) for row in rows]
    qrels = tmp_path / "qrels.txt"
    qrels.write_text("".join(judged))
    settings = {"features": "cld,text", "topics": write_rows(tmp_path / "topics.csv", topics), "qrels": qrels, **QUICK}
    result = duoscope.tune(phantoms, "fused", "fusion", trials=12, **settings)
    assert (result["trials"], result["retrieval"]["topics"]) == (12, 4)
    assert result["retrieval"]["map"] > 0.95 > float(result["verdict"].split("baseline's ")[1][:5])
    assert duoscope.load("fused").blend.classes == result["best"]["fusion.classes"]
    assert duoscope.load(duoscope.run(result["job_file"])["model"]).blend == duoscope.load("fused").blend
    with pytest.raises(DuoscopeError, match="needs judged topics"):
        duoscope.tune(phantoms, "fused", "fusion", features="cld")
